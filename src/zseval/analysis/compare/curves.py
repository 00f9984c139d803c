"""Runs of checkpoints, as series on a learning curve."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

from zseval.analysis.compare.comparison import Comparison
from zseval.analysis.compare.pairs import Pair
from zseval.analysis.compare.systems import System
from zseval.analysis.run.analysis import Analysis
from zseval.analysis.run.labels import qualified, told_apart
from zseval.grouping import grouped

UNNAMED_SERIES = "the model"


@dataclass(frozen=True)
class Series:
    """The checkpoints of one training."""

    name: str
    base: System | None  # the model that the training started from, if it was scored
    checkpoints: dict[int, System]  # by step, in order
    final: System | None = None  # the model that the training saved at its end, which has no step

    @property
    def points(self) -> list[tuple[int, System]]:
        """Give each system that has a place on the curve, with its step. The base stands at 0."""
        start = [(0, self.base)] if self.base else []
        return [*start, *self.checkpoints.items()]

    @property
    def systems(self) -> list[System]:
        end = [self.final] if self.final else []
        return [system for _, system in self.points] + end


@dataclass(frozen=True)
class Curves:
    series: list[Series]
    comparison: Comparison  # each run against its series' start, and the series with each other

    @property
    def pairs_with_the_start(self) -> list[Pair]:
        pairs = []
        for series in self.series:
            start, *later = series.systems
            pairs += [self.comparison.pair_of(start, system) for system in later]
        return [pair for pair in pairs if pair]


def _is_final(analysis: Analysis) -> bool:
    return analysis.info.step is None and analysis.info.label.endswith("/final")


def _trainings(name: str, runs: list[Analysis]) -> list[tuple[str, list[Analysis]]]:
    """Split the runs of one name into trainings, and name each.

    Where a step comes twice, another folder or other settings mean another training.
    """
    if len({analysis.info.step for analysis in runs}) == len(runs):
        return [(name, runs)]
    infos = [analysis.info for analysis in runs]

    def training_of(analysis: Analysis) -> tuple[str, object]:
        folder = analysis.record.folder
        return qualified(name, analysis.info, infos), folder.parent if folder else None

    return [(title, members) for (title, _), members in grouped(runs, training_of).items()]


def _find_series(systems: Sequence[System]) -> list[Series]:
    system_of = {system.runs[0]: system for system in systems}
    analyses = list(system_of)
    names = {analysis.info.series for analysis in analyses if analysis.info.step is not None}
    in_training = [
        analysis
        for analysis in analyses
        if analysis.info.step is not None or (_is_final(analysis) and analysis.info.series in names)
    ]
    others = [analysis for analysis in analyses if analysis not in in_training]
    trainings = []
    for name, runs in grouped(in_training, lambda analysis: analysis.info.series).items():
        trainings += _trainings(name or UNNAMED_SERIES, runs)

    series = []
    folders = [runs[0].record.folder for _, runs in trainings]
    parents = [folder.parent if folder else None for folder in folders]
    titles = told_apart([title for title, _ in trainings], parents)
    for title, (_, runs) in zip(titles, trainings, strict=True):
        # A step that comes again, as after a resumed training, replaces the earlier one.
        oldest_first = sorted(runs, key=lambda analysis: analysis.info.created)
        by_step = {
            run.info.step: system_of[run] for run in oldest_first if run.info.step is not None
        }
        final = next((system_of[run] for run in runs if _is_final(run)), None)
        if by_step:
            base = system_of[others[0]] if others else None
            series.append(Series(title, base, dict(sorted(by_step.items())), final))
    return series


def meetings(first: Series, second: Series) -> list[tuple[System, System]]:
    """Pair two series at their last steps, and then at the last that they share if that differs."""
    steps = [(max(first.checkpoints), max(second.checkpoints))]
    if shared := first.checkpoints.keys() & second.checkpoints.keys():
        steps.append((max(shared), max(shared)))
    return [
        (first.checkpoints[one], second.checkpoints[other]) for one, other in dict.fromkeys(steps)
    ]


def learning_curves(models: Sequence[System]) -> Curves | None:
    """Give the curves, if these are checkpoints that all share their benchmarks and some items."""
    series = _find_series(models)
    if not any(len(one.points) > 1 for one in series):
        return None
    # Models that belong to no series come first, and the first of them is every series' base.
    finals = [one.final for one in series]
    stepless = [model for model in models if model.step is None and model not in finals]
    ordered = list(dict.fromkeys([*stepless, *(model for one in series for model in one.systems)]))

    pairs = [(stepless[0], other) for other in stepless[1:]]
    for one in series:
        start, *later = one.systems
        pairs += [(start, model) for model in later]
    for first, second in combinations(series, 2):
        pairs += meetings(first, second)

    comparison = Comparison(ordered, pairs)
    if comparison.shared_columns != comparison.columns:
        return None  # their means would not be of the same things
    return Curves(series, comparison)


def series_of_recipes(recipes: Sequence[System]) -> list[Series]:
    return [
        Series(recipe.name, None, dict(recipe.at_each_step))
        for recipe in recipes
        if recipe.at_each_step
    ]
