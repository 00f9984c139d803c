"""A contrast is a named, signed sum of cells. Every paired test of accuracy is made here."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from zseval.analysis.cells import Cell, by_benchmark
from zseval.analysis.records import ContrastKey, Tested
from zseval.analysis.statistics import ALPHA, Difference, detectable, holm
from zseval.analysis.study import Study
from zseval.errors import check_name
from zseval.types import MEAN

log = logging.getLogger(__name__)

UNCLEAR = "no clear difference"

SignedSum = Sequence[tuple[int, Cell]]  # its cells have the same items, in the same order


@dataclass(frozen=True)
class Contrast:
    key: ContrastKey
    # By benchmark; several make a mean. Of one benchmark's sums, the smallest counts.
    sums: Mapping[str, Sequence[SignedSum]]

    @classmethod
    def between(cls, cell: Cell, base: Cell, effect: str, baseline: str) -> Self:
        key = ContrastKey(
            model=cell.model, effect=effect, format=cell.format, rule=cell.rule, baseline=baseline
        )
        return cls(key, {base.benchmark: [[(1, cell), (-1, base)]]})

    @property
    def n(self) -> int:
        return sum(len(sums[0][0][1].correct) for sums in self.sums.values())

    def difference(self) -> Difference:
        parts = []
        for alike in zip(*self.sums.values(), strict=True):
            by_item = [np.sum([sign * cell.correct for sign, cell in s], axis=0) for s in alike]
            parts.append(
                Difference.mean(by_item) if len(alike) > 1 else Difference.paired(*by_item)
            )
        return Difference.smaller(parts) if len(parts) > 1 else parts[0]


class Comparisons(NamedTuple):
    effects: list[Tested]
    means: list[Tested]  # over the benchmarks, where there are several


def judged(family: Sequence[Contrast], family_size: int | None = None) -> list[Tested]:
    """Test each contrast, with Holm's correction over the family."""
    size = family_size or len(family)
    differences = [contrast.difference() for contrast in family]
    adjusted = holm([difference.p for difference in differences], size)
    return [
        {
            **contrast.key,
            "benchmark": MEAN if len(contrast.sums) > 1 else next(iter(contrast.sums)),
            "benchmarks": list(contrast.sums),
            "n": contrast.n,
            "points": difference.points,
            "ci_low": difference.ci_low,
            "ci_high": difference.ci_high,
            "standard_error": difference.standard_error,
            "p": difference.p,
            "p_adjusted": p,
            "verdict": UNCLEAR if p >= ALPHA else "helps" if difference.points > 0 else "hurts",
            "detectable": detectable(difference.standard_error, size),
            "family_size": size,
        }
        for contrast, difference, p in zip(family, differences, adjusted, strict=True)
    ]


def joined_means(contrasts: Sequence[Contrast], fewest: int = 2) -> list[Contrast]:
    """Join the contrasts that differ only in their benchmark."""
    joined: dict[tuple[object, ...], Contrast] = {}
    for contrast in contrasts:
        key = tuple(contrast.key.values())
        earlier = joined[key].sums if key in joined else {}
        joined[key] = Contrast(contrast.key, {**earlier, **contrast.sums})
    return [mean for mean in joined.values() if len(mean.sums) >= max(fewest, 2)]


def with_means(contrasts: Sequence[Contrast]) -> Comparisons:
    """Two families: the contrasts, and the means of those that every benchmark has."""
    benchmarks = {name for contrast in contrasts for name in contrast.sums}
    return Comparisons(judged(contrasts), judged(joined_means(contrasts, len(benchmarks))))


def study_effects(study: Study, cells: Sequence[Cell], benchmarks: int) -> Comparisons:
    """The families' sizes ignore which effects are present, so adding a rule changes no verdict."""
    contrasts = []
    for benchmark, own in by_benchmark(cells).items():
        named = {cell.role: cell for cell in own}
        for effect in study.effects:
            if all(signs.keys() <= named.keys() for signs in effect.sums):
                sums = [[(sign, named[s]) for s, sign in signs.items()] for signs in effect.sums]
                key = ContrastKey(model=own[0].model, effect=effect.name)
                contrasts.append(Contrast(key, {benchmark: sums}))
    size = len(study.effects)
    return Comparisons(judged(contrasts, size * benchmarks), judged(joined_means(contrasts), size))


def against_baseline(study: Study, cells: Sequence[Cell], baseline: str) -> Comparisons:
    aliases = {s.name: f"{s.format}:{s.rule}" for s in study.strategies}
    names = dict.fromkeys(cell.grid_name for cell in cells)
    baseline = check_name("baseline", aliases.get(baseline, baseline), names)
    contrasts = []
    for benchmark, own in by_benchmark(cells).items():
        others = {c.grid_name: c for c in own if not c.is_rewording or c.grid_name == baseline}
        if (base := others.pop(baseline, None)) is None:
            log.info("%s has no cell %s to compare with.", benchmark, baseline)
            continue
        contrasts += [
            Contrast.between(cell, base, "baseline", baseline) for cell in others.values()
        ]
    return with_means(contrasts)
