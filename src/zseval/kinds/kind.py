"""What a kind of benchmark must say for itself."""

from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, NamedTuple

import pyarrow as pa

from zseval.kinds.cell import Cell, CellFacts
from zseval.kinds.stored_scores import StoredScores
from zseval.prompts.asking import Asked, Asking
from zseval.prompts.schema import PlanInfo
from zseval.scoring.scored import Scored
from zseval.tasks.benchmark import Benchmark
from zseval.types import Record

_TEXT = pa.large_string()
ITEM_KEY = [("benchmark", _TEXT), ("item", pa.int32())]


class ScoredPlan(NamedTuple):
    benchmarks: Sequence[Benchmark]
    scores: pa.Table  # a row for each request
    scored: Scored


class SideTable(NamedTuple):
    """A table that a run stores beside its items and its scores, if it has such a benchmark."""

    name: str
    schema: pa.Schema
    is_in: Callable[[PlanInfo], bool]
    rows: Callable[[ScoredPlan], list[Record]]

    @property
    def file(self) -> str:
        return f"{self.name}.parquet"

    def among(self, tables: Mapping[str, pa.Table]) -> pa.Table:
        return tables.get(self.name, self.schema.empty_table())


class Kind:
    item_kinds: ClassVar[tuple[str, ...]]  # the values of a benchmark's `item_kind` that mean it
    # Where a source words the requests itself: their traits, and the rules that can judge them.
    traits: ClassVar[tuple[str, ...]] = ()
    rules: ClassVar[tuple[str, ...]] = ("sum",)
    takes_other_rules: ClassVar[bool] = False  # than the run's own, as from `report -r`
    needs_greedy: ClassVar[bool] = False  # its figures rest on `Score.greedy`
    side_tables: ClassVar[tuple[SideTable, ...]] = ()

    def ask(self, asked: Asked) -> Asking:
        """Choose a benchmark's wordings and rules."""
        raise NotImplementedError

    def cell(self, scores: StoredScores, facts: CellFacts) -> Cell:
        """Judge a benchmark's stored scores under one format and rule."""
        raise NotImplementedError
