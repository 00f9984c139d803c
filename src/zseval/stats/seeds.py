"""Means and differences of recipes, whose error has two sources: the seeds and the items.

A recipe is given as one table for each benchmark, with a row for each run and a column for each
item. Several benchmarks give their mean, in which each weighs the same. docs/seeds.md has the
formulas.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from zseval.stats.estimates import ALPHA, Estimate, ItemValues
from zseval.types import Floats

_POWER = 0.8


class _Variance(NamedTuple):
    """What one source of noise adds to a figure's variance."""

    value: float
    freedom: int


class NoisyFigure(NamedTuple):
    """A figure with its standard error, and the degrees of freedom that this rests on."""

    value: float
    standard_error: float
    freedom: float

    def with_error_at_least(self, least_error: float) -> "NoisyFigure":
        return self._replace(standard_error=max(self.standard_error, least_error))

    def estimate(self, level: float = ALPHA) -> Estimate:
        """Give the t interval, and the t test against zero."""
        from scipy import special  # slow to import

        value, error, freedom = self
        if not math.isfinite(error):
            return Estimate(value, -math.inf, math.inf, math.inf, level=level)
        if error == 0:
            return Estimate(value, value, value, 0.0, 1.0 if value == 0 else 0.0, level)
        reach = float(special.stdtrit(freedom, 1 - level / 2)) * error
        p = 2 * float(special.stdtr(freedom, -abs(value) / error))
        return Estimate(value, value - reach, value + reach, error, p, level)

    def detectable(self, level: float) -> float:
        """Give the size of difference that a t test at this level finds with 80% power."""
        from scipy import special

        critical, for_power = special.stdtrit(self.freedom, [1 - level / 2, _POWER])
        return float(critical + for_power) * self.standard_error


def table_row(run: ItemValues) -> Floats:
    """Give one run's value for each item, such that their plain mean is the run's mean."""
    return 100 * run.contributions if run.are_outcomes else run.contributions


def recipe_mean(tables: Sequence[Floats]) -> NoisyFigure:
    """Give a recipe's mean over its runs."""
    item_values = [table.mean(axis=0) for table in tables]
    return _with_its_error(item_values, [tables])


def recipe_difference(base: Sequence[Floats], other: Sequence[Floats]) -> NoisyFigure:
    """Give the other recipe's mean minus the base's. Both have the same items in the same order."""
    item_values = [
        after.mean(axis=0) - before.mean(axis=0) for before, after in zip(base, other, strict=True)
    ]
    return _with_its_error(item_values, [base, other])


def _with_its_error(
    item_values: Sequence[Floats], recipes: Sequence[Sequence[Floats]]
) -> NoisyFigure:
    """Give the mean of `item_values`, which were made of these recipes' tables."""
    value = float(np.mean([values.mean() for values in item_values]))
    fewest_items = min(len(values) for values in item_values)
    if fewest_items < 2:  # one item says nothing about the spread
        return NoisyFigure(value, math.inf, 1)

    variances = [_variance_between_runs(tables) for tables in recipes]
    for benchmark, values in enumerate(item_values):
        # The runs' own noise on each item is in the variances above, so it is taken off here.
        counted_already = sum(_residual_variance(tables[benchmark]) for tables in recipes)
        between_items = np.maximum(0.0, values.var(ddof=1) / len(values) - counted_already)
        variances.append(_Variance(float(between_items) / len(item_values) ** 2, len(values) - 1))

    total = sum(variance.value for variance in variances)
    if not math.isfinite(total):
        return NoisyFigure(value, math.inf, 1)
    if total == 0:
        return NoisyFigure(value, 0.0, fewest_items - 1)
    # These are Satterthwaite's degrees of freedom.
    freedom = 1 / sum((variance.value / total) ** 2 / variance.freedom for variance in variances)
    return NoisyFigure(value, math.sqrt(total), freedom)


def _variance_between_runs(tables: Sequence[Floats]) -> _Variance:
    """Give the variance of a recipe's mean that comes from the choice of seeds."""
    run_means = np.mean([table.mean(axis=1) for table in tables], axis=0)
    return _Variance(float(run_means.var(ddof=1)) / len(run_means), len(run_means) - 1)


def _residual_variance(table: Floats) -> float:
    """Give the variance of a table's mean that neither a run nor an item explains by itself."""
    runs, items = table.shape
    run_means = table.mean(axis=1, keepdims=True)
    item_means = table.mean(axis=0, keepdims=True)
    residuals = table - run_means - item_means + table.mean()
    mean_square = (residuals**2).sum() / ((runs - 1) * (items - 1))
    return float(mean_square / (runs * items))


@np.errstate(over="ignore", invalid="ignore")  # a perplexity can be too large to square
def seed_deviation(recipes: Sequence[Sequence[float]]) -> float:
    """Give the standard deviation between one recipe's runs, pooled over these recipes."""
    # Equal figures must give exactly zero, which rounding in their mean would spoil.
    variances = [float(np.var(np.subtract(runs, runs[0]), ddof=1)) for runs in recipes]
    return math.sqrt(np.average(variances, weights=[len(runs) - 1 for runs in recipes]))
