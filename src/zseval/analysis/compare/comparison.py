"""The one comparison, behind `report`, `compare`, `--check`, `--seeds` and the curves.

It lines the runs up in columns, pairs the systems, and tests each measure family by family. Every
figure is the other system minus the base, on the items that all the runs in a column share.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import pyarrow.compute as pc

from zseval.analysis.changes import Change, judge_family
from zseval.analysis.compare.columns import (
    Column,
    headline_spots,
    line_up,
    loss_columns,
    with_accuracy,
)
from zseval.analysis.compare.pairs import Family, Pair, Place
from zseval.analysis.compare.systems import System, ranked_among, runs_of, shared_measures
from zseval.analysis.run.analysis import Analysis
from zseval.analysis.summaries import summaries_of
from zseval.analysis.summaries.summary import Summary
from zseval.errors import InputError
from zseval.kinds.cell import measures_of_any
from zseval.kinds.loss import LOSS
from zseval.kinds.measure import Measure
from zseval.settings import check_margin
from zseval.stats.estimates import ALPHA

SystemPair = tuple[System, System]  # a base, and another


class Standing(NamedTuple):
    """Systems by one figure. Each list has the better first."""

    ranked: list[System]  # all of them
    best: list[System]  # several, if they tie
    close: list[System]  # not significantly behind
    behind: list[System]


class Comparison:
    """Systems side by side, with every test between them."""

    def __init__(
        self,
        systems: Sequence[System],
        system_pairs: Sequence[SystemPair] | None = None,
        *,
        ranks: bool = False,
        margin: float | None = None,
    ) -> None:
        """Test the `system_pairs`, which by default are the first against each other one.

        With `ranks`, the summaries are tested between all the other pairs too.
        """
        check_margin(margin)
        self.systems = list(systems)
        self.analyses = runs_of(systems)
        for analysis in self.analyses:
            _refuse_scores_that_are_not_finite(analysis)
        self.margin = margin
        self.ranks = ranks
        # Each sets a system that is not ranked against the base. See `compare_systems`.
        self.apart: list[Comparison] = []
        # Where trainings are judged at different steps: the same at the last that they share.
        self.at_shared_step: Comparison | None = None
        # A run that could stop early sets a stricter level, and its items are everyone's here.
        levels = [analysis.record.info.level for analysis in self.analyses]
        self.level = min((level for level in levels if level is not None), default=ALPHA)
        self.columns = line_up(self.analyses)
        labels = [analysis.label for analysis in self.analyses]
        self.shared_columns = [column for column in self.columns if column.holds(*labels)]
        self.loss_columns = loss_columns(self.analyses)
        self.tabled_summaries = summaries_of(self.shared_columns)
        self.summaries = [summary for summary in self.tabled_summaries if summary.is_told]

        if system_pairs is None:
            system_pairs = [(systems[0], other) for other in systems[1:]]
        self.pairs = self._pairs(system_pairs)
        remaining = [pair for pair in combinations(systems, 2) if pair not in system_pairs]
        self._ranking_pairs = self._pairs(remaining) if ranks else []
        measures = measures_of_any(cell for analysis in self.analyses for cell in analysis.cells)
        for summary in self.tabled_summaries:
            measures += [summary.measure, *summary.other_forms]
        for measure in dict.fromkeys(measures):
            self._test(measure)
        self._test_losses()
        self._check_margin_applies()

    @classmethod
    def of_runs(
        cls, runs: Sequence[Analysis], *, ranks: bool = False, margin: float | None = None
    ) -> "Comparison":
        return cls([System.of(run) for run in runs], ranks=ranks, margin=margin)

    def _pairs(self, system_pairs: Sequence[SystemPair]) -> list[Pair]:
        if not self.shared_columns:
            return []
        return [
            Pair(*systems, self.shared_columns, self.tabled_summaries) for systems in system_pairs
        ]

    def _test(self, measure: Measure) -> None:
        """Test each of a measure's families over all the pairs, and hand each pair its changes."""
        of_summaries = [
            headline_spots(summary.columns)
            for summary in self.tabled_summaries
            if summary.measure is measure
        ]
        members: dict[Family, list[tuple[Pair, Place]]] = defaultdict(list)
        for pair in self.pairs:
            for family, places in pair.places_by_family(measure).items():
                members[family] += [(pair, place) for place in places]
        for pair in self._ranking_pairs if of_summaries else ():
            for family, places in pair.places_by_family(measure).items():
                members[family] += [(pair, place) for place in places if place in of_summaries]

        for family, tested in members.items():
            self._judge(measure, family, tested)

    def _test_losses(self) -> None:
        tested = [
            (pair, headline_spots([column]))
            for pair in (*self.pairs, *self._ranking_pairs)
            for column in self.loss_columns
            if column.holds(*pair.base.labels, *pair.other.labels)
        ]
        self._judge(LOSS, Family.HEADLINES, tested)

    def _judge(
        self, measure: Measure, family: Family, tested: Sequence[tuple[Pair, Place]]
    ) -> None:
        results = [pair.results_at(measure, place) for pair, place in tested]
        changes = judge_family(results, self.level, self.margin)
        for (pair, place), change in zip(tested, changes, strict=True):
            pair.changes[measure, family][place] = change

    def _check_margin_applies(self) -> None:
        if self.margin is None or not self.pairs:
            return
        changes = [change for pair in self.pairs for change in pair.summary_changes]
        if all(change.loss_in_points is None for change in changes):
            raise InputError(
                "--margin is in points of accuracy, and nothing here has an accuracy or a metric "
                "from 0 to 1. Drop it; --check --max-bits PERCENT sets a limit for a text."
            )

    @property
    def parts(self) -> list["Comparison"]:
        return [self, *self.apart]

    @property
    def every_pair(self) -> list[Pair]:
        """Give its pairs, and those with the systems that are not ranked."""
        return [pair for part in self.parts for pair in part.pairs]

    @property
    def every_run(self) -> list[Analysis]:
        return list(dict.fromkeys(run for part in self.parts for run in part.analyses))

    @cached_property
    def bits_summary(self) -> Summary | None:
        """Give the right answers' bits per byte, over all the benchmarks that have an accuracy."""
        of_accuracy = with_accuracy(self.shared_columns)
        covering = [summary for summary in self.summaries if summary.columns == of_accuracy]
        return covering[0].in_bits if covering else None

    @property
    def has_seeds(self) -> bool:
        return len(self.analyses) > len(self.systems)

    @property
    def step(self) -> int | None:
        """Give the step of the runs that are compared, if they all have the same."""
        steps = {system.step for system in self.systems}
        return steps.pop() if len(steps) == 1 else None

    @property
    def is_early_look(self) -> bool:
        """Whether --stop-early ended one of the runs before its last item."""
        infos = [analysis.record.info for analysis in self.analyses]
        return any(info.level is not None and info.has_items_left for info in infos)

    def pair_of(self, base: System, other: System) -> Pair | None:
        for pair in (*self.pairs, *self._ranking_pairs):
            if pair.base is base and pair.other is other:
                return pair
        return None

    def change_from(
        self, base: System, other: System, measure: Measure, columns: Sequence[Column]
    ) -> Change | None:
        """Give a tested change, whichever way round its pair stands."""
        if pair := self.pair_of(base, other):
            return pair.change(measure, columns)
        pair = self.pair_of(other, base)
        change = pair.change(measure, columns) if pair else None
        return change.reversed() if change else None

    def standing(self, measure: Measure, columns: Sequence[Column]) -> Standing:
        """Rank the systems that have this figure."""
        sign = -1 if measure.higher_is_better else 1
        means = {
            system: system.result(measure, columns).mean
            for system in self.systems
            if system.has(measure, columns)
        }
        ranked = sorted(means, key=lambda system: sign * means[system])
        standing = Standing(ranked, best=[], close=[], behind=[])
        for system in ranked:
            if not standing.best or math.isclose(means[system], means[standing.best[0]]):
                standing.best.append(system)
            elif all(self._differ(leader, system, measure, columns) for leader in standing.best):
                standing.behind.append(system)
            else:
                standing.close.append(system)
        return standing

    def _differ(
        self, first: System, second: System, measure: Measure, columns: Sequence[Column]
    ) -> bool:
        """Say whether two systems' figures differ, by their own test if they have one."""
        change = self.change_from(first, second, measure, columns)
        if change is None:
            pair = Pair(first, second, list(columns))
            place = headline_spots(columns)
            is_of_cells = measure in pair.measures
            if is_of_cells and any(pair.why_not_tested(measure, spot) for spot in place):
                return False
            # The leader was picked from all the systems, so the test allows for all their pairs.
            figures = 1 if len(columns) > 1 else len(self.columns)
            size = math.comb(len(self.systems), 2) * figures
            (change,) = judge_family([pair.results_at(measure, place)], self.level, None, size)
        return change.test.is_significant


def compare_systems(
    systems: Sequence[System], *, ranks: bool = False, margin: float | None = None
) -> Comparison:
    """Compare the systems that can stand side by side. Test any other against the base alone."""
    ranked = ranked_among(systems, keeps_the_first=True)
    comparison = Comparison(ranked, ranks=ranks, margin=margin)
    comparison.apart = comparisons_apart(systems, ranked, margin)
    return comparison


def shared_figures(comparison: Comparison) -> list[tuple[Measure, Sequence[Column]]]:
    """List the figures that all systems have: of summaries, benchmarks, and their mean."""
    figures: list[tuple[Measure, Sequence[Column]]] = []
    for summary in comparison.summaries:
        figures += [(measure, summary.columns) for measure in summary.own_measures]
    places = [[column] for column in comparison.shared_columns]
    of_accuracy = with_accuracy(comparison.shared_columns)
    if len(of_accuracy) > 1:
        places.append(of_accuracy)
    places += [[column] for column in comparison.loss_columns]
    for columns in places:
        figures += [(measure, columns) for measure in shared_measures(comparison.systems, columns)]
    return figures


def comparisons_apart(
    systems: Sequence[System], ranked: Sequence[System], margin: float | None = None
) -> list[Comparison]:
    base, *others = systems
    if base in ranked:
        others = [system for system in others if system not in ranked]
    return [Comparison([base, other], margin=margin) for other in others]


def _refuse_scores_that_are_not_finite(analysis: Analysis) -> None:
    """Refuse a run with such a score. One would make every mean NaN, which passes any check."""
    scores = analysis.record.scores
    faulty = scores.filter(pc.invert(pc.is_finite(scores["logprob"])))
    if len(faulty) > 0:
        row = faulty.slice(0, 1).to_pylist()[0]
        raise InputError(
            f"{analysis.label} cannot be compared: its score for item {row['item']} of "
            f"{row['benchmark']} is {row['logprob']}, which is not a finite number. Check the "
            "model, and score it again in float32."
        )
