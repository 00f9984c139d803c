"""The measures. Each gives every item of a cell a value and a weight, and the rest follows.

One that is among a cell's `measures` gets intervals, tests between models, a curve, and a place in
the JSON and in `metrics()`. Those of targets and texts stand beside their cells.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import TYPE_CHECKING

import numpy as np

from zseval.stats.estimates import ALPHA, Estimate, ItemValues, exponential, mean_standard_error
from zseval.stats.paired import (
    estimate,
    exponential_difference,
    exponential_estimate,
    paired_difference,
)

if TYPE_CHECKING:
    from zseval.analysis.cells import Cell


@dataclass(frozen=True, kw_only=True, eq=False)
class Measure:
    name: str  # in the JSON
    title: str  # for people
    item_values: Callable[[Cell], ItemValues]
    higher_is_better: bool = True
    depends_on_rule: bool = True  # or else all the cells of one format have the same values
    has_mean: bool = True  # over benchmarks
    is_exponential: bool = False  # the figure is e to the items' mean, as a perplexity is
    counts_tokens: bool = False  # so it means something else under another tokenizer
    counts_text: bool = False  # bytes or words, so it is wrong where the tokenizer loses some
    decimals: int = 3
    max_rise: float | None = None  # the usual limit of `--check`, in percent
    points_in_a_unit: float | None = None  # if `--margin` applies to it
    # No interval passes the values that the figure can take.
    lowest: float = 0.0
    highest: float = math.inf

    @property
    def span(self) -> float:
        """The most by which two figures can differ."""
        return self.highest - self.lowest

    def points_scale(self, cells: Sequence[Cell]) -> float | None:
        """Give the points of `--margin` in one unit of these cells' figure, if that applies."""
        return self.points_in_a_unit

    def least_error(self, cells: Sequence[Cell]) -> float:
        """Give the standard error of a difference between runs that agree on every item.

        Without this floor, runs that agree on five items would be shown to agree exactly.
        """
        scale = self.points_scale(cells)
        if scale is None:
            return 0.0
        in_points = mean_standard_error([100 * math.sqrt(2) / (len(cell) + 2) for cell in cells])
        return in_points / scale

    def of(self, cells: Sequence[Cell]) -> float:
        """Give the figure of one cell, or the mean over several benchmarks' cells."""
        mean = fmean(values.mean for values in self._values(cells))
        return exponential(mean) if self.is_exponential else mean

    def estimate(self, cells: Sequence[Cell]) -> Estimate:
        """Give that figure with its interval."""
        mean = estimate(self._values(cells))
        figure = exponential_estimate(mean) if self.is_exponential else mean
        return figure.cut_at(self.lowest, self.highest)

    def difference(
        self, base: Sequence[Cell], other: Sequence[Cell], level: float = ALPHA
    ) -> Estimate:
        """Give the other's figure minus the base's. Both have the same items in the same order."""
        if self.is_exponential:
            (before,) = self._values(base)
            (after,) = self._values(other)
            return exponential_difference(before, after, level)
        difference = paired_difference(self._values(base), self._values(other), level)
        return difference.cut_at(-self.span, self.span)

    def percent_change(
        self, base: Sequence[Cell], other: Sequence[Cell], level: float = ALPHA
    ) -> Estimate | None:
        """Give that difference as a percentage of the base's figure, unless that is zero."""
        difference = paired_difference(self._values(base), self._values(other), level)
        if self.is_exponential:
            ratio, low, high, error, p, _ = exponential_estimate(difference)
            return Estimate(
                100 * (ratio - 1), 100 * (low - 1), 100 * (high - 1), 100 * error, p, level
            )
        if (before := self.of(base)) == 0:
            return None
        in_percent = difference.scaled(100 / abs(before))
        return in_percent.cut_at(-100.0, math.inf) if self.lowest == 0 else in_percent

    def _values(self, cells: Sequence[Cell]) -> list[ItemValues]:
        for cell in cells:
            assert self in cell.measures, f"{cell.benchmark.name} has no {self.name}"
        return [self.item_values(cell) for cell in cells]


def measures_of_any(cells: Iterable[Cell]) -> list[Measure]:
    return list(dict.fromkeys(measure for cell in cells for measure in cell.measures))


def measures_of_all(cells: Sequence[Cell]) -> list[Measure]:
    """Give the measures of one cell, or those in which several benchmarks' cells have a mean."""
    return [
        measure
        for measure in measures_of_any(cells)
        if all(measure in cell.measures for cell in cells) and (measure.has_mean or len(cells) == 1)
    ]


def _gold_probabilities(cell: Cell) -> ItemValues:
    return ItemValues(cell.probabilities[np.arange(len(cell)), cell.gold], cell.item_weights)


ACCURACY = Measure(
    name="accuracy",
    title="accuracy",
    item_values=lambda cell: ItemValues(cell.correct, cell.item_weights),
    decimals=1,
    highest=100.0,
    points_in_a_unit=1.0,
)
GOLD_PROBABILITY = Measure(
    name="gold_probability",
    title="probability of the right answer",
    item_values=_gold_probabilities,
    highest=1.0,
)
BITS_PER_BYTE = Measure(
    name="bits_per_byte",
    title="bits per byte",
    item_values=lambda cell: ItemValues(cell.bits_per_byte, cell.item_weights),
    higher_is_better=False,
    depends_on_rule=False,
    counts_text=True,
    max_rise=5.0,
)
MEASURES = (ACCURACY, GOLD_PROBABILITY, BITS_PER_BYTE)  # those of multiple choice
