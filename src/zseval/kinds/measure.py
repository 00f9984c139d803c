"""A measure is a weighted mean of the items' values, with its unit, its words and its limit.

One that is among a cell's `measures` gets intervals, tests between models, a curve, and a place in
the JSON and in `metrics()`.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Protocol

import numpy as np

from zseval.prompts.schema import BenchmarkInfo
from zseval.stats.estimates import Estimate, ItemValues, exponential, mean_standard_error
from zseval.stats.paired import estimate, paired_difference
from zseval.stats.seeds import NoisyFigure, table_row
from zseval.types import Floats


class Measured(Protocol):
    """As much of a cell as a measure reads."""

    def __len__(self) -> int: ...

    @property
    def benchmark(self) -> BenchmarkInfo: ...

    @property
    def measures(self) -> tuple["Measure", ...]: ...

    @property
    def rows_by_item(self) -> Mapping[tuple[str, int], int]: ...

    @property
    def earlier(self) -> Sequence["Measured"]: ...

    def values_of(self, measure: "Measure") -> ItemValues: ...


Cells = Sequence[Measured]  # one benchmark's cell, or several for their mean


@dataclass(frozen=True, kw_only=True, eq=False)
class Measure:
    name: str  # in the JSON
    higher_is_better: bool = True
    depends_on_rule: bool = True  # or else all the cells of one format have the same values
    has_mean: bool = True  # over benchmarks
    has_items: bool = True  # without them, only seeds can give it an interval or a test
    # The figure is e to the items' mean, as a perplexity is. It is tested on that mean.
    is_exponential: bool = False
    counts_tokens: bool = False  # so it means something else under another tokenizer
    counts_text: bool = False  # bytes or words, so it is wrong where the tokenizer loses some
    # No interval passes the values that the figure can take.
    lowest: float = 0.0
    highest: float = math.inf
    chance_scale: float | None = None  # its figure for each percent of chance, if guessing has one

    # For the check
    max_rise: float | None = None  # the usual limit, in percent
    points_in_a_unit: float | None = None  # if `--margin` applies to it

    # For people
    title: str
    explained: str = ""  # in a sentence
    decimals: int = 3
    sign: str = ""  # that follows each figure, as "%" does
    is_a_unit: bool = False  # its title can follow a figure, as in "0.97 bits per byte"
    change_unit: str = ""  # "%" for a share of the base's figure; or a word, such as " points"

    @property
    def span(self) -> float:
        """The most by which two figures can differ."""
        return self.highest - self.lowest

    @property
    def unit(self) -> str:
        """Give the words that follow a figure in a sentence."""
        return self.title if self.is_a_unit else f"in {self.title}"

    def key(self, cells: Cells) -> str:
        """Name these cells' figure for programs."""
        return self.name

    def title_of(self, cells: Cells) -> str:
        """Name these cells' figure for people."""
        return self.title

    def applies_to(self, cell: Measured) -> bool:
        return self in cell.measures

    def values(self, cells: Cells) -> list[ItemValues]:
        return [
            self._mean_over_steps(cell) if cell.earlier else cell.values_of(self) for cell in cells
        ]

    def _mean_over_steps(self, cell: Measured) -> ItemValues:
        steps = [step.values_of(self).in_the_figures_unit for step in (cell, *cell.earlier)]
        return ItemValues(np.mean([step.values for step in steps], axis=0), steps[0].weights)

    def mean(self, cells: Cells) -> float:
        """Give the mean that is tested. It is the figure itself, or its logarithm."""
        return fmean(values.mean for values in self.values(cells))

    def of(self, cells: Cells) -> float:
        return self.figure_of(self.mean(cells))

    def figure_of(self, mean: float) -> float:
        return exponential(mean) if self.is_exponential else mean

    def estimate(self, cells: Cells) -> Estimate:
        """Give the figure with its interval."""
        return self.figure_estimate(estimate(self.values(cells)))

    def figure_estimate(self, mean: Estimate) -> Estimate:
        figure = mean.exponential() if self.is_exponential else mean
        return figure.cut_at(self.lowest, self.highest)

    def mean_difference(self, base: Cells, other: Cells, level: float) -> Estimate:
        """Give the other's mean minus the base's. Both have the same items in the same order."""
        difference = paired_difference(self.values(base), self.values(other), level)
        is_over_steps = any(cell.earlier for cell in (*base, *other))
        if is_over_steps and difference.standard_error < self.least_error(base):
            freedom = min(len(cell) for cell in base) - 1
            return NoisyFigure(difference.value, self.least_error(base), freedom).estimate(level)
        return difference

    def figure_difference(self, of_means: Estimate, base_figure: float) -> Estimate:
        """Turn a difference of means into that of the figures."""
        if not self.is_exponential:
            return of_means.cut_at(-self.span, self.span)
        if math.isinf(base_figure):  # an overflow must not hide which figure is higher
            value = math.copysign(math.inf, of_means.value)
            return Estimate(value, -math.inf, math.inf, math.inf, of_means.p, of_means.level)
        return of_means.exponential().shifted(-1).scaled(base_figure)

    def percent_change(self, of_means: Estimate, base_figure: float) -> Estimate | None:
        """Turn a difference of means into a percentage of the base's figure, unless that is 0."""
        if self.is_exponential:
            return of_means.exponential().shifted(-1).scaled(100)
        if base_figure == 0:
            return None
        in_percent = of_means.scaled(100 / abs(base_figure))
        return in_percent.cut_at(-100.0, math.inf) if self.lowest == 0 else in_percent

    def seed_tables(self, cells_by_run: Sequence[Cells]) -> list[Floats]:
        """Give a table for each benchmark, with a row for each run and a column for each item."""
        tables = []
        for of_benchmark in zip(*cells_by_run, strict=True):
            tables.append(np.stack([table_row(values) for values in self.values(of_benchmark)]))
        return tables

    def points_scale(self, cells: Cells) -> float | None:
        """Give the points of `--margin` in one unit of these cells' figure, if that applies."""
        return self.points_in_a_unit

    def least_error(self, cells: Cells) -> float:
        """Give the standard error of a difference between runs that agree on every item.

        Without this floor, runs that agree on five items would be shown to agree exactly.
        """
        scale = self.points_scale(cells)
        if scale is None:
            return 0.0
        in_points = mean_standard_error([100 * math.sqrt(2) / (len(cell) + 2) for cell in cells])
        return in_points / scale


# The measures that several kinds have. Those of one kind stand in its file.

ACCURACY = Measure(
    name="accuracy",
    highest=100.0,
    chance_scale=1.0,
    points_in_a_unit=1.0,
    title="accuracy",
    decimals=1,
    sign="%",
    is_a_unit=True,
    change_unit=" points",
)
BITS_PER_BYTE = Measure(
    name="bits_per_byte",
    higher_is_better=False,
    depends_on_rule=False,
    counts_text=True,
    max_rise=5.0,
    title="bits per byte",
    is_a_unit=True,
    explained=(
        "Bits per byte say how surprised a model is by the right answers (lower is better). They "
        "need far fewer items than accuracy to show a change, but accuracy may not follow them."
    ),
    change_unit="%",
)
