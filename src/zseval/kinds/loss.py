"""A figure that a trainer supplies with `losses=`. It is no benchmark, and has no items."""

import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from zseval.kinds.cell import Cell, Method
from zseval.kinds.measure import Measure
from zseval.prompts.schema import BenchmarkInfo
from zseval.stats.estimates import ItemValues

LOSS = Measure(
    name="loss",
    higher_is_better=False,
    depends_on_rule=False,
    has_mean=False,
    has_items=False,
    lowest=-math.inf,
    title="loss",
    explained="A loss is the trainer's own figure (lower is better), tested only over seeds.",
    decimals=4,
)
_SOURCE = "trainer"


@dataclass(frozen=True, kw_only=True, eq=False)
class LossCell(Cell):
    @property
    def size(self) -> int:
        return 0


def loss_cell(model: str, name: str, value: float) -> LossCell:
    benchmark = BenchmarkInfo(
        name=name,
        kind=_SOURCE,
        source=_SOURCE,
        origin=_SOURCE,
        items=0,
        shots=0,
        limit=None,
        sample=None,
        rules=[],
    )
    return LossCell(
        model=model,
        benchmark=benchmark,
        method=Method(_SOURCE, _SOURCE),
        items=pa.table({"item_hash": [name]}),
        measures=(LOSS,),
        given_values={LOSS: ItemValues(np.array([value]))},
    )
