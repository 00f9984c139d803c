"""A text is a document, scored in windows. Each measure is the total score over a total count."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from typing_extensions import Self

from zseval.kinds.as_written import AsWritten, check_what_was_asked
from zseval.kinds.cell import Cell, CellFacts
from zseval.kinds.divergence import (
    DEPARTURES,
    DISTANCES,
    KL_DIVERGENCE,
    SKETCHES,
    TOP_TOKEN_AGREEMENT,
)
from zseval.kinds.kind import Kind
from zseval.kinds.measure import Measure
from zseval.kinds.stored_scores import StoredScores
from zseval.kinds.windows import WINDOWS
from zseval.prompts.asking import Asked, Asking, Pairing
from zseval.stats.estimates import ItemValues
from zseval.tasks.benchmark import LM_EVAL
from zseval.tasks.catalog import CATALOG, CatalogEntry
from zseval.types import CHUNKS, FIXED, HARNESS, ROLLING, TEXT, Floats, Item, Record

FEWEST_DOCUMENTS = 10  # with fewer, the windows are the units of intervals and tests

# This is not the measure of right answers that has the same name, so that it stays out of its mean.
TEXT_BITS_PER_BYTE = Measure(
    name="bits_per_byte",
    higher_is_better=False,
    depends_on_rule=False,
    has_mean=False,
    counts_text=True,
    max_rise=1.0,
    title="bits per byte",
    is_a_unit=True,
    explained="A text's bits per byte are what a model needs to encode it (lower is better).",
    decimals=4,
    change_unit="%",
)
WORD_PERPLEXITY = replace(
    TEXT_BITS_PER_BYTE,
    name="word_perplexity",
    is_exponential=True,
    max_rise=None,
    title="word perplexity",
    is_a_unit=False,
    explained="Word perplexity says how unlikely a model finds each word (lower is better).",
    decimals=2,
)
TOKEN_PERPLEXITY = replace(
    WORD_PERPLEXITY,
    name="token_perplexity",
    counts_tokens=True,
    counts_text=False,
    title="token perplexity",
    explained="Token perplexity (lower is better) needs one tokenizer and window length.",
)
BYTE_PERPLEXITY = replace(  # for lm-eval's tasks, which report it
    WORD_PERPLEXITY,
    name="byte_perplexity",
    title="byte perplexity",
    explained="Byte perplexity is 2 to the power of the bits per byte.",
    decimals=4,
)
TEXT_MEASURES = (WORD_PERPLEXITY, TOKEN_PERPLEXITY, TEXT_BITS_PER_BYTE)


class Totals(NamedTuple):
    """One value of each for every window, or for every document."""

    nats: Floats
    tokens: Floats
    bytes: Floats
    words: Floats


def _word_count(document: str) -> int:
    """Count as lm-eval does, to which whitespace at either end adds a word."""
    return 1 + sum(1 for _ in re.finditer(r"\s+", document))


def _selection(cell: Cell) -> tuple[int | None, ...]:
    benchmark = cell.benchmark
    return benchmark.limit, benchmark.sample, benchmark.seed if benchmark.sample else None


@dataclass(frozen=True, kw_only=True, eq=False)
class TextCell(Cell):
    measures: tuple[Measure, ...] = TEXT_MEASURES
    stored_windows: pa.Table  # also those of documents that `cut_to` has left out
    is_scored_whole: bool  # fixed windows leave some of a document's tokens out

    def values_of(self, measure: Measure) -> ItemValues:
        units = self.by_window if self._units_are_windows else self.by_document
        if measure in DISTANCES:
            totals = self._distance_by_window(measure)
            totals = totals if self._units_are_windows else self._summed(totals)
            return ItemValues(totals / units.tokens, units.tokens)
        counts = {
            TEXT_BITS_PER_BYTE: units.bytes,
            BYTE_PERPLEXITY: units.bytes,
            WORD_PERPLEXITY: units.words,
            TOKEN_PERPLEXITY: units.tokens,
        }[measure]
        nats_in_a_unit = math.log(2) if measure is TEXT_BITS_PER_BYTE else 1.0
        return ItemValues(units.nats / nats_in_a_unit / counts, counts)

    @property
    def main_measure(self) -> Measure:
        return TEXT_BITS_PER_BYTE if TEXT_BITS_PER_BYTE in self.measures else TOKEN_PERPLEXITY

    @property
    def quoted_measure(self) -> Measure:
        """People quote a perplexity: per word where they follow lm-eval, and else per token."""
        follows_lm_eval = self.is_scored_whole and not self.benchmark.is_users_own
        has_words = WORD_PERPLEXITY in self.measures
        return WORD_PERPLEXITY if follows_lm_eval and has_words else TOKEN_PERPLEXITY

    @property
    def shown_measures(self) -> list[Measure]:
        shown = dict.fromkeys([self.main_measure, self.quoted_measure, *DISTANCES])
        return [measure for measure in shown if measure in self.measures]

    @property
    def item_noun(self) -> str:
        return "document" if self.is_scored_whole else "window"

    @property
    def size(self) -> int:
        return len(self) if self.is_scored_whole else len(self.windows)

    def in_line_with(self, cells: Sequence[Cell]) -> Self:
        """Runs that cut a text alike may still have scored different samples of its windows."""
        if self.is_scored_whole:
            return self
        shared = self._window_keys
        for cell in cells:
            if isinstance(cell, TextCell) and self._shares_most_windows_with(cell):
                shared = shared & cell._window_keys
        if len(shared) in (0, self.size):
            return self
        is_shared = pc.field("position").isin([position for position, _ in shared])
        earlier = tuple(cell.in_line_with(cells) for cell in self.earlier)
        return replace(self, stored_windows=self.stored_windows.filter(is_shared), earlier=earlier)

    def why_not_paired(self, other: Cell, measure: Measure) -> str | None:
        if lack := super().why_not_paired(other, measure):
            return lack
        needs_like_windows = measure.counts_tokens or self._units_are_windows
        if not needs_like_windows or self._is_cut_like(other):
            has_other_base = measure in DISTANCES and not self._has_the_sketch_of(other)
            return "the runs were measured from different bases" if has_other_base else None

        if self.window != other.window:
            difference = "windows differ in length"
        elif not self.is_scored_whole and _selection(self) != _selection(other):
            difference = "samples of windows differ"
        else:
            difference = "tokenizers differ"
        if measure.counts_tokens:
            return f"the runs' {difference}"
        return (
            f"a text of fewer than {FEWEST_DOCUMENTS} documents is tested window by window, and "
            f"the runs' {difference}"
        )

    def item_records(self) -> list[Record]:
        """Give each document's score, with the counts that it is divided by."""
        totals = self.by_document
        records: list[Record] = []
        for row, item in enumerate(self.items.select(["item", "id", "group"]).to_pylist()):
            record = item | {"logprob": -float(totals.nats[row])}
            for name in ("tokens", "bytes", "words"):
                record[name] = round(getattr(totals, name)[row])
            records.append(record | {"window": self.window})
        return records

    def changed_item_records(self, other: Cell) -> list[Record]:
        """A text has no predictions, so each of its documents comes with both scores."""
        pairs = zip(self.item_records(), other.item_records(), strict=True)
        return [{**after, "base_logprob": before["logprob"]} for before, after in pairs]

    # The distance from a base

    def is_base_of(self, other: Cell) -> bool:
        """Whether the other's distances are from this cell's model."""
        is_a_base = self.benchmark.kl and self.benchmark.kl_base is None and not self.earlier
        return is_a_base and KL_DIVERGENCE in other.measures and self._has_the_sketch_of(other)

    def at_no_distance(self) -> Self:
        """Give a base the distances that it has from itself, so that they can be tested."""
        windows = self.stored_windows
        windows = windows.append_column("same_top", windows["tokens"])
        windows = windows.append_column("divergences", pa.repeat([0.0], len(windows)))
        return replace(self, stored_windows=windows, measures=(*self.measures, *DISTANCES))

    def _has_the_sketch_of(self, other: Cell) -> bool:
        assert isinstance(other, TextCell)
        return bool(self.windows["sketch_hash"].equals(other.windows["sketch_hash"]))

    @property
    def token_divergences(self) -> Floats:
        return np.asarray(pc.list_flatten(self.windows["divergences"]), np.float64)

    def _distance_by_window(self, measure: Measure) -> Floats:
        """Give each window's total, over its tokens."""
        if measure is TOP_TOKEN_AGREEMENT:
            return np.asarray(100.0 * self.windows["same_top"].to_numpy())
        window_of_token = pc.list_parent_indices(self.windows["divergences"].combine_chunks())
        return np.asarray(np.bincount(window_of_token, self.token_divergences), np.float64)

    # Windows and documents

    @cached_property
    def _window_keys(self) -> set[tuple[int, str]]:
        """A short window may come twice in a text, so its position is part of its key."""
        positions, hashes = (self.windows[name].to_pylist() for name in ("position", "tokens_hash"))
        return set(zip(positions, hashes, strict=True))

    def _shares_most_windows_with(self, other: "TextCell") -> bool:
        shared_count = len(self._window_keys & other._window_keys)
        return 2 * shared_count >= min(self.size, other.size)

    @property
    def _units_are_windows(self) -> bool:
        return len(self) < FEWEST_DOCUMENTS

    def _is_cut_like(self, other: Cell) -> bool:
        """Whether both have the same tokens in the same windows, as from one tokenizer."""
        if not isinstance(other, TextCell) or self.window != other.window:
            return False
        return bool(self.windows["tokens_hash"].equals(other.windows["tokens_hash"]))

    @cached_property
    def windows(self) -> pa.Table:
        """Give these documents' windows in order, each with the `row` of its document."""
        rows = pc.index_in(self.stored_windows["item"], self.items["item"].combine_chunks())
        windows = self.stored_windows.append_column("row", rows).filter(pc.is_valid(rows))
        return windows.sort_by("row")  # the sort is stable

    def _summed(self, window_values: Floats) -> Floats:
        return np.asarray(np.bincount(self.windows["row"].to_numpy(), window_values), np.float64)

    @cached_property
    def by_window(self) -> Totals:
        logprobs, tokens, sizes, words = (
            self.windows[name].to_numpy().astype(np.float64)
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
        return np.asarray(window_counts * factors[self.windows["row"].to_numpy()])

    @cached_property
    def by_document(self) -> Totals:
        return Totals(*map(self._summed, self.by_window))


# Rolling windows are what lm-eval sends, so they have that format's name, and pair with it.
_FORMAT_NAMES = {ROLLING: HARNESS, FIXED: "joined", CHUNKS: "chunks"}


def _joined(windows: pa.Table, more: pa.Table) -> pa.Table:
    """Add the columns of another table that has a row for each window."""
    for name in more.column_names:
        if name not in windows.column_names:
            windows = windows.append_column(name, more[name])
    return windows


class _TextWording(AsWritten):
    def __init__(self, entry: CatalogEntry | None) -> None:
        self._entry = entry
        self.tokenize = entry.windows if entry else ROLLING

    def prepare(self, item: Item) -> tuple[str, list[str]]:
        return "", [self._entry.cleaned(item.question) if self._entry else item.question]


class Text(Kind):
    item_kinds = (TEXT,)
    side_tables = (WINDOWS, SKETCHES, DEPARTURES)

    def ask(self, asked: Asked) -> Asking:
        check_what_was_asked(asked, takes_examples=False)
        wording = _TextWording(CATALOG.get(asked.benchmark.kind))
        format_name = _FORMAT_NAMES[wording.tokenize]
        pairing = Pairing(asked.benchmark, format_name, wording, [], keeps_its_tokenisation=True)
        return Asking([pairing], self.rules)

    def cell(self, scores: StoredScores, facts: CellFacts) -> Cell:
        windows = scores.rows_in(WINDOWS.among(scores.side_tables))
        measures: tuple[Measure, ...] = TEXT_MEASURES
        if facts["benchmark"].source == LM_EVAL:
            measures += (BYTE_PERPLEXITY,)
        if windows["tokens"].null_count:  # a log of lm-eval's does not count them
            measures = tuple(measure for measure in measures if not measure.counts_tokens)
        if facts["benchmark"].kl_base is not None:
            windows = _joined(windows, scores.rows_in(DEPARTURES.among(scores.side_tables)))
            measures += DISTANCES
        elif facts["benchmark"].kl:
            hashes = SKETCHES.among(scores.side_tables).select(["benchmark", "sketch_hash"])
            windows = _joined(windows, scores.rows_in(hashes))
        return TextCell(
            **facts,
            measures=measures,
            window=windows["length"][0].as_py(),
            stored_windows=windows,
            is_scored_whole=scores.template.tokenize == ROLLING,
        )
