"""The cell of a target: a context and one continuation, which is right if it is the greedy one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from zseval.analysis.cells import Cell
from zseval.analysis.measures import ACCURACY, BITS_PER_BYTE, Measure
from zseval.stats.estimates import ItemValues
from zseval.types import Counts

OTHER_TEXT = -1  # the prediction where the model would have written something else

PERPLEXITY = Measure(
    name="perplexity",
    title="perplexity",
    item_values=lambda cell: ItemValues(-cell.logprobs[:, 0]),
    higher_is_better=False,
    depends_on_rule=False,
    has_mean=False,
    is_exponential=True,
    decimals=2,
)


@dataclass(frozen=True, kw_only=True, eq=False)
class TargetCell(Cell):
    measures: tuple[Measure, ...] = (ACCURACY, BITS_PER_BYTE, PERPLEXITY)
    is_greedy: NDArray[np.bool_]

    def cut_to(self, rows: Sequence[int], items: pa.Table) -> Self:
        return replace(super().cut_to(rows, items), is_greedy=self.is_greedy[rows])

    @cached_property
    def predictions(self) -> Counts:
        return np.where(self.is_greedy, self.gold, OTHER_TEXT)

    @property
    def chance(self) -> float:
        return 0.0
