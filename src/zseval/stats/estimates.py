"""The items' values, and a figure with its interval."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from zseval.types import Counts, Floats

ALPHA = 0.05
Z_95 = 1.96
NORMAL = NormalDist()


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
    def in_the_figures_unit(self) -> "ItemValues":
        """Give outcomes as 0 or 100, so that they can be averaged with others."""
        if not self.are_outcomes:
            return self
        return self._replace(values=100 * self.values.astype(np.float64))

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

    def shifted(self, amount: float) -> "Estimate":
        return self._replace(
            value=self.value + amount, low=self.low + amount, high=self.high + amount
        )

    def exponential(self) -> "Estimate":
        """Turn the estimate of a logarithm into that of the figure itself, such as a perplexity."""
        value, low, high = map(exponential, (self.value, self.low, self.high))
        if not self.has_interval:
            low = -math.inf
        return Estimate(value, low, high, value * self.standard_error, self.p, self.level)

    def cut_at(self, lowest: float, highest: float) -> "Estimate":
        """End the interval at the values that the figure can take."""
        if not self.has_interval:
            return self
        return self._replace(low=max(self.low, lowest), high=min(self.high, highest))


def exponential(logarithm: float) -> float:
    """Give e to this power, or infinity where that overflows."""
    with np.errstate(over="ignore"):
        return float(np.exp(logarithm))


def critical_z(level: float) -> float:
    """Give how many standard errors an interval reaches to each side."""
    return Z_95 if level == ALPHA else NORMAL.inv_cdf(1 - level / 2)


def mean_standard_error(errors: Sequence[float]) -> float:
    """Give the standard error of an equally weighted mean over fixed benchmarks."""
    return math.hypot(*errors) / len(errors)
