"""The tested change in a measure from one cell to another, on the same items.

It serves between models, between a cell and a baseline, and between the best cell and the headline.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

import numpy as np

from zseval.analysis.cells import Cell, item_count
from zseval.analysis.measures import Measure
from zseval.prompts.rules import log_softmax
from zseval.stats.estimates import Estimate
from zseval.stats.verdicts import Test, judge


class CellPair(NamedTuple):
    """Two cells with the same items in the same order."""

    base: Cell
    other: Cell


class Flips(NamedTuple):
    fixed: int
    broken: int
    changed: int  # from one wrong option to another


@dataclass(frozen=True, eq=False)
class Change:
    """The other minus the base. One pair is one benchmark; several are a mean over benchmarks."""

    measure: Measure
    pairs: Sequence[CellPair]
    test: Test

    @property
    def base_cells(self) -> list[Cell]:
        return [pair.base for pair in self.pairs]

    @property
    def other_cells(self) -> list[Cell]:
        return [pair.other for pair in self.pairs]

    @property
    def is_mean(self) -> bool:
        return len(self.pairs) > 1

    @property
    def n(self) -> int:
        return item_count(self.base_cells)

    @property
    def before(self) -> float:
        return self.measure.of(self.base_cells)

    @property
    def after(self) -> float:
        return self.measure.of(self.other_cells)

    @property
    def other_name(self) -> str:
        return self.other_cells[0].model

    @property
    def difference(self) -> Estimate:
        return self.test.difference

    @property
    def detectable(self) -> float:
        """Give the size of difference that its test finds with 80% power."""
        return self.test.detectable

    @cached_property
    def in_percent(self) -> Estimate | None:
        """Give the difference as a percentage of the base's figure, unless that is zero."""
        return self.measure.percent_change(self.base_cells, self.other_cells, self.difference.level)

    @cached_property
    def loss_in_points(self) -> Estimate | None:
        """Give how much worse the other is, in the points of `--margin`, if that applies."""
        scale = self.measure.points_scale([*self.base_cells, *self.other_cells])
        if scale is None:
            return None
        value, low, high, error, p, level = self.difference.scaled(scale)
        if self.measure.higher_is_better:
            return Estimate(-value, -high, -low, error, p, level)
        return Estimate(value, low, high, error, p, level)

    @property
    def least_error_share(self) -> float:
        """Give the share of its standard error that two runs with equal answers would have too."""
        least = self.measure.least_error(self.base_cells)
        return min(1.0, least / self.difference.standard_error) if least > 0 else 0.0

    @property
    def flips(self) -> Flips:
        fixed = broken = changed = 0
        for base, other in self.pairs:
            fixed += int((other.correct > base.correct).sum())
            broken += int((other.correct < base.correct).sum())
            both_wrong = (base.correct == 0) & (other.correct == 0)
            changed += int((both_wrong & (base.predictions != other.predictions)).sum())
        return Flips(fixed, broken, changed)

    @property
    def divergence(self) -> float | None:
        """Give the mean KL divergence, in nats, from the base's softmax to the other's."""
        divergences = [_divergence(pair) for pair in self.pairs if pair.base.has_options]
        return fmean(divergences) if divergences else None


def _divergence(pair: CellPair) -> float:
    # Any further columns belong to items that the two runs do not share, and hold only NaN here.
    options = min(pair.base.logprobs.shape[1], pair.other.logprobs.shape[1])
    base = log_softmax(pair.base.logprobs)[:, :options]
    other = log_softmax(pair.other.logprobs)[:, :options]
    return float(np.nansum(np.exp(base) * (base - other), axis=1).mean())


def judge_changes(measure: Measure, family: Sequence[Sequence[CellPair]]) -> list[Change]:
    """Test each list of pairs, with Holm's correction over all of them."""
    differences = []
    for pairs in family:
        base, other = zip(*pairs, strict=True)
        differences.append(measure.difference(base, other))
    tests = judge(differences, measure.higher_is_better)
    return [Change(measure, pairs, test) for pairs, test in zip(family, tests, strict=True)]
