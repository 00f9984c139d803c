"""Intervals, paired tests, Holm's correction and the verdict. No measure is known here by name.

Each function takes one array, or one `ItemValues`, for each benchmark. Several benchmarks give
their mean, in which each weighs the same. docs/statistics.md has the formulas.
"""

import math
from collections.abc import Sequence
from enum import StrEnum
from statistics import NormalDist, fmean
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from zseval.prompts.rules import Floats

ALPHA = 0.05
Z_95 = 1.96
_Z_80_POWER = 0.84
_NORMAL = NormalDist()

Counts = NDArray[np.int64]


class ItemValues(NamedTuple):
    """What a measure gives each item of one benchmark. The figure is their weighted mean.

    Integer values are outcomes, 0 or 1, whose figure is a percentage with an exact test.
    """

    values: Floats | Counts
    weights: Floats | None = None  # without them, every item weighs the same

    @property
    def are_outcomes(self) -> bool:
        return np.issubdtype(self.values.dtype, np.integer)

    @property
    def mean(self) -> float:
        if not self.are_outcomes:
            return float(np.average(self.values, weights=self.weights))
        if self.weights is None:
            return 100 * int(self.values.sum()) / len(self.values)
        return 100 * float(np.average(self.values, weights=self.weights))

    @property
    def contributions(self) -> Floats:
        """Values whose plain mean is the weighted one, and whose spread gives its error.

        This is the delta method for a ratio of totals, such as bits over bytes.
        """
        values = np.asarray(self.values, dtype=np.float64)
        if self.weights is None:
            return values
        return np.asarray(self.mean + (values - self.mean) * self.weights / self.weights.mean())


class Estimate(NamedTuple):
    """A figure with its interval. For a difference, `p` tests it against zero."""

    value: float
    low: float
    high: float
    standard_error: float
    p: float = 1.0
    level: float = ALPHA  # of its test, and how often its interval may miss the truth

    @property
    def has_interval(self) -> bool:
        return math.isfinite(self.low)

    @property
    def excludes_zero(self) -> bool:
        return self.low > 0 or self.high < 0

    def scaled(self, factor: float) -> "Estimate":
        """Give it in other units. The factor is positive."""
        value, low, high, error = (factor * figure for figure in self[:4])
        return Estimate(value, low, high, error, self.p, self.level)

    def cut_at(self, lowest: float, highest: float) -> "Estimate":
        """End the interval at the values that the figure can take."""
        if not self.has_interval:
            return self
        return self._replace(low=max(self.low, lowest), high=min(self.high, highest))


class Verdict(StrEnum):
    """Its values are those of the JSON."""

    BETTER = "helps"
    WORSE = "hurts"
    NOT_SIGNIFICANT = "no clear difference"


class Test(NamedTuple):
    """A difference, judged as one of a family of tests."""

    difference: Estimate
    p_adjusted: float
    family_size: int
    verdict: Verdict

    @property
    def is_significant(self) -> bool:
        return self.verdict != Verdict.NOT_SIGNIFICANT

    @property
    def detectable(self) -> float:
        """The size of difference that this many items find with 80% power."""
        critical = _NORMAL.inv_cdf(1 - self.difference.level / 2 / self.family_size)
        return (critical + _Z_80_POWER) * self.difference.standard_error


def estimate(benchmarks: Sequence[ItemValues]) -> Estimate:
    """Give a measure's figure, with its interval."""
    if benchmarks[0].are_outcomes:
        return _mean_percentage(benchmarks)
    return t_estimate([benchmark.contributions for benchmark in benchmarks])


def paired_difference(
    base: Sequence[ItemValues], other: Sequence[ItemValues], level: float = ALPHA
) -> Estimate:
    """Give the other's figure minus the base's. Both have the same items in the same order."""
    pairs = list(zip(base, other, strict=True))
    if base[0].are_outcomes:
        changes = [np.asarray(after.values - before.values, np.int64) for before, after in pairs]
        return count_difference(changes, level, [before.weights for before in base])
    differences = [after.contributions - before.contributions for before, after in pairs]
    return t_estimate(differences, level)


def exponential(logarithm: float) -> float:
    """Give e to this power, or infinity where that overflows."""
    with np.errstate(over="ignore"):
        return float(np.exp(logarithm))


def exponential_estimate(logarithm: Estimate) -> Estimate:
    """Turn the estimate of a logarithm into that of the figure itself, such as a perplexity."""
    value, low, high = map(exponential, (logarithm.value, logarithm.low, logarithm.high))
    if not logarithm.has_interval:
        low = -math.inf
    return Estimate(
        value, low, high, value * logarithm.standard_error, logarithm.p, logarithm.level
    )


def exponential_difference(base: ItemValues, other: ItemValues, level: float = ALPHA) -> Estimate:
    """Give the other's figure minus the base's, where each is the exponential of its mean.

    The interval is the delta method's. The test is of the means, which are nearer to normal.
    """
    p = paired_difference([base], [other]).p
    with np.errstate(over="ignore", invalid="ignore"):
        before, after = (
            exponential(side.mean) * (1 + side.contributions - side.mean) for side in (base, other)
        )
        difference = t_estimate([after - before], level)
    if not math.isfinite(difference.value):  # an overflow must not hide which figure is higher
        value = math.copysign(math.inf, other.mean - base.mean)
        difference = Estimate(value, -math.inf, math.inf, math.inf)
    return difference._replace(p=p, level=level)


def judge(
    family: Sequence[Estimate], higher_is_better: bool = True, family_size: int | None = None
) -> list[Test]:
    """Give each difference its verdict, with Holm's correction. Every verdict is made here."""
    size = family_size or len(family)
    adjusted = holm([difference.p for difference in family], size)
    tests = []
    for difference, p_adjusted in zip(family, adjusted, strict=True):
        if p_adjusted >= difference.level:
            verdict = Verdict.NOT_SIGNIFICANT
        elif (difference.value > 0) == higher_is_better:
            verdict = Verdict.BETTER
        else:
            verdict = Verdict.WORSE
        tests.append(Test(difference, p_adjusted, size, verdict))
    return tests


def holm(p_values: Sequence[float], family_size: int) -> list[float]:
    """Adjust the p-values. Members of the family that were not measured count as p = 1."""
    adjusted = [1.0] * len(p_values)
    smallest_first = sorted(range(len(p_values)), key=lambda index: p_values[index])
    highest = 0.0
    for rank, index in enumerate(smallest_first):
        highest = max(highest, min(1.0, (family_size - rank) * p_values[index]))
        adjusted[index] = highest
    return adjusted


def critical_z(level: float) -> float:
    """Give how many standard errors an interval reaches to each side."""
    return Z_95 if level == ALPHA else _NORMAL.inv_cdf(1 - level / 2)


def mean_standard_error(errors: Sequence[float]) -> float:
    """Give the standard error of an equally weighted mean over fixed benchmarks."""
    return math.hypot(*errors) / len(errors)


def wilson(correct: float, n: float) -> tuple[float, float]:
    """Give Wilson's 95% interval for a share, in percent."""
    z = _NORMAL.inv_cdf(1 - ALPHA / 2)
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


def _mean_percentage(benchmarks: Sequence[ItemValues]) -> Estimate:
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
    widening = _NORMAL.inv_cdf(1 - ALPHA / 4) - Z_95
    low = min(difference.low for difference in differences)
    high = min(difference.high + widening * difference.standard_error for difference in differences)
    error = max(difference.standard_error for difference in differences)
    return _within_bounds(Estimate(points, low, high, error, p))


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
