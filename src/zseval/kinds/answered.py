"""The cell of a kind in which the model gives each item one answer, which is right or wrong."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from typing_extensions import Self

from zseval.kinds.cell import Cell
from zseval.kinds.measure import ACCURACY, BITS_PER_BYTE, Measure
from zseval.stats.estimates import ItemValues
from zseval.types import Counts, Floats, Record

OTHER_TEXT = -1  # the prediction where the model would write something that is no option
_ITEM_KEYS = ("item", "id", "group", "context", "question", "gold")


class Reply(NamedTuple):
    written: str
    taken: str  # from it, as the answer


@dataclass(frozen=True, kw_only=True, eq=False)
class AnsweredCell(Cell):
    results: Floats  # the rule's, as (items, options), with NaN where an item has fewer options
    bits_per_byte: Floats  # of each item's right answer
    replies: Sequence[Reply] = ()  # one for each item, where the model wrote its answers

    @cached_property
    def predictions(self) -> Counts:
        raise NotImplementedError

    def values_of(self, measure: Measure) -> ItemValues:
        if measure is ACCURACY:
            return ItemValues(self._right_as_counts, self.item_weights)
        if measure is BITS_PER_BYTE:
            return ItemValues(self.bits_per_byte, self.item_weights)
        return super().values_of(measure)

    def cut_to(self, rows: Sequence[int], items: pa.Table) -> Self:
        cut = super().cut_to(rows, items)
        return replace(cut, results=self.results[rows], bits_per_byte=self.bits_per_byte[rows])

    @cached_property
    def gold(self) -> Counts:
        return np.asarray(self.items["gold"], dtype=np.int64)

    @cached_property
    def _right_as_counts(self) -> Counts:
        return np.asarray(self.predictions == self.gold, dtype=np.int64)

    @cached_property
    def is_top(self) -> NDArray[np.bool_]:
        """For each item and option, whether no other option has a higher result."""
        return np.asarray(self.results == np.nanmax(self.results, axis=1, keepdims=True))

    @cached_property
    def is_tied(self) -> NDArray[np.bool_]:
        return np.asarray(self.is_top.sum(1) > 1)

    def prediction_text(self, row: int, options: Sequence[str]) -> str | None:
        prediction = int(self.predictions[row])
        return None if prediction == OTHER_TEXT else options[prediction]

    def item_records(self) -> list[Record]:
        records: list[Record] = []
        for row, item in enumerate(self.items.to_pylist()):
            prediction = int(self.predictions[row])
            options = item["options"]
            records.append(
                {
                    **{name: item[name] for name in _ITEM_KEYS},
                    "prediction": prediction,
                    "correct": prediction == item["gold"],
                    "tie": bool(self.is_tied[row]),
                    "gold_text": options[item["gold"]],
                    "prediction_text": self.prediction_text(row, options),
                    "results": self.results[row, : len(options)].tolist(),
                    **self.given_record(row),
                }
            )
        return records

    def changed_item_records(self, other: Cell) -> list[Record]:
        assert isinstance(other, AnsweredCell)
        records: list[Record] = []
        for row, item in enumerate(self.items.to_pylist()):
            before = int(self.predictions[row])
            after = int(other.predictions[row])
            if before == after:
                continue
            records.append(
                {
                    **{name: item[name] for name in _ITEM_KEYS},
                    "change": _kind_of_change(before, after, item["gold"]),
                    "base_prediction": before,
                    "prediction": after,
                    "gold_text": item["options"][item["gold"]],
                    "base_text": self.prediction_text(row, item["options"]),
                    "prediction_text": other.prediction_text(row, item["options"]),
                }
            )
        return records


@dataclass(frozen=True, kw_only=True, eq=False)
class RightOrWrongCell(AnsweredCell):
    """Its items have only the right answer, and the model gives either that or some other text."""

    is_right: NDArray[np.bool_]

    @cached_property
    def predictions(self) -> Counts:
        return np.where(self.is_right, self.gold, OTHER_TEXT)

    def cut_to(self, rows: Sequence[int], items: pa.Table) -> Self:
        return replace(super().cut_to(rows, items), is_right=self.is_right[rows])


def _kind_of_change(before: int, after: int, gold: int) -> str:
    if after == gold:
        return "fixed"
    return "broken" if before == gold else "changed"
