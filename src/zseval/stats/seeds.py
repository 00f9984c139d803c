"""Means and differences of recipes, whose error has two sources: the seeds and the items.

A recipe is given as one table for each benchmark, with a row for each run and a column for each
item. Several benchmarks give their mean, in which each weighs the same. docs/statistics.md has the
formulas.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from zseval.stats.estimates import ALPHA, Estimate, ItemValues
from zseval.types import Floats

_POWER = 0.8

Recipe = Sequence[Floats]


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
    return run.in_the_figures_unit.contributions


def recipe_mean(
    recipe: Recipe, lenders: Sequence[Recipe] = (), has_items: bool = True
) -> NoisyFigure:
    """Give a recipe's mean over its runs. With one run, it borrows the noise of the `lenders`.

    A figure without items, such as a trainer's loss, has tables of one column.
    """
    item_values = [table.mean(axis=0) for table in recipe]
    return _with_its_error(item_values, [recipe], lenders, has_items)


def recipe_difference(
    base: Recipe, other: Recipe, lenders: Sequence[Recipe] = (), has_items: bool = True
) -> NoisyFigure:
    """Give the other recipe's mean minus the base's. Both have the same items in the same order."""
    item_values = [
        after.mean(axis=0) - before.mean(axis=0) for before, after in zip(base, other, strict=True)
    ]
    return _with_its_error(item_values, [base, other], lenders, has_items)


def paired_recipe_difference(base: Recipe, other: Recipe, has_items: bool = True) -> NoisyFigure:
    """Give that difference where the runs in like rows share their seed."""
    differences = [after - before for before, after in zip(base, other, strict=True)]
    mean = recipe_mean(differences, has_items=has_items)
    return mean._replace(freedom=_run_count(differences) - 1)


def _run_count(recipe: Recipe) -> int:
    return len(recipe[0])


def _with_its_error(
    item_values: Sequence[Floats],
    recipes: Sequence[Recipe],
    lenders: Sequence[Recipe],
    has_items: bool,
) -> NoisyFigure:
    """Give the mean of `item_values`, which were made of these recipes' tables."""
    value = float(np.mean([values.mean() for values in item_values]))
    fewest_items = min(len(values) for values in item_values)
    if has_items and fewest_items < 2:  # one item says nothing about the spread
        return NoisyFigure(value, math.inf, 1)

    borrows = any(_run_count(recipe) == 1 for recipe in recipes)
    variances = []
    for recipe in recipes:
        between_runs = _variance_between_runs(lenders if borrows else [recipe])
        variances.append(between_runs._replace(value=between_runs.value / _run_count(recipe)))
    for benchmark, values in enumerate(item_values if has_items else ()):
        # The runs' own noise on each item is in the variances above, so it is taken off here.
        counted_already = 0.0
        for recipe in recipes:
            sources = lenders if _run_count(recipe) == 1 else [recipe]
            mean_square = _residual_mean_square([source[benchmark] for source in sources])
            counted_already += mean_square / recipe[benchmark].size
        between_items = np.maximum(0.0, values.var(ddof=1) / len(values) - counted_already)
        variances.append(_Variance(float(between_items) / len(item_values) ** 2, len(values) - 1))

    total = sum(variance.value for variance in variances)
    if not math.isfinite(total):
        return NoisyFigure(value, math.inf, 1)
    if borrows:  # Satterthwaite's would give up to 14% false verdicts here
        return NoisyFigure(value, math.sqrt(total), variances[0].freedom)
    if total == 0:
        return NoisyFigure(value, 0.0, max(1, fewest_items - 1))
    # These are Satterthwaite's degrees of freedom.
    freedom = 1 / sum((variance.value / total) ** 2 / variance.freedom for variance in variances)
    return NoisyFigure(value, math.sqrt(total), freedom)


def _variance_between_runs(recipes: Sequence[Recipe]) -> _Variance:
    """Give the variance of one run's mean that comes from its seed, pooled over these recipes."""
    run_means = [np.mean([table.mean(axis=1) for table in recipe], axis=0) for recipe in recipes]
    freedoms = [len(means) - 1 for means in run_means]
    pooled = np.average([means.var(ddof=1) for means in run_means], weights=freedoms)
    return _Variance(float(pooled), sum(freedoms))


def _residual_mean_square(tables: Sequence[Floats]) -> float:
    """Give the variance that neither a run nor an item explains by itself, pooled over tables."""
    squares = 0.0
    freedom = 0
    for table in tables:
        runs, items = table.shape
        run_means = table.mean(axis=1, keepdims=True)
        item_means = table.mean(axis=0, keepdims=True)
        squares += float(((table - run_means - item_means + table.mean()) ** 2).sum())
        freedom += (runs - 1) * (items - 1)
    return squares / freedom


@np.errstate(over="ignore", invalid="ignore")  # a perplexity can be too large to square
def seed_deviation(recipes: Sequence[Sequence[float]]) -> float:
    """Give the standard deviation between one recipe's runs, pooled over these recipes."""
    recipes = [runs for runs in recipes if len(runs) > 1]
    if not recipes:
        return math.nan
    # Equal figures must give exactly zero, which rounding in their mean would spoil.
    variances = [float(np.var(np.subtract(runs, runs[0]), ddof=1)) for runs in recipes]
    return math.sqrt(np.average(variances, weights=[len(runs) - 1 for runs in recipes]))
