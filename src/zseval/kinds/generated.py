"""An answer that a model wrote under lm-eval. Only its logs have these, with each item's values.

Each metric under each filter is one way of judging the same answers, and so is a cell of its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from typing_extensions import Self

from zseval.kinds.answered import Reply, RightOrWrongCell
from zseval.kinds.cell import Cell, CellFacts
from zseval.kinds.kind import ITEM_KEY, Kind, SideTable
from zseval.kinds.measure import ACCURACY, Measure
from zseval.kinds.own_metric import METRICS, OwnMetricCell, task_values
from zseval.kinds.stored_scores import StoredScores
from zseval.prompts.schema import BenchmarkInfo, PlanInfo
from zseval.tasks.lm_eval.metrics import RIGHT_OR_WRONG
from zseval.types import GENERATED, Record


def _has_replies(plan: PlanInfo) -> bool:
    return any(benchmark.item_kind == GENERATED for benchmark in plan.benchmarks)


_SCHEMA = pa.schema(
    [*ITEM_KEY, *((name, pa.large_string()) for name in ("metric", *Reply._fields))]
)
REPLIES = SideTable("replies", _SCHEMA, _has_replies, rows=lambda _: [])  # no plan asks for any


@dataclass(frozen=True, kw_only=True, eq=False)
class GeneratedCell(RightOrWrongCell):
    @cached_property
    def is_top(self) -> NDArray[np.bool_]:
        """There are no scores that could tie."""
        return np.ones((len(self), 1), bool)

    @property
    def quoted_measure(self) -> Measure:
        return ACCURACY

    def counts_in_mean_of(self, measure: Measure) -> bool:
        return measure is ACCURACY

    def cut_to(self, rows: Sequence[int], items: pa.Table) -> Self:
        replies = [self.replies[row] for row in rows]
        return replace(super().cut_to(rows, items), replies=replies)

    def prediction_text(self, row: int, options: Sequence[str]) -> str:
        return self.replies[row].taken

    def item_records(self) -> list[Record]:
        pairs = zip(super().item_records(), self.replies, strict=True)
        return [{**record, "results": [], "written": reply.written} for record, reply in pairs]


def _is_an_accuracy(benchmark: BenchmarkInfo, name: str) -> bool:
    metrics = benchmark.lm_eval.metrics if benchmark.lm_eval else []
    return any(metric.name == name and metric.aggregation == RIGHT_OR_WRONG for metric in metrics)


class Generated(Kind):
    item_kinds = (GENERATED,)
    side_tables = (METRICS, REPLIES)

    def cell(self, scores: StoredScores, facts: CellFacts) -> Cell:
        metric = facts["method"].format
        values_by_measure = task_values(scores)
        measure = next(measure for measure in values_by_measure if measure.name == metric)
        item_values = values_by_measure[measure]
        item_count = len(scores.items)
        if not _is_an_accuracy(scores.benchmark, metric):
            return OwnMetricCell(
                **facts,
                measures=(measure,),
                given_values={measure: item_values},
                logprobs=np.empty((item_count, 0)),  # nothing was scored
            )
        rows = scores.rows_in(REPLIES.among(scores.side_tables))
        rows = rows.filter(pc.field("metric") == metric).sort_by("item")
        return GeneratedCell(
            **facts,
            measures=(ACCURACY,),
            is_right=item_values.values == 1,
            replies=[Reply(**row) for row in rows.select(Reply._fields).to_pylist()],
            results=np.full((item_count, 1), np.nan),
            bits_per_byte=np.full(item_count, np.nan),
        )
