"""Lay token sequences out in rows and batches. Nothing here touches a tensor."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from zseval.scoring.sharing import Reading, common_prefix
from zseval.types import Score, Tokens

Integers = NDArray[np.int64]


class Row:
    """A prefix tree in pre-order, one slot per token."""

    def __init__(self, source: Tokens) -> None:
        self.source = source
        self.entries: list[Reading] = []
        self.tokens: list[int] = []
        self.depths: list[int] = []
        self.predictors: list[int] = []  # the slot that predicts each target of each entry
        self._path: list[int] = []  # the slots from the root to the last entry's leaf
        self._closed: list[int] = []
        self._closed_at: list[int] = []

    def __len__(self) -> int:
        return len(self.tokens)

    def add(self, entry: Reading, shared: int) -> None:
        """Add an entry whose first `shared` inputs are those of the last one."""
        size, length = len(self), len(entry.inputs)
        finished = self._path[shared:]
        self._closed += finished
        self._closed_at += [size] * len(finished)
        self._path[shared:] = range(size, size + length - shared)
        self.tokens += entry.inputs[shared:]
        self.depths += range(shared, length)
        self.predictors += self._path[-len(entry.targets) :]
        self.entries.append(entry)

    def ends(self) -> Integers:
        """Where each slot's subtree ends: slot j is visible to i when j <= i < end[j]."""
        ends = np.full(len(self), len(self))
        ends[self._closed] = self._closed_at
        return ends


def pack_rows(entries: Iterable[Reading], slots: int | None) -> Iterator[Row]:
    """Pack sorted entries into trees of about `slots` slots, or, given None, into single paths."""
    row = None
    for entry in entries:
        if row is not None:
            shared = common_prefix(row.entries[-1].inputs, entry.inputs)
            if slots is None:
                fits = shared == len(entry.inputs)
            else:
                # A new row would compute the shared part again, so a long one earns more room.
                room = slots + 2 * shared + len(entry.source)
                fits = len(row) + len(entry.inputs) - shared <= room
            if fits and entry.source == row.source:
                row.add(entry, shared)
                continue
            yield row
        row = Row(entry.source)
        row.add(entry, 0)
    if row is not None:
        yield row


def longest_first(rows: Iterable[Row]) -> list[Row]:
    """Neighbours then need little padding, and a lack of memory shows at the start."""
    return sorted(rows, key=lambda row: (len(row.source), len(row)), reverse=True)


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
        self.tokens = padded([row.tokens for row in rows])
        self.lengths = np.array([len(row) for row in rows])
        self.targets = np.fromiter(chain.from_iterable(e.targets for e in self.entries), np.int64)
        width = self.tokens.shape[1]
        predictors = [np.array(row.predictors) + line * width for line, row in enumerate(rows)]
        # `needed` indexes the flattened grid; `readers` gives each target's place in `needed`.
        self.needed, self.readers = np.unique(np.concatenate(predictors), return_inverse=True)

    def depths(self) -> Integers:
        return padded([row.depths for row in self.rows])

    def ends(self) -> Integers:
        """Padding sees itself alone, which keeps its softmax finite."""
        ends = padded([row.ends() for row in self.rows])
        return np.maximum(ends, np.arange(1, ends.shape[1] + 1))

    def sources(self) -> tuple[Integers, Integers]:
        """The encoder's padded inputs and their lengths."""
        sources = [row.source for row in self.rows]
        return padded(sources), np.array([len(source) for source in sources])

    def scores(self, logprobs: NDArray[np.float32], greedy: NDArray[np.bool_]) -> list[Score]:
        """Sum the targets' log-probabilities by request."""
        counts = [len(entry.targets) for entry in self.entries]
        starts = np.cumsum([0, *counts[:-1]])
        sums = np.add.reduceat(logprobs.astype(np.float64), starts).tolist()
        flags = np.logical_and.reduceat(greedy, starts).tolist()
        return list(map(Score, (entry.request for entry in self.entries), sums, counts, flags))


def pack_batches(
    rows: Iterable[Row], budget: int, max_targets: int | None = None
) -> Iterator[Batch]:
    """Fill batches up to `budget` slots, padding included. A batch has at least one row."""
    batch: list[Row] = []
    source_width = width = targets = 0
    for row in rows:
        slots = (max(source_width, len(row.source)) + max(width, len(row))) * (len(batch) + 1)
        too_many_targets = max_targets is not None and targets + len(row.predictors) > max_targets
        if batch and (slots > budget or too_many_targets):
            yield Batch(batch)
            batch, source_width, width, targets = [], 0, 0, 0
        batch.append(row)
        source_width, width = max(source_width, len(row.source)), max(width, len(row))
        targets += len(row.predictors)
    if batch:
        yield Batch(batch)
