"""The interval and test of a mean over benchmarks that have their own scales, and share items."""

import math
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from zseval.stats.estimates import Estimate, critical_z
from zseval.types import Floats


class Part(NamedTuple):
    """One benchmark of the mean."""

    values: Floats  # of its items, on any scale
    rows_by_item: Mapping[tuple[str, int], int]
    standard_error: float  # of its figure, on the mean's scale


def weighted_mean(value: float, parts: Sequence[Part], level: float) -> Estimate:
    """Give the mean `value` a normal interval, and a test against zero that agrees with it."""
    variance = sum(part.standard_error**2 for part in parts)
    for first, second in combinations(parts, 2):
        variance += 2 * _correlation(first, second) * first.standard_error * second.standard_error
    error = math.sqrt(variance) / len(parts)
    reach = critical_z(level) * error
    p = math.erfc(abs(value) / error / math.sqrt(2))
    return Estimate(value, value - reach, value + reach, error, p, level)


def _correlation(first: Part, second: Part) -> float:
    """Estimate how far two benchmarks' figures move together, through the items that they share.

    It is never taken to be negative: asking an item twice cannot make up for a small sample.
    """
    shared = list(first.rows_by_item.keys() & second.rows_by_item.keys())
    if not shared:
        return 0.0
    first_deviations = first.values - first.values.mean()
    second_deviations = second.values - second.values.mean()
    spread = float(np.linalg.norm(first_deviations) * np.linalg.norm(second_deviations))
    if spread == 0:  # with nothing to estimate from, it is the most that the overlap allows
        return len(shared) / math.sqrt(len(first.values) * len(second.values))
    first_rows = [first.rows_by_item[item] for item in shared]
    second_rows = [second.rows_by_item[item] for item in shared]
    products = first_deviations[first_rows] * second_deviations[second_rows]
    return max(0.0, math.fsum(products) / spread)
