"""Lay token sequences out in rows and batches. Nothing here touches a tensor."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from zseval.scoring.sharing import Reading, common_prefix
from zseval.types import Score

Integers = NDArray[np.int64]


class Row:
    """A prefix tree in pre-order, one slot per token.

    Its first `past` slots were computed in an earlier row, and are here only to be attended to.
    """

    def __init__(self, first: Reading, past: int = 0) -> None:
        self.source = first.source
        self.past = past
        self.entries: list[Reading] = []
        self.tokens: list[int] = []
        self.depths: list[int] = []
        self.predictors: list[int] = []  # the slot that predicts each target of each entry
        self.path: list[int] = []  # the slots from the root to the last entry's leaf
        self._closed: list[int] = []
        self._closed_at: list[int] = []
        self.add(first, 0)

    def __len__(self) -> int:
        """The slots to compute."""
        return len(self.tokens) - self.past

    def can_predict(self, entry: Reading, shared: int) -> bool:
        """A slot of the past predicts nothing here."""
        return entry.first_predictor >= shared or self.path[entry.first_predictor] >= self.past

    def add(self, entry: Reading, shared: int) -> None:
        """Add an entry whose first `shared` inputs are those of the last one."""
        size, length = len(self.tokens), len(entry.inputs)
        finished = self.path[shared:]
        self._closed += finished
        self._closed_at += [size] * len(finished)
        self.path[shared:] = range(size, size + length - shared)
        self.tokens += entry.inputs[shared:]
        self.depths += range(shared, length)
        self.predictors += self.path[entry.first_predictor :]
        self.entries.append(entry)

    def ends(self) -> Integers:
        """Where each slot's subtree ends: slot j is visible to i when j <= i < end[j]."""
        ends = np.full(len(self.tokens), len(self.tokens))
        ends[self._closed] = self._closed_at
        return ends

    def parents(self) -> list[int]:
        """A root's is one past the last slot."""
        last_at_depth, parents = {-1: len(self.tokens)}, []
        for slot, depth in enumerate(self.depths):
            parents.append(last_at_depth[depth - 1])
            last_at_depth[depth] = slot
        return parents


def tree_rows(entries: Iterable[Reading], slots: int, targets: float = math.inf) -> Iterator[Row]:
    """Cut one tree of the sorted entries into rows, each of which goes on from the last."""
    row = None
    for entry in entries:
        shared = common_prefix(row.entries[-1].inputs, entry.inputs) if row else 0
        if row:
            fits = len(row) + len(entry.inputs) - shared <= slots and len(row.predictors) < targets
            if (fits or shared == len(entry.inputs)) and row.can_predict(entry, shared):
                row.add(entry, shared)
                continue
            yield row
        row = Row(entry, past=min(shared, entry.first_predictor))
    if row:
        yield row


def separate_rows(entries: Iterable[Reading], slots: int | None) -> Iterator[Row]:
    """Pack sorted entries into trees of about `slots` slots, or, given None, into single paths."""
    row = None
    for entry in entries:
        if row:
            last = row.entries[-1].inputs
            shared = common_prefix(last, entry.inputs)
            if slots is None:
                fits = shared == len(last)
            else:
                # A new row would encode the source again, so a long one earns more room.
                fits = len(row) + len(entry.inputs) - shared <= slots + len(entry.source)
            if fits and entry.source == row.source:
                row.add(entry, shared)
                continue
            yield row
        row = Row(entry)
    if row:
        yield row


def longest_first(rows: Iterable[Row]) -> list[Row]:
    """Neighbours then need little padding, and a lack of memory shows at the start."""
    return sorted(rows, key=lambda row: (len(row.source), len(row)), reverse=True)


def rounded_up(count: int, step: int) -> int:
    return -(-count // step) * step


def padded(rows: Sequence[Sequence[int] | Integers]) -> Integers:
    grid = np.zeros((len(rows), max(map(len, rows))), dtype=np.int64)
    for line, row in zip(grid, rows, strict=True):
        line[: len(row)] = row
    return grid


class Batch:
    """Rows padded on the right to one width, and the predictions to read from them."""

    def __init__(self, rows: list[Row]) -> None:
        self.rows = rows
        self.entries = [entry for row in rows for entry in row.entries]
        self.tokens = padded([row.tokens[row.past :] for row in rows])
        self.lengths = np.array([len(row) for row in rows])
        self.targets = np.fromiter(chain.from_iterable(e.targets for e in self.entries), np.int64)
        width = self.tokens.shape[1]
        predictors = [
            np.array(row.predictors) - row.past + line * width for line, row in enumerate(rows)
        ]
        # `needed` indexes the flattened grid; `readers` gives each target's place in `needed`.
        self.needed, self.readers = np.unique(np.concatenate(predictors), return_inverse=True)

    def depths(self) -> Integers:
        return padded([row.depths[row.past :] for row in self.rows])

    def ends(self) -> Integers:
        return padded([row.ends() for row in self.rows])

    def sources(self) -> tuple[Integers, Integers]:
        """The encoder's padded inputs and their lengths."""
        sources = [row.source for row in self.rows]
        return padded(sources), np.array([len(source) for source in sources])


def summed(
    entries: Sequence[Reading], logprobs: NDArray[np.float32], greedy: NDArray[np.bool_]
) -> list[Score]:
    """Sum the targets' log-probabilities by request."""
    counts = [len(entry.targets) for entry in entries]
    starts = np.cumsum([0, *counts[:-1]])
    sums = np.add.reduceat(logprobs.astype(np.float64), starts).tolist()
    flags = np.logical_and.reduceat(greedy, starts).tolist()
    return list(map(Score, (entry.request for entry in entries), sums, counts, flags))


def pack_batches(
    rows: Iterable[Row],
    budget: int,
    max_targets: float = math.inf,
    max_rows: float = math.inf,
    max_padding: float = math.inf,
) -> Iterator[Batch]:
    """Fill batches up to `budget` slots, padding included. A batch has at least one row."""
    batch: list[Row] = []
    source_width = width = targets = real = 0
    for row in rows:
        slots = (max(source_width, len(row.source)) + max(width, len(row))) * (len(batch) + 1)
        real += len(row.source) + len(row)
        is_full = (
            slots > budget or targets + len(row.predictors) > max_targets or len(batch) >= max_rows
        )
        if batch and (is_full or slots - real > max_padding):
            yield Batch(batch)
            batch, source_width, width, targets = [], 0, 0, 0
            real = len(row.source) + len(row)
        batch.append(row)
        source_width, width = max(source_width, len(row.source)), max(width, len(row))
        targets += len(row.predictors)
    if batch:
        yield Batch(batch)
