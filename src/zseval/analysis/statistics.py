"""Intervals, the sign-flip test and Holm's correction. Sizes are in percentage points."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

ALPHA = 0.05
Z_95 = 1.96
_Z_80_POWER = 0.84
_NORMAL = NormalDist()


def wilson(correct: int, n: int) -> tuple[float, float]:
    z = _NORMAL.inv_cdf(1 - ALPHA / 2)
    centre = (correct + z * z / 2) / (n + z * z)
    half = z * math.sqrt(correct * (n - correct) / n + z * z / 4) / (n + z * z)
    low = 100 * (centre - half) if correct else 0.0
    high = 100 * (centre + half) if correct < n else 100.0
    return low, high


def mean_standard_error(errors: Sequence[float]) -> float:
    """Of an equally weighted mean over fixed benchmarks."""
    return math.hypot(*errors) / len(errors)


def _fair_coin_counts(n: int) -> NDArray[np.float64]:
    """The binomial distribution, through logs so that a large n does not overflow."""
    steps = np.log(np.arange(n, 0, -1)) - np.log(np.arange(1, n + 1))
    return np.asarray(np.exp(np.concatenate([[0.0], np.cumsum(steps)]) - n * math.log(2)))


def sign_flip_p(differences: NDArray[np.int64]) -> float:
    """The exact two-sided p of the sum. On differences of -1, 0 and 1 it is McNemar's test."""
    sizes, counts = np.unique(np.abs(differences[differences != 0]), return_counts=True)
    positive_part = np.ones(1)
    for size, count in zip(sizes, counts, strict=True):
        spaced = np.zeros(size * count + 1)
        spaced[::size] = _fair_coin_counts(count)
        positive_part = np.convolve(positive_part, spaced)
    sums = 2 * np.arange(len(positive_part)) - (len(positive_part) - 1)
    return min(1.0, float(positive_part[np.abs(sums) >= abs(differences.sum())].sum()))


def holm(p_values: Sequence[float], family_size: int) -> list[float]:
    """Members of the family that were not measured count as p = 1."""
    adjusted = [1.0] * len(p_values)
    highest = 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, min(1.0, (family_size - rank) * p_values[index]))
        adjusted[index] = highest
    return adjusted


def detectable(standard_error: float, family_size: int) -> float:
    """The effect that is found with 80% power."""
    return (_NORMAL.inv_cdf(1 - ALPHA / 2 / family_size) + _Z_80_POWER) * standard_error


class Difference(NamedTuple):
    points: float
    ci_low: float
    ci_high: float
    standard_error: float
    p: float

    @classmethod
    def paired(cls, differences: NDArray[np.int64]) -> Self:
        # One added win and loss keep the interval open when no item differs.
        widened = 100 * np.append(differences, [1, -1])
        centre, error = float(widened.mean()), float(widened.std()) / math.sqrt(len(widened))
        points = 100 * int(differences.sum()) / len(differences)
        return cls(
            points, centre - Z_95 * error, centre + Z_95 * error, error, sign_flip_p(differences)
        )

    @classmethod
    def mean(cls, benchmarks: Sequence[NDArray[np.int64]]) -> Self:
        """Each benchmark weighs the same."""
        parts = [cls.paired(differences) for differences in benchmarks]
        points = fmean(part.points for part in parts)
        error = mean_standard_error([part.standard_error for part in parts])
        weighted = np.concatenate([d / len(d) for d in benchmarks])
        # Less one item's weight, since the sum moves in steps and a normal law does not.
        excess = abs(weighted.sum()) - 1 / min(map(len, benchmarks))
        p = math.erfc(excess / math.sqrt(2 * (weighted**2).sum())) if excess > 0 else 1.0
        return cls(points, points - Z_95 * error, points + Z_95 * error, error, p)

    @classmethod
    def smaller(cls, parts: Sequence["Difference"]) -> Self:
        """The smaller of two differences: positive only if both are, negative if either is."""
        points = min(part.points for part in parts)
        if points > 0:
            p = max(part.p for part in parts)
        else:
            p = min([1.0, *(2 * part.p for part in parts if part.points < 0)])
        widening = _NORMAL.inv_cdf(1 - ALPHA / 4) - Z_95
        high = min(part.ci_high + widening * part.standard_error for part in parts)
        error = max(part.standard_error for part in parts)
        return cls(points, min(part.ci_low for part in parts), high, error, p)


class Estimate(NamedTuple):
    """A mean of a smooth measure, with a t interval and test. One item gives no interval."""

    mean: float
    low: float | None
    high: float | None
    p: float

    @classmethod
    def of(cls, benchmarks: Sequence[NDArray[np.float64]]) -> Self:
        """Each benchmark weighs the same. Several get Satterthwaite's degrees of freedom."""
        from scipy import special  # slow to import

        mean = fmean(float(values.mean()) for values in benchmarks)
        sizes = np.array([len(values) for values in benchmarks])
        if sizes.min() < 2:
            return cls(mean, None, None, 1.0)
        variances = np.array([values.var(ddof=1) for values in benchmarks]) / sizes
        if not variances.any():
            return cls(mean, mean, mean, float(mean == 0))
        freedom = 1 / ((variances / variances.sum()) ** 2 / (sizes - 1)).sum()
        error = mean_standard_error(np.sqrt(variances).tolist())
        half = float(special.stdtrit(freedom, 1 - ALPHA / 2)) * error
        return cls(
            mean, mean - half, mean + half, 2 * float(special.stdtr(freedom, -abs(mean) / error))
        )
