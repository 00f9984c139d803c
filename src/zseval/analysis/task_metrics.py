"""The measures whose values a task of lm-eval's gave with its own code."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from zseval.analysis.cells import Cell
from zseval.analysis.measures import Measure
from zseval.prompts.schema import BenchmarkInfo
from zseval.stats.counts import count_difference
from zseval.stats.estimates import ALPHA, Estimate, ItemValues
from zseval.tasks.lm_eval.metrics import TaskMetric
from zseval.types import Counts


class _TaskMeasure(Measure):
    """A task does not say what values its metric can take, so those of the items must tell."""

    def points_scale(self, cells: Sequence[Cell]) -> float | None:
        is_from_0_to_1 = all(
            values.min() >= 0 and values.max() <= 1 for values, _ in self._values(cells)
        )
        return 100.0 if is_from_0_to_1 and not self.is_exponential else None

    def least_error(self, cells: Sequence[Cell]) -> float:
        return super().least_error(cells) if self._is_right_or_wrong(cells) else 0.0

    def difference(
        self, base: Sequence[Cell], other: Sequence[Cell], level: float = ALPHA
    ) -> Estimate:
        """Test values of 0 and 1 as an accuracy. A t interval has no width where they all agree."""
        if not self._is_right_or_wrong([*base, *other]):
            return super().difference(base, other, level)
        (before,), (after,) = self._values(base), self._values(other)
        changes = np.asarray(after.values - before.values, np.int64)
        return count_difference([changes], level).scaled(1 / 100)

    def _is_right_or_wrong(self, cells: Sequence[Cell]) -> bool:
        """Whether every item has a 0 or a 1, and they all weigh the same."""
        return not self.is_exponential and all(
            np.isin(values, (0, 1)).all() and (weights is None or np.ptp(weights) == 0)
            for values, weights in self._values(cells)
        )


@cache  # so that two runs have the very same measure
def _measure_of(metric: TaskMetric) -> Measure:
    def item_values(cell: Cell) -> ItemValues:
        values, weights = cell.task_values[measure]
        return ItemValues(values, cell.with_subtasks_weighted(weights))

    measure = _TaskMeasure(
        name=metric.name,
        title=metric.name,
        item_values=item_values,
        higher_is_better=metric.higher_is_better,
        depends_on_rule=False,
        has_mean=False,
        lowest=-math.inf,  # a task's own code may give any number
        is_exponential=metric.is_exponential,
        decimals=2 if metric.is_exponential else 4,
    )
    return measure


def task_values(
    benchmark: BenchmarkInfo, items: pa.Table, stored: pa.Table
) -> dict[Measure, ItemValues]:
    """Lay the stored values out by item. An item that lacks a metric has no weight in it."""
    by_measure = {}
    for metric in benchmark.lm_eval.metrics if benchmark.lm_eval else ():
        rows = stored.filter(
            (pc.field("benchmark") == benchmark.name) & (pc.field("metric") == metric.name)
        )
        item_rows = pc.index_in(rows["item"], items["item"].combine_chunks()).to_numpy()
        values = np.zeros(len(items))
        weights = np.zeros(len(items))
        values[item_rows] = rows["value"].to_numpy()
        weights[item_rows] = rows["weight"].to_numpy()
        if weights.any():
            by_measure[_measure_of(metric)] = ItemValues(values, weights)
    return by_measure


@dataclass(frozen=True, kw_only=True, eq=False)
class OwnMetricCell(Cell):
    """The cell of a task that only its own code can judge, such as TruthfulQA's mc2."""

    window_length: int | None = None  # if its requests are texts

    @property
    def window(self) -> int | None:
        return self.window_length

    @cached_property
    def predictions(self) -> Counts:
        raise TypeError(f"{self.benchmark.name} has no one right answer, and so no predictions")
