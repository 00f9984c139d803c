"""`--seeds`: folders of repeats, read as recipes and compared."""

from collections.abc import Callable, Sequence
from pathlib import Path

from zseval.analysis.compare.comparison import Comparison, compare_systems
from zseval.analysis.compare.mismatches import share_an_item
from zseval.analysis.compare.systems import System
from zseval.analysis.run.analysis import Analysis
from zseval.errors import InputError
from zseval.results.steps import step_label, steps_to_show
from zseval.store.lm_eval.judged_alike import plain_means, with_plain_means
from zseval.store.recipes import RecipeFolder, Seed, compared_step, recipe_folders, steps_of_all
from zseval.store.record import RunRecord


def compare_recipes(
    paths: Sequence[Path],
    *,
    margin: float | None = None,
    rules: Sequence[str] | None = None,
    with_curves: bool = False,
) -> Comparison:
    """Read each folder as a recipe, and test the others against the first.

    Without curves, only the runs that are compared are read.
    """
    folders = recipe_folders(paths)
    step = compared_step(folders)
    records_by_folder = [[_compared_record(seed, step) for seed in one.seeds] for one in folders]
    means = plain_means(record for records in records_by_folder for record in records)

    def analysed(record: RunRecord, label: str) -> Analysis:
        return Analysis(with_plain_means(record, means), label, rules)

    recipes = [
        _recipe(folder, records, analysed, with_curves)
        for folder, records in zip(folders, records_by_folder, strict=True)
    ]
    comparison = compare_systems(recipes, margin=margin)
    _require_shared_items(comparison)
    return comparison


def _compared_record(seed: Seed, step: int | None) -> RunRecord:
    stored = seed.runs[step] if seed.is_series else next(iter(seed.runs.values()))
    return stored.read()


def _recipe(
    folder: RecipeFolder,
    records: Sequence[RunRecord],
    analysed: Callable[[RunRecord, str], Analysis],
    with_curves: bool,
) -> System:
    def run_at(seed: Seed, curve_step: int) -> Analysis:
        label = step_label(f"{folder.name}/{seed.name}", curve_step)
        return analysed(seed.runs[curve_step].read(), label)

    labels = [f"{folder.name}/{seed.name}" for seed in folder.seeds]
    runs = list(map(analysed, records, labels))
    at_each_step = {}
    steps = steps_of_all(folder.seeds)
    if with_curves and len(steps) > 1:
        for curve_step in steps_to_show(steps):
            runs_of_step = [run_at(seed, curve_step) for seed in folder.seeds]
            at_each_step[curve_step] = System(folder.name, runs_of_step)
    return System(folder.name, runs, at_each_step, folder.left_out)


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
