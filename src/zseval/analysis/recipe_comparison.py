"""The comparison of recipes.

It is the comparison of models, with the same columns, families and verdicts. Only the error of a
difference changes, since it takes in the noise between the seeds.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import cast

from zseval.analysis.cells import Cell
from zseval.analysis.changes import CellPair, Change
from zseval.analysis.columns import Column, with_accuracy
from zseval.analysis.comparison import Comparison, Family, ModelPair, RunPair, Tested
from zseval.analysis.core import CORE_MEASURES
from zseval.analysis.measures import Measure
from zseval.analysis.recipes import (
    Recipe,
    RecipeFigure,
    can_pool,
    columns_of,
    headline_figure,
    noisy_difference,
    shared_measures,
)
from zseval.stats.estimates import Estimate
from zseval.stats.seeds import seed_deviation
from zseval.stats.verdicts import Test


@dataclass(frozen=True, eq=False)
class RecipeChange(Change):
    """The other recipe's mean minus the base's. Its `pairs` are those of the two first runs."""

    base: RecipeFigure
    other: RecipeFigure

    @property
    def before(self) -> float:
        return self.base.mean

    @property
    def after(self) -> float:
        return self.other.mean

    @property
    def other_name(self) -> str:
        return self.other.recipe.name

    @cached_property
    def in_percent(self) -> Estimate | None:
        if self.measure in CORE_MEASURES or not 0 < self.before < math.inf:
            return None
        return self.difference.scaled(100 / self.before).cut_at(-100.0, math.inf)

    @property
    def detectable(self) -> float:
        level = self.difference.level / self.test.family_size
        return noisy_difference(self.base, self.other).detectable(level)

    @property
    def seed_deviation(self) -> float:
        """Give the standard deviation between the seeds of one recipe, pooled over the two."""
        return seed_deviation([self.base.seed_values, self.other.seed_values])

    @property
    def signal(self) -> float | None:
        """Give the gap between the recipes in those deviations, unless the seeds all agree."""
        if not 0 < self.seed_deviation < math.inf:
            return None
        return abs(self.difference.value) / self.seed_deviation


@dataclass(eq=False, kw_only=True)
class RecipePair(ModelPair):
    """Two recipes. `base` and `other` are their first runs, whose cells stand for every seed's."""

    base_recipe: Recipe
    other_recipe: Recipe

    @cached_property
    def _column_of_base_cell(self) -> dict[Cell, Column]:
        columns: dict[Cell, Column] = {}
        for column in self.all_columns:
            columns |= dict.fromkeys(column.cells[self.base.label].values(), column)
        return columns

    def can_test(self, pair: CellPair, measure: Measure) -> bool:
        column = self._column_of_base_cell[pair.base]
        method = pair.base.method
        runs = [column.cells[label] for label in self.base_recipe.labels + self.other_recipe.labels]
        if not all(method in cells_by_method for cells_by_method in runs):
            return False
        return can_pool(measure, [cells_by_method[method] for cells_by_method in runs])

    def _figure(self, recipe: Recipe, measure: Measure, tested: Tested) -> RecipeFigure:
        """Gather each run's cells of the same benchmarks, formats and rules as the tested ones."""
        places = [(self._column_of_base_cell[pair.base], pair.base.method) for pair in tested]
        cells_by_run = []
        for label in recipe.labels:
            cells_by_run.append([column.cells[label][method] for column, method in places])
        return RecipeFigure(recipe, measure, cells_by_run)

    def difference(self, measure: Measure, tested: Tested) -> Estimate:
        base = self._figure(self.base_recipe, measure, tested)
        other = self._figure(self.other_recipe, measure, tested)
        estimate = noisy_difference(base, other).estimate(self.level)
        return estimate.cut_at(-measure.span, measure.span)

    def change(self, measure: Measure, tested: Tested, test: Test) -> RecipeChange:
        base = self._figure(self.base_recipe, measure, tested)
        other = self._figure(self.other_recipe, measure, tested)
        return RecipeChange(measure, tested, test, base, other)

    def _changes_in(self, *families: Family) -> list[RecipeChange]:
        changes = []
        for measure in self.measures:
            for family in families:
                changes += self.changes[measure, family]
        return cast(list[RecipeChange], changes)

    @property
    def main_changes(self) -> list[RecipeChange]:
        """Give each measure's change on each benchmark's headline, and then on their mean."""
        return self._changes_in(Family.HEADLINES, Family.OVERALL)

    @property
    def core_changes(self) -> list[RecipeChange]:
        """Give the changes in CORE and its corrected form, if the runs share several tasks."""
        changes = [change for measure in CORE_MEASURES for change in self.mean(measure)]
        return cast(list[RecipeChange], changes)

    @property
    def other_changes(self) -> list[RecipeChange]:
        """Give the changes under every other format and rule."""
        return self._changes_in(Family.OTHER_CELLS, Family.OTHER_MEANS)

    def main_changes_in(self, measure: Measure) -> list[RecipeChange]:
        return [change for change in self.main_changes if change.measure is measure]


class RecipeComparison(Comparison):
    """Each other recipe against the first, on the items that all of their runs share."""

    def __init__(self, recipes: Sequence[Recipe], margin: float | None = None) -> None:
        self.recipes = list(recipes)
        base, *others = recipes
        all_runs = [run for recipe in recipes for run in recipe.runs]
        first_runs = [(base.runs[0], other.runs[0]) for other in others]
        super().__init__(all_runs, first_runs, margin=margin)
        self.recipe_pairs = cast(list[RecipePair], self.pairs)
        self.shared_columns = columns_of(recipes, self.all_columns)

    @property
    def step(self) -> int | None:
        """Give the step of the runs that are compared, if they all have the same."""
        steps = {recipe.step for recipe in self.recipes}
        return steps.pop() if len(steps) == 1 else None

    def _model_pairs(self, run_pairs: Sequence[RunPair]) -> list[ModelPair]:
        recipe_of_first_run = {recipe.runs[0]: recipe for recipe in self.recipes}
        pairs: list[ModelPair] = []
        for base_run, other_run in run_pairs:
            base = recipe_of_first_run[base_run]
            other = recipe_of_first_run[other_run]
            if columns := columns_of([base, other], self.all_columns):
                pair = RecipePair(
                    base_run, other_run, columns, self.level, base_recipe=base, other_recipe=other
                )
                pairs.append(pair)
        return pairs

    @cached_property
    def pairs_of_runs(self) -> list[ModelPair]:
        """Pair every run with the run of the base that has the most benchmarks."""
        fullest = max(self.recipes[0].runs, key=lambda run: len(run.all_headlines))
        return super()._model_pairs([(fullest, run) for run in self.analyses if run is not fullest])

    @cached_property
    def core_columns(self) -> list[Column]:
        """Give the columns of CORE's tasks that all the runs have, if there are several."""
        label = self.analyses[0].label
        cells = self.core_cells(label)
        columns = [column for column in self.shared_columns if column.headline_of(label) in cells]
        return columns if len(columns) > 1 else []

    @cached_property
    def figures(self) -> list[list[RecipeFigure]]:
        """Give a row for each benchmark and measure, then for the mean. A row has every recipe."""
        places = [[column] for column in self.shared_columns]
        accuracy_columns = with_accuracy(self.shared_columns)
        if len(accuracy_columns) > 1:
            places.append(accuracy_columns)
        rows = []
        if self.core_columns:
            rows += [self._row(measure, self.core_columns) for measure in CORE_MEASURES]
        for columns in places:
            measures = shared_measures(self.recipes, columns)
            rows += [self._row(measure, columns) for measure in measures]
        return rows

    def _row(self, measure: Measure, columns: Sequence[Column]) -> list[RecipeFigure]:
        return [headline_figure(recipe, measure, columns) for recipe in self.recipes]
