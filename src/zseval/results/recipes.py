"""`--seeds`: folders of repeats, read as recipes and compared."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from zseval.analysis.check import Checked, check
from zseval.analysis.mismatches import share_an_item
from zseval.analysis.recipe_comparison import RecipeComparison
from zseval.analysis.recipe_records import recipes_json
from zseval.analysis.recipes import Recipe
from zseval.analysis.run_analysis import Analysis
from zseval.errors import InputError
from zseval.report.check_outcome import check_records, objections
from zseval.report.html import as_fragment
from zseval.report.recipes import answer_sentences, recipe_report
from zseval.results.steps import step_label, steps_to_show
from zseval.store.recipes import RecipeFolder, Seed, compared_step, recipe_folders, steps_of_all


class RecipeDifferences:
    """One recipe minus a base. Its attributes are the lists of `zseval compare --seeds --json`."""

    def __init__(self, comparison: RecipeComparison, checks: Sequence[Checked] = ()) -> None:
        self._comparison = comparison
        self.check = check_records(checks)
        records = recipes_json(comparison)
        self.recipes: list[dict[str, Any]] = records["recipes"]
        self.recipe_methods: list[dict[str, Any]] = records["recipe_methods"]
        self.recipe_results: list[dict[str, Any]] = records["recipe_results"]
        self.shared_items: dict[str, int] = records["shared_items"]

    def __repr__(self) -> str:
        return answer_sentences(self._comparison)

    def _repr_html_(self) -> str:
        return as_fragment(recipe_report(self._comparison))

    def failures(self, max_bits: float | None = None) -> list[str]:
        """Give what `compare --seeds --check` would not pass, as sentences."""
        return objections(check(self._comparison, max_bits))


def compare_recipes(
    paths: Sequence[Path],
    *,
    margin: float | None = None,
    rules: Sequence[str] | None = None,
    with_curves: bool = False,
) -> RecipeComparison:
    """Read each folder as a recipe, and test the others against the first.

    Without curves, only the runs that are compared are read.
    """
    folders = recipe_folders(paths)
    step = compared_step(folders)
    recipes = [_read_recipe(folder, step, rules, with_curves) for folder in folders]
    comparison = RecipeComparison(recipes, margin)
    _require_shared_items(comparison)
    return comparison


def _read_recipe(
    folder: RecipeFolder, step: int | None, rules: Sequence[str] | None, with_curves: bool
) -> Recipe:
    def compared_run(seed: Seed) -> Analysis:
        stored = seed.runs[step] if seed.is_series else next(iter(seed.runs.values()))
        return Analysis(stored.read(), f"{folder.name}/{seed.name}", rules)

    def run_at(seed: Seed, curve_step: int) -> Analysis:
        label = step_label(f"{folder.name}/{seed.name}", curve_step)
        return Analysis(seed.runs[curve_step].read(), label, rules)

    runs = [compared_run(seed) for seed in folder.seeds]
    at_each_step = {}
    steps = steps_of_all(folder.seeds)
    if with_curves and len(steps) > 1:
        for curve_step in steps_to_show(steps):
            runs_of_step = [run_at(seed, curve_step) for seed in folder.seeds]
            at_each_step[curve_step] = Recipe(folder.name, runs_of_step)
    return Recipe(folder.name, runs, at_each_step, folder.left_out)


def _require_shared_items(comparison: RecipeComparison) -> None:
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
        first_methods = {cell.method for cell in first.all_cells}
        if first_methods.isdisjoint(cell.method for cell in other.all_cells):
            raise InputError(
                f"{names} share no format and rule. Score every seed with the same -f and -r."
            )
    raise InputError(
        "These runs share no items under one format and rule: each is missing from some seed. "
        "Score every seed with the same options."
    )
