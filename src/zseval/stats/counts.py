"""Intervals and exact tests for right and wrong answers.

Several benchmarks give their mean, in which each weighs the same.
"""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from zseval.stats.estimates import (
    ALPHA,
    NORMAL,
    Z_95,
    Estimate,
    ItemValues,
    critical_z,
    mean_standard_error,
)
from zseval.types import Counts, Floats


def wilson(correct: float, n: float) -> tuple[float, float]:
    """Give Wilson's 95% interval for a share, in percent."""
    z = NORMAL.inv_cdf(1 - ALPHA / 2)
    centre = (correct + z * z / 2) / (n + z * z)
    half_width = z * math.sqrt(correct * (n - correct) / n + z * z / 4) / (n + z * z)
    low = 100 * (centre - half_width) if correct > 0 else 0.0
    high = 100 * (centre + half_width) if correct < n else 100.0
    return low, high


def _count_and_size(outcomes: ItemValues) -> tuple[float, float]:
    """Give the number of right answers, and of items."""
    if outcomes.weights is None:
        return int(outcomes.values.sum()), len(outcomes.values)
    # Kish's effective size: the number of equal items that are worth as much as the weighted ones.
    size = float(outcomes.weights.sum() ** 2 / (outcomes.weights**2).sum())
    return size * (outcomes.mean / 100), size


def _error_of_percentage(correct: float, n: float) -> float:
    """Give the standard error of an accuracy."""
    # Two right and two wrong answers are added, or the error would be zero at 0% and 100%.
    share = (correct + 2) / (n + 4)
    return 100 * math.sqrt(share * (1 - share) / n)


def mean_percentage(benchmarks: Sequence[ItemValues]) -> Estimate:
    counts = [_count_and_size(benchmark) for benchmark in benchmarks]
    error = mean_standard_error([_error_of_percentage(correct, n) for correct, n in counts])
    mean = fmean(benchmark.mean for benchmark in benchmarks)
    if len(benchmarks) == 1:
        low, high = wilson(*counts[0])
        return Estimate(mean, low, high, error)
    return Estimate(mean, mean - Z_95 * error, mean + Z_95 * error, error).cut_at(0.0, 100.0)


class _Steps(NamedTuple):
    """One benchmark's differences, each times its item's weight. The mean weight is 1."""

    differences: Floats
    largest_weight: float

    @classmethod
    def of(cls, differences: Counts, weights: Floats | None) -> "_Steps":
        relative = np.ones(len(differences)) if weights is None else weights / weights.mean()
        return cls(differences * relative, float(relative.max()))


def count_difference(
    benchmarks: Sequence[Counts],
    level: float = ALPHA,
    weights: Sequence[Floats | None] | None = None,
) -> Estimate:
    """Give the mean, in points, of each item's whole-number difference in right answers."""
    weights = weights or [None] * len(benchmarks)
    steps = list(map(_Steps.of, benchmarks, weights))
    # One added win and one added loss keep the interval open when no item differs.
    widened = [100 * np.append(differences, [weight, -weight]) for differences, weight in steps]
    error = mean_standard_error([float(part.std()) / math.sqrt(len(part)) for part in widened])
    points = fmean(100 * float(differences.sum()) / len(differences) for differences, _ in steps)
    if len(benchmarks) == 1 and weights[0] is None:
        centre = float(widened[0].mean())
        p = sign_flip_p(benchmarks[0])
    else:
        centre = points
        p = _p_of_a_mean(steps)
    reach = critical_z(level) * error
    return _within_bounds(Estimate(points, centre - reach, centre + reach, error, p, level))


def _within_bounds(difference: Estimate) -> Estimate:
    """Cut an interval at 100 points. Only an interaction, a sum of two differences, can pass it."""
    bound = 100.0 if abs(difference.value) <= 100 else 200.0
    return difference.cut_at(-bound, bound)


def _p_of_a_mean(steps: Sequence[_Steps]) -> float:
    weighted = np.concatenate([differences / len(differences) for differences, _ in steps])
    # The sum moves in steps and a normal law does not, so the largest step is taken off.
    largest_weight = max(weight / len(differences) for differences, weight in steps)
    excess = abs(weighted.sum()) - largest_weight
    if excess <= 0:
        return 1.0
    return math.erfc(excess / math.sqrt(2 * (weighted**2).sum()))


def _fair_coin_probabilities(tosses: int) -> Floats:
    """Give the chance of each number of heads, through logs so that nothing overflows."""
    log_ratios = np.log(np.arange(tosses, 0, -1)) - np.log(np.arange(1, tosses + 1))
    log_binomials = np.concatenate([[0.0], np.cumsum(log_ratios)])
    return np.asarray(np.exp(log_binomials - tosses * math.log(2)))


def sign_flip_p(differences: Counts) -> float:
    """Give the exact two-sided p of the sum. On differences of -1, 0 and 1 it is McNemar's test."""
    sizes, counts = np.unique(np.abs(differences[differences != 0]), return_counts=True)
    # chances[k] is the chance that the differences which get a plus sign add up to k.
    chances = np.ones(1)
    for size, count in zip(sizes, counts, strict=True):
        chances_of_this_size = np.zeros(size * count + 1)
        chances_of_this_size[::size] = _fair_coin_probabilities(count)
        chances = np.convolve(chances, chances_of_this_size)
    total = len(chances) - 1
    signed_sums = 2 * np.arange(len(chances)) - total
    return min(1.0, float(chances[np.abs(signed_sums) >= abs(differences.sum())].sum()))


def smaller_difference(differences: Sequence[Estimate]) -> Estimate:
    """Give the smaller of two differences: a gain only if both are, a loss if either is."""
    points = min(difference.value for difference in differences)
    if points > 0:
        p = max(difference.p for difference in differences)
    else:
        p = min([1.0, *(2 * difference.p for difference in differences if difference.value < 0)])
    # Either difference can set the upper end, so each gets a 97.5% interval there.
    widening = NORMAL.inv_cdf(1 - ALPHA / 4) - Z_95
    low = min(difference.low for difference in differences)
    high = min(difference.high + widening * difference.standard_error for difference in differences)
    error = max(difference.standard_error for difference in differences)
    return _within_bounds(Estimate(points, low, high, error, p))
