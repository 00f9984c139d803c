"""Differences within one run: the study's five effects, and each cell against a baseline."""

import logging
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from zseval.analysis.changes import Change, judge_changes
from zseval.errors import check_name
from zseval.grouping import grouped
from zseval.kinds.cell import Cell, CellPair
from zseval.kinds.measure import ACCURACY
from zseval.prompts.strategies import EFFECTS, STRATEGIES, Effect
from zseval.stats.counts import count_difference, smaller_difference
from zseval.stats.estimates import Estimate
from zseval.stats.verdicts import Test, judge
from zseval.types import Counts

log = logging.getLogger(__name__)

CellsByStrategy = Mapping[str, Cell]  # one benchmark's


class EffectResult(NamedTuple):
    """One effect on one benchmark, or its mean over several."""

    effect: Effect
    benchmarks: Sequence[CellsByStrategy]
    test: Test

    def cells(self, strategy: str) -> list[Cell]:
        return [cells[strategy] for cells in self.benchmarks]

    @property
    def first_cells(self) -> list[Cell]:
        """Give one cell of each benchmark, for its name and its number of items."""
        return self.cells(next(iter(self.effect.sums[0])))


class StudyEffects(NamedTuple):
    per_benchmark: list[EffectResult]
    means: list[EffectResult]  # of the effects that several benchmarks have

    @property
    def overall(self) -> dict[str, EffectResult]:
        """Give each effect's mean by its name, or its only result where it has no mean."""
        return {result.effect.name: result for result in (*self.per_benchmark, *self.means)}


class BaselineChanges(NamedTuple):
    per_benchmark: list[Change]
    means: list[Change]  # of the cells that every benchmark has


def _signed_sum(signs: Mapping[str, int], cells: CellsByStrategy) -> Counts:
    return np.asarray(sum(sign * cells[strategy].correct for strategy, sign in signs.items()))


def _difference(effect: Effect, benchmarks: Sequence[CellsByStrategy]) -> Estimate:
    differences = [
        count_difference([_signed_sum(signs, cells) for cells in benchmarks])
        for signs in effect.sums
    ]
    return smaller_difference(differences) if len(differences) > 1 else differences[0]


def _judged(
    family: Sequence[tuple[Effect, Sequence[CellsByStrategy]]], family_size: int
) -> list[EffectResult]:
    differences = [_difference(effect, benchmarks) for effect, benchmarks in family]
    tests = judge(differences, family_size=family_size)
    return [EffectResult(*member, test) for member, test in zip(family, tests, strict=True)]


def study_effects(cells: Sequence[Cell]) -> StudyEffects:
    """Test the effects that these cells allow.

    The families' sizes count absent effects too, so that adding a rule changes no verdict.
    """
    by_benchmark = grouped(cells, lambda cell: cell.benchmark.name)
    singles: list[tuple[Effect, list[CellsByStrategy]]] = []
    for benchmark_cells in by_benchmark.values():
        by_strategy = {cell.role.name: cell for cell in benchmark_cells if cell.role}
        for effect in EFFECTS:
            if all(signs.keys() <= by_strategy.keys() for signs in effect.sums):
                singles.append((effect, [by_strategy]))
    means = []
    for effect in EFFECTS:
        benchmarks = [only for single, (only,) in singles if single is effect]
        if len(benchmarks) > 1:
            means.append((effect, benchmarks))
    return StudyEffects(
        _judged(singles, len(EFFECTS) * len(by_benchmark)), _judged(means, len(EFFECTS))
    )


def against_baseline(cells: Sequence[Cell], baseline: str) -> BaselineChanges:
    """Test each cell against the one named FORMAT:RULE, or by a strategy's letters."""
    aliases = {strategy.name: f"{strategy.format}:{strategy.rule}" for strategy in STRATEGIES}
    known = dict.fromkeys(str(cell.method) for cell in cells)
    baseline = check_name("baseline", aliases.get(baseline, baseline), known)
    pairs = []
    for benchmark, benchmark_cells in grouped(cells, lambda cell: cell.benchmark.name).items():
        base = next((cell for cell in benchmark_cells if str(cell.method) == baseline), None)
        if base is None:
            log.info("%s was not scored under %s, so it is left out.", benchmark, baseline)
            continue
        others = [cell for cell in benchmark_cells if cell is not base and not cell.is_rewording]
        pairs += [CellPair(base, other) for other in others]
    return BaselineChanges(
        judge_changes(ACCURACY, [[pair] for pair in pairs]),
        judge_changes(ACCURACY, _means_over_benchmarks(pairs)),
    )


def _means_over_benchmarks(pairs: Sequence[CellPair]) -> list[list[CellPair]]:
    """Group the pairs by the other's format and rule, for those that every benchmark has."""
    benchmark_count = len({pair.base.benchmark.name for pair in pairs})
    by_method = grouped(pairs, lambda pair: pair.other.method)
    return [members for members in by_method.values() if len(members) == benchmark_count > 1]
