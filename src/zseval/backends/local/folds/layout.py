"""Batches of whole rows that share their prefixes. Nothing here touches a tensor."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from zseval.backends.local.batches import SHORTEST_INPUT, Batch, BatchSize
from zseval.backends.local.rows import Integers, Row, separate_rows
from zseval.scoring.prefixes import TokenSequence, common_prefix


class FoldedBatch(Batch):
    """Rows with no branches, and which of their slots have the same prefix.

    For the rows "a b c" and "a b d", `distinct` is [0, 1, 2, 5], as indices into the flattened
    grid, and `places` is [[0, 1, 2], [0, 1, 3]]: where each slot's result is among the distinct.
    """

    def __init__(self, rows: Iterable[Row]) -> None:
        sorted_rows = sorted(rows, key=lambda row: row.tokens)
        width = max(SHORTEST_INPUT, *map(len, sorted_rows))
        # Padding borrows the first slot's results. No real slot reads them, as it comes last.
        self.places = np.zeros((len(sorted_rows), width), dtype=np.int64)
        distinct: list[int] = []
        for line, row in enumerate(sorted_rows):
            shared = 0
            if line > 0:
                shared = common_prefix(sorted_rows[line - 1].tokens, row.tokens)
                self.places[line, :shared] = self.places[line - 1, :shared]
            self.places[line, shared : len(row)] = len(distinct) + np.arange(len(row) - shared)
            distinct += range(line * width + shared, line * width + len(row))
        self.distinct = np.array(distinct)
        # How many tokens all of several rows start with, such as their examples.
        first, last = sorted_rows[0].tokens, sorted_rows[-1].tokens
        self.shared_start: int = common_prefix(first, last) if len(sorted_rows) > 1 else 0
        super().__init__(sorted_rows, width)

    def _predictors(self) -> Integers:
        """Give the first slot with each predictor's prefix, so that the head computes it once."""
        places: Integers = self.places.ravel()[super()._predictors()]
        return self.distinct[places]


def _families(sequences: Sequence[TokenSequence]) -> list[list[Row]]:
    """Group neighbouring rows that share half of their context or more, as an item's options do."""
    families: list[list[Row]] = []
    previous_tokens: list[int] = []
    for row in separate_rows(sequences, max_slots=None):
        context_length = min(row.predictors) + 1
        if common_prefix(previous_tokens, row.tokens) >= context_length / 2:
            families[-1].append(row)
        else:
            families.append([row])
        previous_tokens = row.tokens
    return families


class _OpenBatch:
    """The rows of a batch that is being filled, and its limits."""

    def __init__(self, max_distinct: int, max_slots: float, max_targets: float) -> None:
        self._max_distinct = max_distinct
        self._max_slots = max_slots
        self._max_targets = max_targets
        self.rows: list[Row] = []
        self._size = BatchSize()
        self._distinct = 0

    def add(self, row: Row) -> None:
        previous_tokens = self.rows[-1].tokens if self.rows else []
        self._distinct += len(row) - common_prefix(previous_tokens, row.tokens)
        self._size.add(row)
        self.rows.append(row)

    @property
    def is_too_large(self) -> bool:
        return (
            self._distinct > self._max_distinct
            or self._size.slots > self._max_slots
            or self._size.targets > self._max_targets
        )

    def take(self, row_count: int) -> FoldedBatch:
        """Make a batch of the first rows, and go on with the others."""
        taken, left = self.rows[:row_count], self.rows[row_count:]
        self.rows = []
        self._size = BatchSize()
        self._distinct = 0
        for row in left:
            self.add(row)
        return FoldedBatch(taken)


def folded_batches(
    sequences: Sequence[TokenSequence], max_distinct: int, max_slots: float, max_targets: float
) -> Iterator[FoldedBatch]:
    """Fill batches with whole families where they fit. A batch has at least one row."""
    # With the longest first, neighbours need little padding, and a lack of memory shows at once.
    families = sorted(_families(sequences), key=lambda rows: max(map(len, rows)), reverse=True)
    batch = _OpenBatch(max_distinct, max_slots, max_targets)
    for family in families:
        rows_before_family = len(batch.rows)
        for row in family:
            batch.add(row)
            if batch.is_too_large and rows_before_family > 0:
                yield batch.take(rows_before_family)
                rows_before_family = 0
            if batch.is_too_large and len(batch.rows) > 1:
                yield batch.take(len(batch.rows) - 1)
    if batch.rows:
        yield batch.take(len(batch.rows))
