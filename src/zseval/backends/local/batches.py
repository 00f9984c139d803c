"""Lay token sequences out in rows and batches. Nothing here touches a tensor.

A slot is one token's place in a row. A slot that predicts a target is a predictor.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from zseval.scoring.prefixes import Reading, common_prefix
from zseval.types import Score

Integers = NDArray[np.int64]


class Row:
    """A prefix tree in pre-order, one slot per token.

    The inputs "a b c" and "a b d e" give the tokens a b c d e, at the depths 0 1 2 2 3.
    The first `past` slots were computed in an earlier row, and are here only to be attended to.
    """

    def __init__(self, first: Reading, past: int = 0) -> None:
        self.source = first.source
        self.past = past
        self.readings: list[Reading] = []
        self.tokens: list[int] = []
        self.depths: list[int] = []
        self.predictors: list[int] = []  # the slot that predicts each target of each reading
        self.open_path: list[int] = []  # the slots from the root to the last reading's leaf
        # The slots whose subtrees are complete, and where each of those subtrees ends.
        self._closed_slots: list[int] = []
        self._closed_ends: list[int] = []
        self.add(first, shared=0)

    def __len__(self) -> int:
        """Count the slots to compute."""
        return len(self.tokens) - self.past

    def shared_with(self, reading: Reading) -> int:
        """Count the leading inputs that a reading shares with the row's last one."""
        return common_prefix(self.readings[-1].inputs, reading.inputs)

    def can_predict(self, reading: Reading, shared: int) -> bool:
        """Say whether this row would compute all of a reading's predictors. The past has none."""
        if reading.first_predictor >= shared:
            return True
        return self.open_path[reading.first_predictor] >= self.past

    def add(self, reading: Reading, shared: int) -> None:
        """Add a reading whose first `shared` inputs are those of the last one."""
        first_new_slot = len(self.tokens)
        new_tokens = reading.inputs[shared:]
        closed = self.open_path[shared:]
        self._closed_slots += closed
        self._closed_ends += [first_new_slot] * len(closed)
        self.open_path[shared:] = range(first_new_slot, first_new_slot + len(new_tokens))
        self.tokens += new_tokens
        self.depths += range(shared, len(reading.inputs))
        self.predictors += self.open_path[reading.first_predictor :]
        self.readings.append(reading)

    def ends(self) -> Integers:
        """Give where each slot's subtree ends. Slot j is visible to i when j <= i < ends[j]."""
        ends = np.full(len(self.tokens), len(self.tokens))
        ends[self._closed_slots] = self._closed_ends
        return ends

    def parents(self) -> list[int]:
        """Give each slot's parent. For a root, that is the index after the last slot."""
        last_slot_at_depth = {-1: len(self.tokens)}
        parents = []
        for slot, depth in enumerate(self.depths):
            parents.append(last_slot_at_depth[depth - 1])
            last_slot_at_depth[depth] = slot
        return parents


def tree_rows(
    readings: Iterable[Reading], max_slots: int, max_targets: float = math.inf
) -> Iterator[Row]:
    """Cut one tree of the sorted readings into rows, each of which goes on from the last."""
    row = None
    for reading in readings:
        if row is None:
            row = Row(reading)
            continue
        shared = row.shared_with(reading)
        new_slots = len(reading.inputs) - shared
        has_room = len(row) + new_slots <= max_slots and len(row.predictors) < max_targets
        if (has_room or new_slots == 0) and row.can_predict(reading, shared):
            row.add(reading, shared)
        else:
            yield row
            row = Row(reading, past=min(shared, reading.first_predictor))
    if row is not None:
        yield row


def separate_rows(readings: Iterable[Reading], max_slots: int | None) -> Iterator[Row]:
    """Pack sorted readings into trees that stand alone, each of about `max_slots` slots.

    Given None, no row has a branch: a reading joins a row only if it continues that row.
    """
    row = None
    for reading in readings:
        if row is None:
            row = Row(reading)
            continue
        shared = row.shared_with(reading)
        if max_slots is None:
            fits = shared == len(row)
        else:
            new_slots = len(reading.inputs) - shared
            # A new row would encode the source again, so a long source earns more room.
            fits = len(row) + new_slots <= max_slots + len(reading.source)
        if fits and reading.source == row.source:
            row.add(reading, shared)
        else:
            yield row
            row = Row(reading)
    if row is not None:
        yield row


def longest_first(rows: Iterable[Row]) -> list[Row]:
    """Sort rows so that neighbours need little padding, and a lack of memory shows at the start."""
    return sorted(rows, key=lambda row: (len(row.source), len(row)), reverse=True)


def rounded_up(count: int, step: int) -> int:
    return math.ceil(count / step) * step


def padded(sequences: Sequence[Sequence[int] | Integers], min_width: int = 0) -> Integers:
    """Put sequences in a grid, with zeros after the shorter ones."""
    width = max(min_width, *map(len, sequences))
    grid = np.zeros((len(sequences), width), dtype=np.int64)
    for line, sequence in zip(grid, sequences, strict=True):
        line[: len(sequence)] = sequence
    return grid


class Batch:
    """Rows padded on the right to one width, and the predictions to read from them."""

    def __init__(self, rows: list[Row], min_width: int = 0) -> None:
        self.rows = rows
        self.readings = [reading for row in rows for reading in row.readings]
        self.tokens = padded([row.tokens[row.past :] for row in rows], min_width)
        self.lengths = np.array([len(row) for row in rows])
        all_targets = chain.from_iterable(reading.targets for reading in self.readings)
        self.targets = np.fromiter(all_targets, np.int64)
        # `needed` lists the distinct predictors, and so the rows of logits to compute.
        # `target_rows` says which of those rows each target is read from.
        self.needed, self.target_rows = np.unique(self._predictors(), return_inverse=True)

    def _predictors(self) -> Integers:
        """Give each target's predictor, as an index into the flattened grid."""
        width = self.tokens.shape[1]
        by_row = []
        for line, row in enumerate(self.rows):
            by_row.append(line * width + np.array(row.predictors) - row.past)
        return np.concatenate(by_row)

    def depths(self) -> Integers:
        return padded([row.depths[row.past :] for row in self.rows])

    def ends(self) -> Integers:
        return padded([row.ends() for row in self.rows])

    def sources(self) -> tuple[Integers, Integers]:
        """Give the encoder's padded inputs, and their lengths."""
        sources = [row.source for row in self.rows]
        return padded(sources), np.array([len(source) for source in sources])


def scores_by_request(
    readings: Sequence[Reading], logprobs: NDArray[np.float32], is_greedy: NDArray[np.bool_]
) -> list[Score]:
    """Sum the targets' log-probabilities for each reading."""
    counts = [len(reading.targets) for reading in readings]
    starts = np.cumsum([0, *counts[:-1]])
    sums = np.add.reduceat(logprobs.astype(np.float64), starts).tolist()
    all_greedy = np.logical_and.reduceat(is_greedy, starts).tolist()
    indices = [reading.request_index for reading in readings]
    return list(map(Score, indices, sums, counts, all_greedy))


class BatchSize:
    """The size of a batch that is being filled."""

    def __init__(self) -> None:
        self.rows = 0
        self.targets = 0
        self.real_slots = 0
        self._source_width = 0
        self._width = 0

    def add(self, row: Row) -> None:
        self.rows += 1
        self.targets += len(row.predictors)
        self.real_slots += len(row.source) + len(row)
        self._source_width = max(self._source_width, len(row.source))
        self._width = max(self._width, len(row))

    @property
    def slots(self) -> int:
        """The slots of the encoder and the decoder, padding included."""
        return self.rows * (self._source_width + self._width)


def pack_batches(
    rows: Iterable[Row],
    budget: int,
    max_targets: float = math.inf,
    max_rows: float = math.inf,
    max_padding: float = math.inf,
) -> Iterator[Batch]:
    """Fill batches up to `budget` slots, padding included. A batch has at least one row."""
    batch_rows: list[Row] = []
    size = BatchSize()
    for row in rows:
        size.add(row)
        is_too_large = (
            size.slots > budget
            or size.targets > max_targets
            or size.rows > max_rows
            or size.slots - size.real_slots > max_padding
        )
        if is_too_large and batch_rows:
            yield Batch(batch_rows)
            batch_rows = []
            size = BatchSize()
            size.add(row)
        batch_rows.append(row)
    if batch_rows:
        yield Batch(batch_rows)
