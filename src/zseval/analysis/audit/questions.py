"""A user's file of questions as the audit reads it, and what the audit can find in one."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from zseval.names import in_words
from zseval.prompts.places import place_of
from zseval.prompts.schema import BenchmarkInfo, rows_where
from zseval.types import Floats, Item

_MOST_NAMED = 6  # of more lines, a sentence counts the rest


class Question(NamedTuple):
    position: int  # in the whole set, as in a run's column `item`
    unit: str  # "line", "row" or "record"; or "item", where the run did not store its place
    number: int
    item: Item
    item_hash: str

    @property
    def line(self) -> int | None:
        return None if self.unit == "item" else self.number


class Finding(NamedTuple):
    benchmark: str
    check: str
    questions: Sequence[Question]
    message: str
    is_lead: bool = False  # worth a look, but no reason to distrust the score


class QuestionFile:
    """The rows of one of the user's benchmarks that a run scores."""

    def __init__(self, benchmark: BenchmarkInfo, items: pa.Table) -> None:
        self.name = benchmark.name
        self.rows = []
        for row in rows_where(items, "benchmark", benchmark.name).to_pylist():
            item = Item(row["question"], tuple(row["options"]), row["gold"], row["context"])
            place = place_of(row["item"], benchmark.places)
            unit, number = (place.unit, place.number) if place else ("item", row["item"])
            self.rows.append(Question(row["item"], unit, number, item, row["item_hash"]))

    @cached_property
    def choices(self) -> list[Question]:
        """The questions with a choice of options. An exact repeat counts once, as in the score."""
        first_rows: dict[str, Question] = {}
        for row in self.rows:
            if len(row.item.options) > 1:
                first_rows.setdefault(row.item_hash, row)
        return list(first_rows.values())

    @cached_property
    def option_lengths(self) -> Floats:
        """The options' lengths as (choices, options), with NaN where a question has fewer."""
        most_options = max(len(question.item.options) for question in self.choices)
        lengths = np.full((len(self.choices), most_options), np.nan)
        for row, question in enumerate(self.choices):
            options = question.item.options
            lengths[row, : len(options)] = [len(option) for option in options]
        return lengths

    @cached_property
    def has_option(self) -> NDArray[np.bool_]:
        return np.asarray(~np.isnan(self.option_lengths))


def places_in_words(questions: Sequence[Question]) -> str:
    """Write "line 3", "lines 3 and 9", or "lines 3, 4, 5, 8, 9 and 20 more"."""
    unit = questions[0].unit
    if len(questions) == 1:
        return f"{unit} {questions[0].number}"
    return f"{unit}s {first_few([str(question.number) for question in questions])}"


def first_few(names: Sequence[str], most: int = _MOST_NAMED) -> str:
    """List the names, and count those for which a sentence has no room."""
    if len(names) <= most:
        return in_words(names)
    return in_words([*names[: most - 1], f"{len(names) - most + 1:,} more"])
