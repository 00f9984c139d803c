"""Folders of trainings, or with `--seeds` of their repeats, judged at some step and compared."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from zseval.analysis.compare.comparison import Comparison, compare_systems
from zseval.analysis.compare.mismatches import share_an_item
from zseval.analysis.compare.systems import System
from zseval.analysis.run.analysis import Analysis
from zseval.errors import InputError
from zseval.results.steps import step_label, steps_to_show
from zseval.settings import check_at_least
from zseval.store.folders import HOW_TO_COMPARE_RECIPES
from zseval.store.lm_eval.judged_alike import plain_means, with_plain_means
from zseval.store.recipes import (
    LAYOUTS,
    RecipeFolder,
    Seed,
    judged_steps,
    recipe_folders,
    seeds_that_go_on,
    steps_of_all,
)
from zseval.store.record import RunRecord

Analyse = Callable[[Sequence[RunRecord], str], Analysis]  # one training's steps, under a label


@dataclass(frozen=True, kw_only=True)
class Judging:
    """How folders of trainings are read. Each field is a flag of `compare` and `report`."""

    seeds: bool = False
    paired_seeds: bool = False
    step: int | None = None
    last: int | None = None

    def __post_init__(self) -> None:
        check_at_least(0, "--step", self.step)
        check_at_least(1, "--last", self.last)
        if self.paired_seeds:
            object.__setattr__(self, "seeds", True)

    @property
    def is_asked(self) -> bool:
        return self != Judging()


def compare_recipes(
    paths: Sequence[Path],
    judging: Judging,
    *,
    margin: float | None = None,
    rules: Sequence[str] | None = None,
    with_curves: bool = False,
) -> Comparison:
    """Read each folder as a recipe or a training, and test the others against the first.

    Without curves, only the runs that are compared are read.
    """
    folders = recipe_folders(paths)
    _check_counts_of_seeds(folders, judging)
    has_steps = any(seed.has_steps for folder in folders for seed in folder.seeds)
    if not has_steps and (judging.step is not None or judging.last is not None):
        raise InputError("None of these runs has a step. Drop --step and --last.")
    comparison = _compared(folders, judging, margin, rules, with_curves)

    steps = {system.step for system in comparison.systems}
    shared = steps_of_all([seed for folder in folders for seed in folder.seeds])
    if len(steps) > 1 and len(shared) >= (judging.last or 1):
        at_that_step = replace(judging, step=shared[-1])
        comparison.at_shared_step = _compared(folders, at_that_step, margin, rules, False)
    return comparison


def _check_counts_of_seeds(folders: Sequence[RecipeFolder], judging: Judging) -> None:
    repeated = [folder for folder in folders if len(folder.seeds) > 1]
    if judging.seeds and not repeated:
        raise InputError(
            f"{folders[0].path} holds only one seed, as does any other here, and --seeds needs at "
            "least 2 of some recipe to measure the noise between them. Give a folder that holds "
            f"them {LAYOUTS}, or drop --seeds to compare these trainings only."
        )
    if repeated and not judging.seeds:
        folder = repeated[0]
        raise InputError(
            f"{folder.path} holds {len(folder.seeds)} runs that are not the steps of one training. "
            f"Name one of them. {HOW_TO_COMPARE_RECIPES}"
        )


def _compared(
    folders: Sequence[RecipeFolder],
    judging: Judging,
    margin: float | None,
    rules: Sequence[str] | None,
    with_curves: bool,
) -> Comparison:
    records_by_folder = []
    for folder in folders:
        steps = judged_steps(folder, judging.step, judging.last or 1)
        records_by_folder.append([_records_at(steps, seed) for seed in folder.seeds])
    means = plain_means(records[-1] for of_seeds in records_by_folder for records in of_seeds)

    def analyse(records: Sequence[RunRecord], label: str) -> Analysis:
        *earlier, latest = (with_plain_means(record, means) for record in records)
        return Analysis(latest, label, rules, earlier=earlier)

    recipes = []
    for folder, of_seeds in zip(folders, records_by_folder, strict=True):
        labels = [_label(folder, seed) for seed in folder.seeds]
        recipes.append(
            System(
                folder.name,
                list(map(analyse, of_seeds, labels)),
                at_each_step=_at_each_step(folder, labels, analyse) if with_curves else {},
                left_out=folder.left_out,
                cut_short=seeds_that_go_on(folder) if judging.step is None else (),
                is_a_training=True,
                paired_seeds=[seed.name for seed in folder.seeds] if judging.paired_seeds else (),
            )
        )
    repeated = [recipe for recipe in recipes if len(recipe.runs) > 1]
    recipes = [one if one in repeated else replace(one, lenders=repeated) for one in recipes]
    comparison = compare_systems(recipes, ranks=judging.seeds, margin=margin)
    _require_shared_items(comparison)
    return comparison


def _label(folder: RecipeFolder, seed: Seed) -> str:
    return f"{folder.name}/{seed.name}" if len(folder.seeds) > 1 else folder.name


def _records_at(steps: Sequence[int], seed: Seed) -> list[RunRecord]:
    runs = [seed.runs[step] for step in steps] or seed.runs.values()
    return [run.read() for run in runs]


def _at_each_step(
    folder: RecipeFolder, labels: Sequence[str], analyse: Analyse
) -> dict[int, System]:
    steps = steps_of_all(folder.seeds)
    systems = {}
    for step in steps_to_show(steps) if len(steps) > 1 else ():
        runs = [
            analyse(_records_at([step], seed), step_label(label, step))
            for seed, label in zip(folder.seeds, labels, strict=True)
        ]
        systems[step] = System(folder.name, runs, is_a_training=True)
    return systems


def _require_shared_items(comparison: Comparison) -> None:
    """Refuse runs that have no item in common under one format and rule, and say which it is."""
    if comparison.shared_columns:
        return
    first, *others = comparison.analyses
    for other in others:
        names = f"{first.label} and {other.label}"
        if not share_an_item(first, other):
            raise InputError(
                f"{names} share no items. Score every seed with the same -b, --split, --sample and "
                "--seed, which picks the sample and need not be the training's."
            )
        first_methods = {cell.method for cell in first.cells}
        if first_methods.isdisjoint(cell.method for cell in other.cells):
            raise InputError(
                f"{names} share no format and rule. Score every seed with the same -f and -r."
            )
    raise InputError(
        "These runs share no items under one format and rule: each is missing from some seed. "
        "Score every seed with the same options."
    )
