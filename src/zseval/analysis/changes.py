"""A system's result in one measure, and the tested change from one result to another.

They serve between models, between recipes, and between the cells of one run.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

from zseval.kinds.answered import AnsweredCell
from zseval.kinds.cell import Cell, CellPair, item_count, mean_chance
from zseval.kinds.measure import ACCURACY, Measure
from zseval.stats.estimates import ALPHA, Estimate
from zseval.stats.seeds import (
    NoisyFigure,
    paired_recipe_difference,
    recipe_difference,
    recipe_mean,
    seed_deviation,
)
from zseval.stats.verdicts import Test, Verdict, judge
from zseval.types import Floats


@dataclass(frozen=True, eq=False)
class Result:
    """One measure, on one benchmark or on the mean of several. With seeds, it is their mean."""

    name: str  # of the system
    measure: Measure
    cells_by_run: Sequence[Sequence[Cell]]  # each run has one cell for each benchmark
    lenders: Sequence["Result"] = ()  # for a recipe with one seed: those that have several
    is_paired: bool = False  # with another result, run by run

    @classmethod
    def of(cls, measure: Measure, cells: Sequence[Cell]) -> "Result":
        return cls(cells[0].model, measure, [cells])

    @property
    def cells(self) -> Sequence[Cell]:
        """Give the first run's cells, which name the benchmarks and have their items."""
        return self.cells_by_run[0]

    @property
    def has_seeds(self) -> bool:
        """Whether its interval covers the noise between seeds."""
        return len(self.cells_by_run) > 1 or bool(self.lenders)

    @property
    def is_a_count(self) -> bool:
        """Whether it is one model's share of right answers on one benchmark."""
        is_of_one_model = not self.has_seeds and not self.cells[0].earlier
        return self.measure is ACCURACY and len(self.cells) == 1 and is_of_one_model

    @cached_property
    def mean(self) -> float:
        """Give the mean that is tested: the figure itself, or its logarithm."""
        return fmean(self.measure.mean(cells) for cells in self.cells_by_run)

    @property
    def value(self) -> float:
        return self.measure.figure_of(self.mean)

    @cached_property
    def estimate(self) -> Estimate:
        """Give the figure with an interval, which covers the choice of items and of any seeds."""
        if not self.has_seeds:
            return self.measure.estimate(self.cells)
        lent = [lender.seed_tables for lender in self.lenders]
        mean = recipe_mean(self.seed_tables, lent, self.measure.has_items)._replace(value=self.mean)
        mean = mean.with_error_at_least(self.measure.least_error(self.cells))
        return self.measure.figure_estimate(mean.estimate())

    @property
    def chance(self) -> float | None:
        """Give what guessing gets, in a measure that has such a level."""
        scale = self.measure.chance_scale
        return None if scale is None else scale * mean_chance(self.cells)

    @property
    def is_above_chance(self) -> bool | None:
        return None if self.chance is None else self.estimate.low > self.chance

    @cached_property
    def seed_values(self) -> list[float]:
        return [self.measure.of(cells) for cells in self.cells_by_run]

    @property
    def seed_deviation(self) -> float:
        return seed_deviation([self.seed_values])

    @property
    def seed_tables(self) -> list[Floats]:
        return self.measure.seed_tables(self.cells_by_run)


class ResultPair(NamedTuple):
    """Two results with the same items in the same order."""

    base: Result
    other: Result

    @property
    def has_seeds(self) -> bool:
        return self.base.has_seeds and self.other.has_seeds

    def difference_of_means(self, level: float) -> Estimate:
        if self.has_seeds:
            return self.with_the_seeds_noise().estimate(level)
        return self.base.measure.mean_difference(self.base.cells, self.other.cells, level)

    def with_the_seeds_noise(self) -> NoisyFigure:
        base, other = self
        has_items = base.measure.has_items
        if base.is_paired:
            difference = paired_recipe_difference(base.seed_tables, other.seed_tables, has_items)
        else:
            lent = [lender.seed_tables for lender in base.lenders or other.lenders]
            difference = recipe_difference(base.seed_tables, other.seed_tables, lent, has_items)
        # The means are taken again from the runs', so that equal ones differ by exactly zero.
        difference = difference._replace(value=other.mean - base.mean)
        return difference.with_error_at_least(base.measure.least_error(base.cells))


class Flips(NamedTuple):
    fixed: int
    broken: int
    changed: int  # from one wrong option to another


@dataclass(frozen=True, eq=False)
class Change:
    """The other minus the base."""

    base: Result
    other: Result
    test_of_means: Test
    margin: float | None = None  # in points

    @property
    def measure(self) -> Measure:
        return self.base.measure

    @property
    def cells(self) -> Sequence[Cell]:
        return self.base.cells

    @property
    def is_mean(self) -> bool:
        return len(self.cells) > 1

    @property
    def n(self) -> int:
        return item_count(self.cells)

    @property
    def has_seeds(self) -> bool:
        return ResultPair(self.base, self.other).has_seeds

    @property
    def is_tested(self) -> bool:
        return self.measure.has_items or self.has_seeds

    def reversed(self) -> "Change":
        """Give the base minus the other."""
        test = self.test_of_means
        value, low, high, error, p, level = test.difference
        opposites = {Verdict.BETTER: Verdict.WORSE, Verdict.WORSE: Verdict.BETTER}
        test = test._replace(
            difference=Estimate(-value, -high, -low, error, p, level),
            verdict=opposites.get(test.verdict, test.verdict),
        )
        return Change(self.other, self.base, test, self.margin)

    @property
    def verdict(self) -> Verdict:
        return self.test_of_means.verdict

    @cached_property
    def difference(self) -> Estimate:
        return self.measure.figure_difference(self.test_of_means.difference, self.base.value)

    @property
    def test(self) -> Test:
        return self.test_of_means._replace(difference=self.difference)

    @property
    def in_percent(self) -> Estimate | None:
        return self.measure.percent_change(self.test_of_means.difference, self.base.value)

    @property
    def is_shown_in_percent(self) -> bool:
        return self.measure.change_unit == "%" and self.in_percent is not None

    @property
    def as_shown(self) -> Estimate:
        """Give it in the unit in which people read it."""
        return (self.in_percent if self.is_shown_in_percent else None) or self.difference

    @property
    def detectable(self) -> float:
        """Give the size of change, as it is shown, that its test finds with 80% power."""
        test = self.test_of_means
        size = test.detectable
        if self.has_seeds:
            noisy = ResultPair(self.base, self.other).with_the_seeds_noise()
            size = noisy.detectable(test.difference.level / test.family_size)
        as_a_change = Estimate(size, size, size, 0.0)
        if self.is_shown_in_percent:
            in_percent = self.measure.percent_change(as_a_change, self.base.value)
            return in_percent.value if in_percent else size
        return size

    # For the check

    @cached_property
    def loss_in_points(self) -> Estimate | None:
        """Give how much worse the other is, in the points of `--margin`, if that applies."""
        scale = self.measure.points_scale([*self.base.cells, *self.other.cells])
        if scale is None:
            return None
        value, low, high, error, p, level = self.difference.scaled(scale)
        if self.measure.higher_is_better:
            return Estimate(-value, -high, -low, error, p, level)
        return Estimate(value, low, high, error, p, level)

    @property
    def is_within_margin(self) -> bool | None:
        """Whether a loss is shown to be under the margin. None where no margin applies."""
        if self.margin is None or self.loss_in_points is None:
            return None
        return self.loss_in_points.high < self.margin

    @property
    def least_error_share(self) -> float:
        """Give the share of its standard error that two runs with equal answers would have too."""
        least = self.measure.least_error(self.cells)
        return min(1.0, least / self.difference.standard_error) if least > 0 else 0.0

    # Of two single runs

    @property
    def cell_pairs(self) -> list[CellPair]:
        return list(map(CellPair, self.base.cells, self.other.cells))

    @property
    def flips(self) -> Flips | None:
        """Count the answers that changed, if it is a change in their accuracy."""
        is_over_steps = any(base.earlier or other.earlier for base, other in self.cell_pairs)
        if self.measure is not ACCURACY or self.has_seeds or is_over_steps:
            return None
        fixed = broken = changed = 0
        for base, other in self.cell_pairs:
            assert isinstance(base, AnsweredCell)
            assert isinstance(other, AnsweredCell)
            fixed += int((other.correct > base.correct).sum())
            broken += int((other.correct < base.correct).sum())
            both_wrong = (base.correct == 0) & (other.correct == 0)
            changed += int((both_wrong & (base.predictions != other.predictions)).sum())
        return Flips(fixed, broken, changed)

    def of_the_pair(self, measure: Measure) -> float | None:
        """Give a measure that is of both models, over the benchmarks that have it."""
        by_benchmark = [base.pair_values(other) for base, other in self.cell_pairs]
        means = [values[measure].mean for values in by_benchmark if measure in values]
        return fmean(means) if means else None

    # Of recipes

    @property
    def seed_deviation(self) -> float:
        """Give the standard deviation between the seeds of one recipe, pooled over the two."""
        sources = self.base.lenders or self.other.lenders or (self.base, self.other)
        return seed_deviation([source.seed_values for source in sources])

    @property
    def signal(self) -> float | None:
        """Give the gap between the recipes in those deviations, unless the seeds all agree."""
        if not 0 < self.seed_deviation < math.inf:
            return None
        return abs(self.difference.value) / self.seed_deviation


def judge_family(
    family: Sequence[ResultPair],
    level: float = ALPHA,
    margin: float | None = None,
    family_size: int | None = None,
) -> list[Change]:
    """Test pairs of results in one measure, with Holm's correction over all of them."""
    if not family:
        return []
    differences = [pair.difference_of_means(level) for pair in family]
    tests = judge(differences, family[0].base.measure.higher_is_better, family_size)
    return [Change(*pair, test, margin) for pair, test in zip(family, tests, strict=True)]


def judge_changes(measure: Measure, family: Sequence[Sequence[CellPair]]) -> list[Change]:
    """Test within one run. Each member is one benchmark's pair of cells, or several for a mean."""
    result_pairs = []
    for pairs in family:
        base, other = zip(*pairs, strict=True)
        result_pairs.append(ResultPair(Result.of(measure, base), Result.of(measure, other)))
    return judge_family(result_pairs)
