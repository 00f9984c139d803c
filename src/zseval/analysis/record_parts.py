"""What the plain records of runs, comparisons and recipes have in common."""

import math
from collections.abc import Sequence
from typing import Any

from zseval.analysis.cells import Cell, item_count
from zseval.analysis.changes import Change
from zseval.stats.verdicts import Test
from zseval.types import MEAN

Json = dict[str, Any]

HEADLINE = "headline"  # stands in place of a format and a rule, in a mean of headlines


def finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


def benchmark_name(cells: Sequence[Cell]) -> str:
    return MEAN if len(cells) > 1 else cells[0].benchmark.name


def accuracy_test(cells: Sequence[Cell], test: Test) -> Json:
    return {
        "benchmark": benchmark_name(cells),
        "benchmarks": [cell.benchmark.name for cell in cells],
        "n": item_count(cells),
        "points": test.difference.value,
        "ci_low": test.difference.low,
        "ci_high": test.difference.high,
        "standard_error": test.difference.standard_error,
        "p": test.difference.p,
        "p_adjusted": test.p_adjusted,
        "verdict": test.verdict.value,
        "detectable": test.detectable,
        "family_size": test.family_size,
    }


def change_record(change: Change, effect: str, baseline: str) -> Json:
    other = change.other_cells[0]
    key = {"model": other.model, "effect": effect, **other.method._asdict(), "baseline": baseline}
    return key | accuracy_test(change.base_cells, change.test)
