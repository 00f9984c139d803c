"""Lay token sequences out in rows, in which a shared prefix stands once. No tensors are made here.

A slot is one token's place in a row. A predictor is a slot whose logits score a target.
"""

import math
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from zseval.scoring.prefixes import TokenSequence, common_prefix

Integers = NDArray[np.int64]


class Tree(NamedTuple):
    """How a row's slots hang together. `Row` says what these mean."""

    depths: Integers
    ends: Integers
    past: int

    def chains(self) -> list[range]:
        """Cut the slots to compute into stretches in which each is the child of the one before.

        In the example of `Row`, those are the slots 0 to 2, and 3 to 4.
        """
        steps = np.diff(self.depths[self.past :])
        later_starts = self.past + 1 + np.flatnonzero(steps != 1)
        bounds = [self.past, *later_starts.tolist(), len(self.depths)]
        return [range(start, stop) for start, stop in pairwise(bounds)]


class Row:
    """A prefix tree of token sequences, written out depth first, with one slot for each token.

    The inputs "a b c" and "a b d e" give:

        slot    0 1 2 3 4
        token   a b c d e
        depth   0 1 2 2 3    its position in its own sequence
        end     5 5 3 5 5    the first slot after its subtree

    The first `past` slots were computed in an earlier row, and are here only to be attended to.
    """

    def __init__(self, first: TokenSequence, past: int = 0) -> None:
        self.source = first.source
        self.past = past
        self.past_of_next_row = 0
        self.branch_count = 1  # the slots that no other goes on from
        self.sequences: list[TokenSequence] = []
        self.tokens: list[int] = []
        self.depths: list[int] = []
        self.predictors: list[int] = []  # one for each target of each sequence
        self.open_path: list[int] = []  # the last sequence's slots, from which the next may branch
        # The slots that no later sequence can branch from, and their ends.
        self._closed_slots: list[int] = []
        self._closed_ends: list[int] = []
        self.add(first, shared=0)

    def __len__(self) -> int:
        """Count the slots to compute."""
        return len(self.tokens) - self.past

    def shared_with(self, sequence: TokenSequence) -> int:
        """Count the leading inputs that a sequence shares with the row's last one."""
        return common_prefix(self.sequences[-1].inputs, sequence.inputs)

    def can_predict(self, sequence: TokenSequence, shared: int) -> bool:
        """Say whether the row would compute all of a sequence's predictors.

        It would not if one of them is a past slot, since those get no logits.
        """
        if sequence.first_predictor >= shared:
            return True
        return self.open_path[sequence.first_predictor] >= self.past

    def add(self, sequence: TokenSequence, shared: int) -> None:
        """Add a sequence whose first `shared` inputs are those of the last one."""
        first_new_slot = len(self.tokens)
        new_tokens = sequence.inputs[shared:]

        # The rest of the last sequence is left behind, so its subtrees end here.
        left_behind = self.open_path[shared:]
        self._closed_slots += left_behind
        self._closed_ends += [first_new_slot] * len(left_behind)

        if new_tokens and self.depths and shared != self.depths[-1] + 1:
            self.branch_count += 1

        self.open_path[shared:] = range(first_new_slot, first_new_slot + len(new_tokens))
        self.tokens += new_tokens
        self.depths += range(shared, len(sequence.inputs))
        self.predictors += self.open_path[sequence.first_predictor :]
        self.sequences.append(sequence)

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

    def tree(self) -> Tree:
        return Tree(np.array(self.depths), self.ends(), self.past)


def tree_rows(
    sequences: Iterable[TokenSequence],
    max_slots: int,
    max_targets: float = math.inf,
    max_branches: float = math.inf,
) -> Iterator[Row]:
    """Cut one tree of the sorted sequences into rows, each of which goes on from the last.

    A sequence is never cut, so one that is past the limits makes a row that is past them too.
    """
    row = None
    for sequence in sequences:
        if row is None:
            row = Row(sequence)
            continue
        shared = row.shared_with(sequence)
        new_slots = len(sequence.inputs) - shared
        has_room = (
            len(row) + new_slots <= max_slots
            and len(row.predictors) + len(sequence.targets) <= max_targets
            and row.branch_count < max_branches
        )
        if (has_room or new_slots == 0) and row.can_predict(sequence, shared):
            row.add(sequence, shared)
        else:
            # A predictor is computed again even if it is shared, because its logits are needed.
            row.past_of_next_row = min(shared, sequence.first_predictor)
            yield row
            row = Row(sequence, past=row.past_of_next_row)
    if row is not None:
        yield row


def separate_rows(sequences: Iterable[TokenSequence], max_slots: int | None) -> Iterator[Row]:
    """Pack sorted sequences into trees that stand alone, each of about `max_slots` slots.

    Given None, no row has a branch: a sequence joins a row only if it continues that row.
    """
    row = None
    for sequence in sequences:
        if row is None:
            row = Row(sequence)
            continue
        shared = row.shared_with(sequence)
        if max_slots is None:
            fits = shared == len(row)
        else:
            new_slots = len(sequence.inputs) - shared
            # A new row would encode the source again, so a long source earns more room.
            fits = len(row) + new_slots <= max_slots + len(sequence.source)
        if fits and sequence.source == row.source:
            row.add(sequence, shared)
        else:
            yield row
            row = Row(sequence)
    if row is not None:
        yield row


def longest_first(rows: Iterable[Row]) -> list[Row]:
    """Sort rows so that neighbours need little padding, and a lack of memory shows at the start."""
    return sorted(rows, key=lambda row: (len(row.source), len(row)), reverse=True)
