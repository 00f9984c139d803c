"""The measures. Each gives every item of a cell a value and a weight, and the rest follows.

One that is in `MEASURES` gets intervals, tests between models, a curve, and a key in the JSON's
results and in `metrics()`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from zseval.analysis.cells import Cell
from zseval.analysis.statistics import Estimate, ItemValues, estimate


@dataclass(frozen=True, kw_only=True, eq=False)
class Measure:
    name: str  # in the JSON
    title: str  # for people
    item_values: Callable[[Cell], ItemValues]
    higher_is_better: bool = True
    depends_on_rule: bool = True  # or else all the cells of one format have the same values
    decimals: int = 3

    def of(self, cells: Sequence[Cell]) -> float:
        """Give the figure of one cell, or the mean over several benchmarks' cells."""
        return fmean(self.item_values(cell).mean for cell in cells)

    def estimate(self, cells: Sequence[Cell]) -> Estimate:
        """Give that figure with its interval."""
        return estimate([self.item_values(cell) for cell in cells])


def _gold_probabilities(cell: Cell) -> ItemValues:
    return ItemValues(cell.probabilities[np.arange(len(cell)), cell.gold])


ACCURACY = Measure(
    name="accuracy",
    title="accuracy",
    item_values=lambda cell: ItemValues(cell.correct),
    decimals=1,
)
GOLD_PROBABILITY = Measure(
    name="gold_probability",
    title="probability of the right answer",
    item_values=_gold_probabilities,
)
BITS_PER_BYTE = Measure(
    name="bits_per_byte",
    title="bits per byte",
    item_values=lambda cell: ItemValues(cell.bits_per_byte),
    higher_is_better=False,
    depends_on_rule=False,
)
MEASURES = (ACCURACY, GOLD_PROBABILITY, BITS_PER_BYTE)
