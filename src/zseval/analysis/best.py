"""A benchmark's best cell, and what choosing it is worth on new items."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from zseval.analysis.cells import Cell
from zseval.analysis.contrasts import UNCLEAR, Contrast, judged
from zseval.analysis.records import Best
from zseval.prompts.rules import RULES
from zseval.types import Record

FOLDS = 10
_NO_GAIN = {"points": 0.0, "ci_low": 0.0, "ci_high": 0.0, "p_adjusted": 1.0, "verdict": UNCLEAR}


def held_out(correct: NDArray[np.int64], item_hashes: Sequence[str]) -> float:
    """Each fold is scored by the cell that is best on the others. `correct` is (cells, items)."""
    folds = np.array([int(content, 16) % FOLDS for content in item_hashes])
    right = np.stack([correct[:, folds == fold].sum(1) for fold in range(FOLDS)])
    chosen = (right.sum(0) - right).argmax(1)  # the earliest wins a tie
    return 100 * int(right[np.arange(FOLDS), chosen].sum()) / len(folds)


def best_of(cells: Sequence[Cell]) -> Best:
    """`cells` are one benchmark's, the headline first."""
    headline = cells[0]
    candidates = [cell for cell in cells if RULES[cell.rule].competes] or [headline]
    correct = np.stack([cell.correct for cell in candidates])
    best, *tied = (c for c in candidates if c.correct.sum() == correct.sum(1).max())
    family = [cell for cell in candidates if cell is not headline] or [headline]
    contrasts = [Contrast.between(cell, headline, "best", headline.grid_name) for cell in family]
    gain: Record = _NO_GAIN
    if best is not headline:
        gain = next(
            own for cell, own in zip(family, judged(contrasts), strict=True) if cell is best
        )
    return {
        **best.key,
        "accuracy": best.accuracy,
        "held_out": held_out(correct, best.items["item_hash"].to_pylist()),
        "tied_with": [cell.name for cell in tied],
        "candidates": len(candidates),
        "points": gain["points"],
        "ci_low": gain["ci_low"],
        "ci_high": gain["ci_high"],
        "p_adjusted": gain["p_adjusted"],
        "verdict": gain["verdict"],
    }
