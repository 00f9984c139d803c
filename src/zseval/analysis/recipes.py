"""A recipe is one way to train, run with several seeds. Its figures are means over those runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean

import numpy as np

from zseval.analysis.cells import Cell
from zseval.analysis.columns import Column
from zseval.analysis.core import CORE_MEASURES
from zseval.analysis.measures import ACCURACY, Measure, measures_of_all
from zseval.analysis.run_analysis import Analysis
from zseval.grouping import grouped
from zseval.stats.counts import wilson
from zseval.stats.estimates import Estimate
from zseval.stats.seeds import (
    NoisyFigure,
    recipe_difference,
    recipe_mean,
    seed_deviation,
    table_row,
)
from zseval.types import Floats


@dataclass(frozen=True, eq=False)
class Recipe:
    name: str
    runs: list[Analysis]  # one for each seed; these are compared
    at_each_step: Mapping[int, "Recipe"] = field(default_factory=dict)  # for its curve
    left_out: Sequence[str] = ()  # the labels of runs in its folder that are no seed

    @property
    def labels(self) -> list[str]:
        return [run.label for run in self.runs]

    @property
    def step(self) -> int | None:
        """Give its runs' step, if they all have the same."""
        steps = {run.info.step for run in self.runs}
        return steps.pop() if len(steps) == 1 else None


@dataclass(frozen=True, eq=False)
class RecipeFigure:
    """One measure of a recipe's runs, on one benchmark or on the mean of several."""

    recipe: Recipe
    measure: Measure
    cells_by_run: list[list[Cell]]  # each run has one cell for each benchmark

    @property
    def cells(self) -> list[Cell]:
        """Give the first run's cells, which name the benchmarks and have their items."""
        return self.cells_by_run[0]

    @cached_property
    def seed_values(self) -> list[float]:
        return [self.measure.of(cells) for cells in self.cells_by_run]

    @property
    def mean(self) -> float:
        return fmean(self.seed_values)

    @property
    def seed_deviation(self) -> float:
        return seed_deviation([self.seed_values])

    @property
    def tables(self) -> list[Floats]:
        """Give a table for each benchmark, with a row for each run and a column for each item."""
        tables = []
        for cells in zip(*self.cells_by_run, strict=True):
            values = [self.measure.item_values(cell) for cell in cells]
            tables.append(np.stack([table_row(run, self.measure.is_exponential) for run in values]))
        if self.measure in CORE_MEASURES:
            return _joined_by_items(tables, self.cells)
        return tables

    @property
    def least_error(self) -> float:
        return self.measure.least_error(self.cells)

    @cached_property
    def estimate(self) -> Estimate:
        """Give the mean, with an interval that ends at the values that the measure can take."""
        figure = recipe_mean(self.tables)._replace(value=self.mean)
        estimate = figure.with_error_at_least(self.least_error).estimate()
        return estimate.cut_at(self.measure.lowest, self.measure.highest)

    @property
    def is_above_chance(self) -> bool | None:
        """Whether these runs' mean accuracy is above chance. Only one benchmark's accuracy can say.

        This asks about the runs at hand, so the interval is over the items alone.
        """
        if self.measure is not ACCURACY or len(self.cells) > 1:
            return None
        (cell,) = self.cells
        low, _ = wilson(round(self.mean / 100 * len(cell)), len(cell))
        return low > cell.chance


def _joined_by_items(tables: Sequence[Floats], cells: Sequence[Cell]) -> list[Floats]:
    """Add up the tables of tasks that ask the same items, as CORE's two HellaSwags do.

    Their errors are not independent. The tables are scaled so that their mean stays the same.
    """
    indices_by_items = grouped(range(len(cells)), lambda index: tuple(cells[index].rows_by_item))
    scale = len(indices_by_items) / len(tables)
    return [
        scale * np.sum([tables[index] for index in indices], axis=0)
        for indices in indices_by_items.values()
    ]


def can_pool(measure: Measure, cells: Sequence[Cell]) -> bool:
    """Whether these runs' cells of one benchmark all give the measure for the same units."""
    return all(cells[0].pairs_with(cell, measure) for cell in cells)


def headline_figure(recipe: Recipe, measure: Measure, columns: Sequence[Column]) -> RecipeFigure:
    """Give a recipe's figure on one column's headline, or on the mean of several."""
    cells_by_run = [[column.headline_of(label) for column in columns] for label in recipe.labels]
    return RecipeFigure(recipe, measure, cells_by_run)


def shared_measures(recipes: Sequence[Recipe], columns: Sequence[Column]) -> list[Measure]:
    """Give the measures in which these recipes' figures on these columns can stand side by side."""

    def is_shared(measure: Measure, column: Column) -> bool:
        return column.is_comparable_in(measure) and all(
            can_pool(measure, [column.headline_of(label) for label in recipe.labels])
            for recipe in recipes
        )

    measures = measures_of_all([column.first for column in columns])
    return [m for m in measures if all(is_shared(m, column) for column in columns)]


def columns_of(recipes: Sequence[Recipe], columns: Sequence[Column]) -> list[Column]:
    """Pick the columns that every run of these recipes has."""
    labels = [label for recipe in recipes for label in recipe.labels]
    return [column for column in columns if column.holds(*labels)]


def noisy_difference(base: RecipeFigure, other: RecipeFigure) -> NoisyFigure:
    """Give the other's mean minus the base's, with its error."""
    difference = recipe_difference(base.tables, other.tables)
    # The means are taken again from the runs' figures, so that equal ones differ by exactly zero.
    difference = difference._replace(value=other.mean - base.mean)
    return difference.with_error_at_least(base.least_error)
