"""The cell of a text. Each of its measures is the total score over a total count."""

import math
import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from zseval.analysis.cells import Cell
from zseval.analysis.measures import Measure
from zseval.stats.estimates import ItemValues
from zseval.types import Counts, Floats

FEWEST_DOCUMENTS = 10  # with fewer, the windows are the units of intervals and tests


class Totals(NamedTuple):
    """One value of each for every window, or for every document."""

    nats: Floats
    tokens: Floats
    bytes: Floats
    words: Floats


def _per(count: str, nats_in_a_unit: float, cell: Cell) -> ItemValues:
    assert isinstance(cell, TextCell)
    counts = getattr(cell.units, count)
    return ItemValues(cell.units.nats / nats_in_a_unit / counts, counts)


def _perplexity(unit: str) -> Measure:
    return Measure(
        name=f"{unit}_perplexity",
        title=f"{unit} perplexity",
        item_values=lambda cell: _per(f"{unit}s", 1.0, cell),
        higher_is_better=False,
        depends_on_rule=False,
        has_mean=False,
        is_exponential=True,
        counts_tokens=unit == "token",
        counts_text=unit != "token",
        decimals=2,
    )


# This is not the measure of right answers that has the same name, so that it stays out of its mean.
TEXT_BITS_PER_BYTE = Measure(
    name="bits_per_byte",
    title="bits per byte",
    item_values=lambda cell: _per("bytes", math.log(2), cell),
    higher_is_better=False,
    depends_on_rule=False,
    has_mean=False,
    counts_text=True,
    max_rise=1.0,
    decimals=4,
)
WORD_PERPLEXITY = _perplexity("word")
TOKEN_PERPLEXITY = _perplexity("token")
BYTE_PERPLEXITY = replace(_perplexity("byte"), decimals=4)  # for lm-eval's tasks, which report it


TEXT_MEASURES = (WORD_PERPLEXITY, TOKEN_PERPLEXITY, TEXT_BITS_PER_BYTE)


def _word_count(document: str) -> int:
    """Count as lm-eval does, to which whitespace at either end adds a word."""
    return 1 + sum(1 for _ in re.finditer(r"\s+", document))


@dataclass(frozen=True, kw_only=True, eq=False)
class TextCell(Cell):
    measures: tuple[Measure, ...] = TEXT_MEASURES
    all_windows: pa.Table  # WINDOW_SCHEMA; also those of documents that `cut_to` has left out
    is_scored_whole: bool  # fixed windows leave some of a document's tokens out

    @cached_property
    def predictions(self) -> Counts:
        raise TypeError(f"{self.benchmark.name} is a text, which has no predictions")

    @property
    def main_measure(self) -> Measure:
        return TEXT_BITS_PER_BYTE if TEXT_BITS_PER_BYTE in self.measures else TOKEN_PERPLEXITY

    @property
    def window(self) -> int:
        return int(self.all_windows["length"][0].as_py())

    @property
    def units_are_windows(self) -> bool:
        return len(self) < FEWEST_DOCUMENTS

    @property
    def units(self) -> Totals:
        return self.by_window if self.units_are_windows else self.by_document

    def is_cut_like(self, other: Cell) -> bool:
        """Whether both have the same tokens in the same windows, as from one tokenizer."""
        if not isinstance(other, TextCell) or self.window != other.window:
            return False
        return bool(self._windows["tokens_hash"].equals(other._windows["tokens_hash"]))

    def pairs_with(self, other: Cell, measure: Measure) -> bool:
        if not super().pairs_with(other, measure):
            return False
        if measure.counts_tokens or self.units_are_windows:
            return self.is_cut_like(other)
        return True

    @cached_property
    def _windows(self) -> pa.Table:
        """Give these documents' windows in order, each with the `row` of its document."""
        rows = pc.index_in(self.all_windows["item"], self.items["item"].combine_chunks())
        windows = self.all_windows.append_column("row", rows).filter(pc.is_valid(rows))
        return windows.sort_by("row")  # the sort is stable

    def _summed(self, window_values: Floats) -> Floats:
        return np.asarray(np.bincount(self._windows["row"].to_numpy(), window_values), np.float64)

    @cached_property
    def by_window(self) -> Totals:
        logprobs, tokens, sizes, words = (
            self._windows[name].to_numpy().astype(np.float64)
            for name in ("logprob", "tokens", "bytes", "words")
        )
        if self.is_scored_whole:
            # A document is counted as it was read, before any cleaning. Its windows share that.
            documents = self.items["question"].to_pylist()
            sizes = self._scaled_to(sizes, [len(document.encode()) for document in documents])
            words = self._scaled_to(words, [_word_count(document) for document in documents])
        return Totals(-logprobs, tokens, sizes, words)

    def _scaled_to(self, window_counts: Floats, document_counts: list[int]) -> Floats:
        factors = np.array(document_counts) / self._summed(window_counts)
        return np.asarray(window_counts * factors[self._windows["row"].to_numpy()])

    @cached_property
    def by_document(self) -> Totals:
        return Totals(*map(self._summed, self.by_window))
