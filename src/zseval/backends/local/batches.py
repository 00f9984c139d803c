"""Put rows together in padded batches. No tensors are made here."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import numpy as np

from zseval.backends.local.rows import Integers, Row
from zseval.scoring.prefixes import TokenSequence

SHORTEST_INPUT = 2  # some modules, such as nanochat's, refuse a single position


def rounded_up(count: int, step: int) -> int:
    return math.ceil(count / step) * step


def padded(lines: Sequence[Sequence[int] | Integers], min_width: int = 0) -> Integers:
    """Put lists of numbers in a grid, with zeros after the shorter ones."""
    width = max(min_width, *map(len, lines))
    grid = np.zeros((len(lines), width), dtype=np.int64)
    for grid_line, numbers in zip(grid, lines, strict=True):
        grid_line[: len(numbers)] = numbers
    return grid


class Predictions:
    """Where each target's score is to be read.

    Take the context "a b" with the options "c" and "d e", which make the one row "a b d":

        targets       c d e
        needed        1 2      the slots that need logits
        target_rows   0 0 1    which of those slots' logits each target is read from
    """

    def __init__(self, sequences: list[TokenSequence], predictors: Integers) -> None:
        self.sequences = sequences
        all_targets = chain.from_iterable(sequence.targets for sequence in sequences)
        self.targets = np.fromiter(all_targets, np.int64)
        self.needed, self.target_rows = np.unique(predictors, return_inverse=True)


class Batch(Predictions):
    """Rows padded on the right to one width. Its slots are counted through the flattened grid."""

    def __init__(self, rows: list[Row], min_width: int = 0) -> None:
        self.rows = rows
        self.tokens = padded([row.tokens[row.past :] for row in rows], min_width)
        self.lengths = np.array([len(row) for row in rows])
        sequences = [sequence for row in rows for sequence in row.sequences]
        super().__init__(sequences, self._predictors())

    @property
    def width(self) -> int:
        return int(self.tokens.shape[1])

    def _predictors(self) -> Integers:
        """Give each target's predictor, as an index into the flattened grid."""
        by_row = []
        for line, row in enumerate(self.rows):
            columns = np.array(row.predictors) - row.past
            by_row.append(line * self.width + columns)
        return np.concatenate(by_row)

    def depths(self) -> Integers:
        return padded([row.depths[row.past :] for row in self.rows])

    def ends(self) -> Integers:
        return padded([row.ends() for row in self.rows])

    def sources(self) -> tuple[Integers, Integers]:
        """Give the encoder's padded inputs, and their lengths."""
        sources = [row.source for row in self.rows]
        return padded(sources), np.array([len(source) for source in sources])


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
            size.add(row)  # the row that did not fit opens the next batch
        batch_rows.append(row)
    if batch_rows:
        yield Batch(batch_rows)
