"""A task that only its own code in lm-eval can judge, such as TruthfulQA's mc2.

That code gives each item a value and a weight in each metric, and the run stores those.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from typing_extensions import Self

from zseval.grouping import grouped
from zseval.kinds.cell import Cell, CellFacts
from zseval.kinds.kind import ITEM_KEY, Kind, ScoredPlan, SideTable
from zseval.kinds.measure import Cells, Measure
from zseval.kinds.stored_scores import StoredScores
from zseval.kinds.windows import WINDOWS
from zseval.prompts.schema import PlanInfo
from zseval.stats.counts import count_difference
from zseval.stats.estimates import Estimate, ItemValues
from zseval.tasks.lm_eval.metrics import TaskMetric
from zseval.types import OWN_METRIC, Floats, Record

_SCHEMA = pa.schema(
    [*ITEM_KEY, ("metric", pa.large_string()), ("value", pa.float64()), ("weight", pa.float64())]
)


def _has_metrics(plan: PlanInfo) -> bool:
    return any(benchmark.lm_eval and benchmark.lm_eval.metrics for benchmark in plan.benchmarks)


def _rows(plan: ScoredPlan) -> list[Record]:
    """Have each task that has metrics of its own judge its items' scores."""
    rows: list[Record] = []
    for benchmark in plan.benchmarks:
        if not benchmark.lm_eval or not benchmark.lm_eval.info.metrics:
            continue
        of_benchmark = plan.scores.filter(pc.field("benchmark") == benchmark.name)
        requests = of_benchmark.select(["item", "logprob", "greedy"]).to_pylist()
        for position, of_item in grouped(requests, lambda request: request["item"]).items():
            results = [(request["logprob"], request["greedy"]) for request in of_item]
            key = {"benchmark": benchmark.name, "item": position}
            for metric, value in benchmark.lm_eval.values(position, results).items():
                rows.append({**key, "metric": metric, **value._asdict()})
    return rows


METRICS = SideTable("metrics", _SCHEMA, _has_metrics, _rows)


class _TaskMeasure(Measure):
    """A task does not say what values its metric can take, so those of the items must tell."""

    def points_scale(self, cells: Cells) -> float | None:
        is_from_0_to_1 = all(
            values.min() >= 0 and values.max() <= 1 for values, _ in self.values(cells)
        )
        return 100.0 if is_from_0_to_1 and not self.is_exponential else None

    def least_error(self, cells: Cells) -> float:
        return super().least_error(cells) if self._is_right_or_wrong(cells) else 0.0

    def mean_difference(self, base: Cells, other: Cells, level: float) -> Estimate:
        """Test values of 0 and 1 as an accuracy. A t interval has no width where they all agree."""
        if not self._is_right_or_wrong([*base, *other]):
            return super().mean_difference(base, other, level)
        (before,), (after,) = self.values(base), self.values(other)
        changes = np.asarray(after.values - before.values, np.int64)
        return count_difference([changes], level).scaled(1 / 100)

    def _is_right_or_wrong(self, cells: Cells) -> bool:
        """Whether every item has a 0 or a 1, and they all weigh the same."""
        return not self.is_exponential and all(
            np.isin(values, (0, 1)).all() and (weights is None or np.ptp(weights) == 0)
            for values, weights in self.values(cells)
        )


@cache  # so that two runs have the very same measure
def _measure_of(metric: TaskMetric) -> Measure:
    direction = "higher" if metric.higher_is_better else "lower"
    return _TaskMeasure(
        name=metric.name,
        higher_is_better=metric.higher_is_better,
        depends_on_rule=False,
        has_mean=False,
        is_exponential=metric.is_exponential,
        lowest=-math.inf,  # a task's own code may give any number
        title=metric.name,
        explained=f"The task's own code in lm-eval gives {metric.name} ({direction} is better).",
        decimals=2 if metric.is_exponential else 4,
        change_unit="%" if metric.is_exponential else "",
    )


def task_values(scores: StoredScores) -> dict[Measure, ItemValues]:
    """Lay the stored values out by item. An item that lacks a metric has no weight in it."""
    task = scores.benchmark.lm_eval
    by_measure = {}
    for metric in task.metrics if task else ():
        rows = scores.rows_in(METRICS.among(scores.side_tables))
        rows = rows.filter(pc.field("metric") == metric.name)
        item_rows = pc.index_in(rows["item"], scores.items["item"].combine_chunks()).to_numpy()
        values = np.zeros(len(scores.items))
        weights = np.zeros(len(scores.items))
        values[item_rows] = rows["value"].to_numpy()
        weights[item_rows] = rows["weight"].to_numpy()
        if weights.any():
            by_measure[_measure_of(metric)] = ItemValues(values, weights)
    return by_measure


@dataclass(frozen=True, kw_only=True, eq=False)
class OwnMetricCell(Cell):
    logprobs: Floats  # of each item's requests, with NaN where it has fewer

    def cut_to(self, rows: Sequence[int], items: pa.Table) -> Self:
        return replace(super().cut_to(rows, items), logprobs=self.logprobs[rows])

    def item_records(self) -> list[Record]:
        records: list[Record] = []
        for row, item in enumerate(self.items.to_pylist()):
            content = {name: item[name] for name in ("item", "id", "group", "context", "question")}
            results = self.logprobs[row, : len(item["options"])].tolist()
            records.append({**content, "results": results, **self.given_record(row)})
        return records

    def changed_item_records(self, other: Cell) -> list[Record]:
        """There are no predictions, so each item comes with both runs' values."""
        records: list[Record] = []
        for row, after in enumerate(other.item_records()):
            before = {f"base_{key}": value for key, value in self.given_record(row).items()}
            records.append({**after, **before})
        return records


class OwnMetric(Kind):
    """Only lm-eval has such tasks, and it words their requests."""

    item_kinds = (OWN_METRIC,)
    side_tables = (METRICS,)

    def cell(self, scores: StoredScores, facts: CellFacts) -> Cell:
        given_values = task_values(scores)
        windows = scores.rows_in(WINDOWS.among(scores.side_tables))  # if its requests are texts
        return OwnMetricCell(
            **facts,
            measures=tuple(given_values),
            given_values=given_values,
            window=pc.max(windows["length"]).as_py(),
            logprobs=scores.views["question"],
        )
