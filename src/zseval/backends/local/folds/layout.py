"""Batches of whole rows that share their prefixes. Nothing here touches a tensor."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from zseval.backends.local.batches import SHORTEST_INPUT, Predictions
from zseval.backends.local.rows import Integers, tree_rows
from zseval.scoring.prefixes import TokenSequence, common_prefix
from zseval.types import Tokens


class FoldedBatch(Predictions):
    """One prefix tree. The model sees it as a grid, with a whole row for each of its branches."""

    def __init__(self, sequences: Iterable[TokenSequence]) -> None:
        (row,) = tree_rows(sorted(sequences), max_slots=sys.maxsize)
        super().__init__(row.sequences, np.array(row.predictors))
        self.tokens = np.array(row.tokens)
        self.tree = row.tree()

    def grid(self) -> tuple[Integers, Integers]:
        """Give the tree's slot for each place of the grid, and the first row that has each slot.

        For the rows "a b c" and "a b d", those are [[0, 1, 2], [0, 1, 3]] and [0, 0, 0, 1].
        """
        chains = self.tree.chains()
        width = max(SHORTEST_INPUT, self.tree.depths.max() + 1)
        # Padding borrows the first slot. No real slot reads it, as it comes last.
        slots = np.zeros((len(chains), width), dtype=np.int64)
        for row, chain in enumerate(chains):
            shared = self.tree.depths[chain.start]
            slots[row, :shared] = slots[row - 1, :shared]
            slots[row, shared : shared + len(chain)] = np.arange(chain.start, chain.stop)
        first_rows = np.repeat(np.arange(len(chains)), [len(chain) for chain in chains])
        return slots, first_rows


@dataclass(slots=True)
class _Line:
    """A row of a grid: sequences of which each goes on from the one before."""

    sequences: list[TokenSequence]

    @property
    def tokens(self) -> Tokens:
        return self.sequences[-1].inputs


def _families(sequences: Sequence[TokenSequence]) -> list[list[_Line]]:
    """Group neighbouring rows that share half of their context or more, as an item's options do."""
    families: list[list[_Line]] = []
    previous_tokens: Tokens = ()
    for sequence in sorted(sequences):
        shared = common_prefix(previous_tokens, sequence.inputs)
        if families and shared == len(previous_tokens):
            families[-1][-1].sequences.append(sequence)
        elif shared >= (sequence.first_predictor + 1) / 2:
            families[-1].append(_Line([sequence]))
        else:
            families.append([_Line([sequence])])
        previous_tokens = sequence.inputs
    return families


class _OpenBatch:
    """The rows of a batch that is being filled, and its limits."""

    def __init__(self, max_distinct: int, max_slots: float, max_targets: float) -> None:
        self._max_distinct = max_distinct
        self._max_slots = max_slots
        self._max_targets = max_targets
        self._empty()

    def _empty(self) -> None:
        self.lines: list[_Line] = []
        self._distinct = 0
        self._width = 0
        self._targets = 0

    def add(self, line: _Line) -> None:
        previous_tokens = self.lines[-1].tokens if self.lines else ()
        self._distinct += len(line.tokens) - common_prefix(previous_tokens, line.tokens)
        self._width = max(self._width, len(line.tokens))
        self._targets += sum(len(sequence.targets) for sequence in line.sequences)
        self.lines.append(line)

    @property
    def is_too_large(self) -> bool:
        return (
            self._distinct > self._max_distinct
            or len(self.lines) * self._width > self._max_slots
            or self._targets > self._max_targets
        )

    def take(self, line_count: int) -> FoldedBatch:
        """Make a batch of the first rows, and go on with the others."""
        taken, left = self.lines[:line_count], self.lines[line_count:]
        self._empty()
        for line in left:
            self.add(line)
        return FoldedBatch(sequence for line in taken for sequence in line.sequences)


def _width_of(family: Sequence[_Line]) -> int:
    return max(len(line.tokens) for line in family)


def folded_batches(
    sequences: Sequence[TokenSequence], max_distinct: int, max_slots: float, max_targets: float
) -> Iterator[FoldedBatch]:
    """Fill batches with whole families where they fit. A batch has at least one row."""
    # With the longest first, neighbours need little padding, and a lack of memory shows at once.
    families = sorted(_families(sequences), key=_width_of, reverse=True)
    batch = _OpenBatch(max_distinct, max_slots, max_targets)
    for family in families:
        lines_before_family = len(batch.lines)
        for line in family:
            batch.add(line)
            if batch.is_too_large and lines_before_family > 0:
                yield batch.take(lines_before_family)
                lines_before_family = 0
            if batch.is_too_large and len(batch.lines) > 1:
                yield batch.take(len(batch.lines) - 1)
    if batch.lines:
        yield batch.take(len(batch.lines))
