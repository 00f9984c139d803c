"""A measure's figure, and its difference between two runs on the same items.

Each function takes one array, or one `ItemValues`, for each benchmark. Several benchmarks give
their mean, in which each weighs the same.
"""

import math
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from zseval.stats.counts import count_difference, mean_percentage
from zseval.stats.estimates import ALPHA, Estimate, ItemValues, mean_standard_error
from zseval.stats.seeds import table_row
from zseval.types import Floats


def estimate(benchmarks: Sequence[ItemValues]) -> Estimate:
    """Give a measure's figure, with its interval."""
    if benchmarks[0].are_outcomes:
        return mean_percentage(benchmarks)
    return t_estimate([benchmark.contributions for benchmark in benchmarks])


def paired_difference(
    base: Sequence[ItemValues], other: Sequence[ItemValues], level: float = ALPHA
) -> Estimate:
    """Give the other's figure minus the base's. Both have the same items in the same order."""
    pairs = list(zip(base, other, strict=True))
    if base[0].are_outcomes and other[0].are_outcomes:
        changes = [np.asarray(after.values - before.values, np.int64) for before, after in pairs]
        return count_difference(changes, level, [before.weights for before in base])
    differences = [table_row(after) - table_row(before) for before, after in pairs]
    return t_estimate(differences, level)


def t_estimate(benchmarks: Sequence[Floats], level: float = ALPHA) -> Estimate:
    """Give a mean with a t interval and test. Several get Satterthwaite's degrees of freedom."""
    from scipy import special  # slow to import

    mean = fmean(float(values.mean()) for values in benchmarks)
    sizes = np.array([len(values) for values in benchmarks])
    if sizes.min() < 2:  # one item says nothing about the spread
        return Estimate(mean, -math.inf, math.inf, math.inf, level=level)
    variances = np.array([values.var(ddof=1) for values in benchmarks]) / sizes
    if not variances.any():
        return Estimate(mean, mean, mean, 0.0, 1.0 if mean == 0 else 0.0, level)
    freedom = 1 / ((variances / variances.sum()) ** 2 / (sizes - 1)).sum()
    error = mean_standard_error(np.sqrt(variances).tolist())
    half_width = float(special.stdtrit(freedom, 1 - level / 2)) * error
    p = 2 * float(special.stdtr(freedom, -abs(mean) / error))
    return Estimate(mean, mean - half_width, mean + half_width, error, p, level)
