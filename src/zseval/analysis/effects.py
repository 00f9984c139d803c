"""Paired comparisons. Each function here makes its own families for Holm's correction."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from zseval.analysis.cells import Cell
from zseval.analysis.statistics import ALPHA, Difference, detectable, holm
from zseval.core import MEAN, InputError, Record, check_name
from zseval.rules import STRATEGIES

log = logging.getLogger(__name__)

UNCLEAR = "no clear difference"
# Each effect is one weighted sum of the strategies' outcomes, or the smaller of two.
EFFECTS: dict[str, list[dict[str, int]]] = {
    "calibration": [{"CA": 1, "ZS": -1}],
    "prompt": [{"PE": 1, "ZS": -1}],
    "both": [{"FULL": 1, "ZS": -1}],
    "interaction": [{"FULL": 1, "PE": -1, "CA": -1, "ZS": 1}],
    "both-vs-best": [{"FULL": 1, "CA": -1}, {"FULL": 1, "PE": -1}],
}


class Comparisons(NamedTuple):
    effects: list[Record]
    means: list[Record]  # over the benchmarks, where there are several


class _Test(NamedTuple):
    key: Record  # what is compared, apart from the benchmark
    benchmark: str
    n: int
    parts: list[Difference]


def _judged(tests: Sequence[_Test], family_size: int) -> list[Record]:
    differences = [Difference.smaller(t.parts) if len(t.parts) > 1 else t.parts[0] for t in tests]
    adjusted = holm([difference.p for difference in differences], family_size)
    return [
        {
            "model": test.key["model"],
            "benchmark": test.benchmark,
            **test.key,
            "n": test.n,
            **difference._asdict(),
            "p_adjusted": p,
            "verdict": UNCLEAR if p >= ALPHA else "helps" if difference.points > 0 else "hurts",
            "detectable": detectable(difference.standard_error, family_size),
            "family_size": family_size,
        }
        for test, difference, p in zip(tests, differences, adjusted, strict=True)
    ]


def _means(tests: Sequence[_Test], benchmarks: int) -> list[_Test]:
    alike = defaultdict(list)
    for test in tests:
        alike[tuple(test.key.values())].append(test)
    return [
        _Test(
            group[0].key,
            MEAN,
            sum(test.n for test in group),
            [Difference.mean(parts) for parts in zip(*(test.parts for test in group), strict=True)],
        )
        for group in alike.values()
        if len(group) == benchmarks > 1
    ]


def _own_families(tests: Sequence[_Test]) -> Comparisons:
    means = _means(tests, len({test.benchmark for test in tests}))
    return Comparisons(_judged(tests, len(tests)), _judged(means, len(means)))


def by_benchmark(cells: Iterable[Cell]) -> dict[str, list[Cell]]:
    groups = defaultdict(list)
    for cell in cells:
        groups[cell.benchmark].append(cell)
    return dict(groups)


def strategy_effects(cells: Sequence[Cell], benchmarks: int) -> Comparisons:
    """The families' sizes ignore which effects are present, so adding a rule changes no verdict."""
    tests = []
    for benchmark, own in by_benchmark(cells).items():
        outcomes = {cell.strategy: cell.correct for cell in own}
        for effect, contrasts in EFFECTS.items():
            if all(strategy in outcomes for weights in contrasts for strategy in weights):
                sums = [
                    np.sum([w * outcomes[s] for s, w in ws.items()], axis=0) for ws in contrasts
                ]
                key = {"model": own[0].model, "effect": effect}
                tests.append(_Test(key, benchmark, len(sums[0]), [*map(Difference.paired, sums)]))
    return Comparisons(
        _judged(tests, len(EFFECTS) * benchmarks), _judged(_means(tests, benchmarks), len(EFFECTS))
    )


def against_baseline(cells: Sequence[Cell], baseline: str) -> Comparisons:
    names = {f"{cell.format}:{cell.rule}": None for cell in cells}
    aliases = {strategy: ":".join(cell) for cell, strategy in STRATEGIES.items()}
    baseline = check_name("baseline", aliases.get(baseline, baseline), names)
    tests = []
    for benchmark, own in by_benchmark(cells).items():
        others = {f"{cell.format}:{cell.rule}": cell for cell in own}
        if (base := others.pop(baseline, None)) is None:
            log.info("%s has no cell %s to compare with.", benchmark, baseline)
            continue
        for cell in others.values():
            key = _cell_key(cell, "baseline", baseline)
            difference = Difference.paired(cell.correct - base.correct)
            tests.append(_Test(key, benchmark, len(cell.correct), [difference]))
    return _own_families(tests)


def _cell_key(cell: Cell, effect: str, baseline: str) -> Record:
    key = {"model": cell.model, "effect": effect, "format": cell.format, "rule": cell.rule}
    return {**key, "baseline": baseline}


def _places(cell: Cell) -> dict[tuple[str, int], int]:
    """Each item's row, by its content. A repeated item pairs with the same repeat in the other."""
    seen: Counter[str] = Counter()
    places = {}
    for row, content in enumerate(cell.items["item_hash"].to_pylist()):
        places[content, seen[content]] = row
        seen[content] += 1
    return places


def shared_items(
    first: Sequence[Cell], second: Sequence[Cell]
) -> dict[str, tuple[str, list[int], list[int]]]:
    """For each of the first's benchmarks: its match in the second, and the shared rows of each."""
    their_places = {name: _places(cells[0]) for name, cells in by_benchmark(second).items()}
    pairs = {}
    for benchmark, own in by_benchmark(first).items():
        places = _places(own[0])
        overlaps = {name: places.keys() & other.keys() for name, other in their_places.items()}
        largest = max(overlaps, key=lambda name: len(overlaps[name]))
        match = benchmark if overlaps.get(benchmark) else largest
        if shared := sorted(overlaps[match]):
            pairs[benchmark] = (
                match,
                [places[i] for i in shared],
                [their_places[match][i] for i in shared],
            )
    return pairs


def between_models(first: Sequence[Cell], second: Sequence[Cell]) -> Comparisons:
    """The second model minus the first, on shared items, whatever their files' names."""
    if not (pairs := shared_items(first, second)):
        raise InputError("The two runs share no items. Run both with the same -b and --split.")
    counterparts = {(cell.benchmark, cell.format, cell.rule): cell for cell in second}
    tests = []
    for cell in (cell for cell in first if cell.benchmark in pairs):
        match, rows, their_rows = pairs[cell.benchmark]
        if other := counterparts.get((match, cell.format, cell.rule)):
            difference = Difference.paired(other.correct[their_rows] - cell.correct[rows])
            key = _cell_key(other, "model", cell.model)
            tests.append(_Test(key, cell.benchmark, len(rows), [difference]))
    if not tests:
        raise InputError("The two runs share no format and rule. Run both with the same -f and -r.")
    return _own_families(tests)
