"""An answer that a model wrote under lm-eval. Only its logs have these, with each item's values.

Each metric under each filter is one way of judging the same answers, and so is a cell of its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from zseval.kinds.answered import OTHER_TEXT, AnsweredCell, Reply
from zseval.kinds.cell import Cell, CellFacts
from zseval.kinds.kind import ITEM_KEY, Kind, SideTable
from zseval.kinds.measure import ACCURACY, Measure
from zseval.kinds.own_metric import METRICS, OwnMetricCell, task_values
from zseval.kinds.stored_scores import StoredScores
from zseval.prompts.schema import PlanInfo
from zseval.tasks.lm_eval.metrics import RIGHT_OR_WRONG, TaskMetric
from zseval.types import GENERATED, Counts, Record


def _has_replies(plan: PlanInfo) -> bool:
    return any(benchmark.item_kind == GENERATED for benchmark in plan.benchmarks)


_SCHEMA = pa.schema(
    [*ITEM_KEY, *((name, pa.large_string()) for name in ("metric", *Reply._fields))]
)
REPLIES = SideTable("replies", _SCHEMA, _has_replies, rows=lambda _: [])  # no plan asks for any


@dataclass(frozen=True, kw_only=True, eq=False)
class GeneratedCell(AnsweredCell):
    is_right: NDArray[np.bool_]

    @cached_property
    def predictions(self) -> Counts:
        return np.where(self.is_right, self.gold, OTHER_TEXT)

    @cached_property
    def is_top(self) -> NDArray[np.bool_]:
        """There are no scores that could tie."""
        return np.ones((len(self), 1), bool)

    def counts_in_mean_of(self, measure: Measure) -> bool:
        return measure is ACCURACY

    def cut_to(self, rows: Sequence[int], items: pa.Table) -> Self:
        replies = [self.replies[row] for row in rows]
        return replace(super().cut_to(rows, items), is_right=self.is_right[rows], replies=replies)

    def prediction_text(self, row: int, options: Sequence[str]) -> str:
        return self.replies[row].taken

    def item_records(self) -> list[Record]:
        pairs = zip(super().item_records(), self.replies, strict=True)
        return [{**record, "results": [], "written": reply.written} for record, reply in pairs]


class Generated(Kind):
    item_kinds = (GENERATED,)
    side_tables = (METRICS, REPLIES)

    def cell(self, scores: StoredScores, facts: CellFacts) -> Cell:
        metric = facts["method"].format
        values_by_measure = task_values(scores)
        measure = next(measure for measure in values_by_measure if measure.name == metric)
        values, _ = values_by_measure[measure]
        no_scores = np.full((len(values), 1), np.nan)
        task = scores.benchmark.lm_eval
        if task is None or TaskMetric(metric, RIGHT_OR_WRONG, True) not in task.metrics:
            given_values = {measure: values_by_measure[measure]}
            return OwnMetricCell(
                **facts, measures=(measure,), given_values=given_values, logprobs=no_scores[:, :0]
            )
        rows = scores.rows_in(REPLIES.among(scores.side_tables))
        rows = rows.filter(pc.field("metric") == metric).sort_by("item")
        return GeneratedCell(
            **facts,
            measures=(ACCURACY,),
            is_right=values == 1,
            replies=[Reply(**row) for row in rows.select(Reply._fields).to_pylist()],
            results=no_scores,
            bits_per_byte=no_scores[:, 0],
        )
