"""Whether a cell's confidence can be trusted, and whether it favours a position or a length."""

from typing import NamedTuple

import numpy as np

from zseval.kinds.cell import Cell
from zseval.kinds.choice import ChoiceCell
from zseval.prompts.rules import RULES
from zseval.types import Counts

CONFIDENCE_BINS = 10


class ConfidenceBin(NamedTuple):
    mean_confidence: float
    share_correct: float
    items: int


class Choices(NamedTuple):
    """How often each position, and a shortest option, is chosen, in percent."""

    positions: list[float]
    shortest: float


def confidence_bins(cell: ChoiceCell) -> list[ConfidenceBin]:
    """Sort the items into equal bins by the model's confidence. Empty bins are left out."""
    confidence = cell.probabilities.max(1)
    bin_numbers = np.minimum((confidence * CONFIDENCE_BINS).astype(int), CONFIDENCE_BINS - 1)
    bins = []
    for number in np.unique(bin_numbers):
        inside = bin_numbers == number
        mean_confidence = confidence[inside].mean()
        share_correct = cell.correct[inside].mean()
        bins.append(ConfidenceBin(float(mean_confidence), float(share_correct), int(inside.sum())))
    return bins


def calibration_error(cell: Cell) -> float | None:
    """Give the mean gap between confidence and accuracy, if the rule gives probabilities."""
    if not isinstance(cell, ChoiceCell) or not RULES[cell.method.rule].gives_logprobs:
        return None
    gaps = [
        items * abs(confidence - correct) for confidence, correct, items in confidence_bins(cell)
    ]
    return sum(gaps) / len(cell)


def brier_score(cell: Cell) -> float | None:
    """Give the squared error, summed over the options, if the rule gives probabilities."""
    if not isinstance(cell, ChoiceCell) or not RULES[cell.method.rule].gives_logprobs:
        return None
    is_gold = np.eye(cell.results.shape[1])[cell.gold]
    return float(((cell.probabilities - is_gold) ** 2).sum(1).mean())


def choices(cell: ChoiceCell, chosen: Counts) -> Choices:
    """Describe one option of each item, such as the cell's predictions or the right answers."""
    counts = np.bincount(chosen, minlength=cell.results.shape[1])
    is_shortest = cell.option_lengths == np.nanmin(cell.option_lengths, axis=1, keepdims=True)
    share_shortest = float(is_shortest[np.arange(len(cell)), chosen].mean())
    return Choices((100 * counts / len(cell)).tolist(), 100 * share_shortest)
