"""A benchmark's best cell, and what choosing it is worth on new items."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from zseval.analysis.changes import Change, judge_changes
from zseval.kinds.cell import Cell, CellPair
from zseval.kinds.measure import ACCURACY
from zseval.prompts.rules import RULES
from zseval.types import Counts

FOLDS = 10


class Best(NamedTuple):
    cell: Cell
    tied_with: list[Cell]
    candidates: int
    held_out: float  # the accuracy to expect of the best on new items
    gain: Change | None  # over the headline, unless that is the best


def held_out(correct: Counts, item_hashes: Sequence[str]) -> float:
    """Score each fold with the cell that is best on the others. `correct` is (cells, items)."""
    folds = np.array([int(item_hash, 16) % FOLDS for item_hash in item_hashes])
    right_in_fold = np.stack([correct[:, folds == fold].sum(1) for fold in range(FOLDS)])
    right_elsewhere = right_in_fold.sum(0) - right_in_fold
    chosen = right_elsewhere.argmax(1)  # the earliest wins a tie
    accuracy = 100 * int(right_in_fold[np.arange(FOLDS), chosen].sum()) / len(folds)
    # Among near-equal cells, the best on nine folds tends to be worse on the tenth. But picking
    # the best is no worse than picking at random.
    return max(accuracy, 100 * int(correct.sum()) / correct.size)


def best_of(cells: Sequence[Cell]) -> Best:
    """Find the most accurate of one benchmark's cells, of which the headline comes first."""
    headline = cells[0]
    candidates = [cell for cell in cells if RULES[cell.method.rule].competes] or [headline]
    top_accuracy = max(cell.accuracy for cell in candidates)
    best, *tied_with = [cell for cell in candidates if cell.accuracy == top_accuracy]
    gain = None
    if best is not headline:
        # The best was picked from all the rivals, so its test allows for every one of them.
        rivals = [cell for cell in candidates if cell is not headline]
        gains = judge_changes(ACCURACY, [[CellPair(headline, rival)] for rival in rivals])
        gain = gains[rivals.index(best)]
    correct = np.stack([cell.correct for cell in candidates])
    expected = held_out(correct, best.items["item_hash"].to_pylist())
    return Best(best, tied_with, len(candidates), expected, gain)
