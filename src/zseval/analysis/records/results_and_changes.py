"""One record of a result, and one of a change. released.py picks each list's keys from them."""

import math
from collections.abc import Sequence
from typing import Any

from zseval.analysis.changes import Change, Result
from zseval.kinds.cell import Cell, item_count
from zseval.kinds.choice import OPTION_SHIFT
from zseval.kinds.measure import ACCURACY
from zseval.stats.verdicts import Test
from zseval.types import MEAN

Json = dict[str, Any]

HEADLINE = "headline"  # stands in place of a format and a rule, in a mean of headlines


def finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


def cell_key(*cells: Cell) -> Json:
    """Name one cell, or the mean of several benchmarks under one format and rule."""
    strategy = cells[0].strategy
    is_one_strategy = all(cell.strategy == strategy for cell in cells)
    return {
        "model": cells[0].model,
        "benchmark": MEAN if len(cells) > 1 else cells[0].benchmark.name,
        **cells[0].method._asdict(),
        "strategy": strategy.name if strategy and is_one_strategy else None,
    }


def of_the_headlines(record: Json) -> Json:
    """Take the format and the rule out of a mean of headlines, whose own may differ."""
    return (
        record | {"format": HEADLINE, "rule": HEADLINE} if record["benchmark"] == MEAN else record
    )


def _place(cells: Sequence[Cell]) -> Json:
    return {
        **cell_key(*cells),
        "benchmarks": [cell.benchmark.name for cell in cells],
        "n": item_count(cells),
        "window": cells[0].window,
    }


def result_record(result: Result, step: int | None = None) -> Json:
    record = {
        **_place(result.cells),
        "model": result.name,
        "step": step,
        "measure": result.measure.key(result.cells),
        "value": finite(result.value),
        "ci_low": finite(result.estimate.low),
        "ci_high": finite(result.estimate.high),
        "chance": result.chance,
    }
    if result.measure is ACCURACY and len(result.cells) == 1:
        if not result.cells[0].earlier:
            record["correct"] = int(result.cells[0].correct.sum())
        record["above_chance"] = result.is_above_chance
    else:
        record["above_chance"] = None
    if result.has_seeds:
        labels = [cells[0].model for cells in result.cells_by_run]
        record["seed_sd"] = finite(result.seed_deviation)
        record["seeds"] = dict(zip(labels, map(finite, result.seed_values), strict=True))
    return record


def record_of_test(cells: Sequence[Cell], test: Test) -> Json:
    return {
        **_place(cells),
        "difference": finite(test.difference.value),
        "ci_low": finite(test.difference.low),
        "ci_high": finite(test.difference.high),
        "standard_error": test.difference.standard_error,
        "p": test.difference.p,
        "p_adjusted": test.p_adjusted,
        "verdict": test.verdict.value,
        "detectable": test.detectable,
        "family_size": test.family_size,
    }


def change_record(change: Change, step: int | None = None) -> Json:
    record = {
        **record_of_test(change.cells, change.test),
        "model": change.other.name,
        "baseline": change.base.name,
        **change.other.cells[0].method._asdict(),
        "window": change.other.cells[0].window,
        "step": step,
        "measure": change.measure.key(change.cells),
        "base": finite(change.base.value),
        "percent": finite(change.in_percent.value) if change.in_percent else None,
        "no_worse": change.is_within_margin,
    }
    if not change.is_tested:
        record |= dict.fromkeys(("p", "p_adjusted", "verdict"))
    if change.has_seeds:
        record |= {"seed_sd": finite(change.seed_deviation), "signal": change.signal}
    if change.flips:
        record |= {**change.flips._asdict(), "divergence": change.of_the_pair(OPTION_SHIFT)}
    return record
