"""How much of a score is the prompt. A table here is of 0 and 1: (prompts, items)."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import median

import numpy as np
from numpy.typing import NDArray

from zseval.analysis.cells import Cell
from zseval.analysis.contrasts import UNCLEAR
from zseval.analysis.records import PromptSpread
from zseval.analysis.statistics import ALPHA, holm
from zseval.prompts.rules import Floats

FLIPS = 4000
_FLIPS_AT_ONCE = 250
NARROWS, WIDENS = "narrows", "widens"

Outcomes = NDArray[np.int64]


def _centred(table: Outcomes) -> Floats:
    """(items, prompts), each item less its own mean."""
    return np.asarray((table - table.mean(0)).T)


def _variances(table: Outcomes) -> tuple[float, Floats]:
    """The prompts' variance without item noise, and the same with each item left out.

    It equals (MS_prompts - MS_residual) / n: the mean product of two different items' rows.
    """
    rows = _centred(table)
    n, k = rows.shape
    if n < 3:
        return 0.0, np.zeros(n)
    total, squares = rows.sum(0), (rows**2).sum(1)
    pairs = total @ total - squares.sum()
    without = pairs - 2 * (rows @ total - squares)
    return float(pairs / (n * (n - 1) * (k - 1))), without / ((n - 1) * (n - 2) * (k - 1))


def spread(table: Outcomes) -> float:
    return 100 * math.sqrt(max(0.0, _variances(table)[0]))


def cochran(table: Outcomes) -> tuple[float, float]:
    """Q, and its p by sign flips. Its chi-squared law needs equally correlated prompts."""
    rows = _centred(table)
    rows = rows[rows.any(1)]
    if not len(rows):
        return 0.0, 1.0
    observed = (rows.sum(0) ** 2).sum()
    generator, as_large = np.random.default_rng(0), 0
    for _ in range(FLIPS // _FLIPS_AT_ONCE):
        signs = generator.choice([-1.0, 1.0], (_FLIPS_AT_ONCE, len(rows)))
        as_large += int((((signs @ rows) ** 2).sum(1) >= observed - 1e-9).sum())
    return float((len(table) - 1) * observed / (rows**2).sum()), (1 + as_large) / (1 + FLIPS)


def spread_change(table: Outcomes, first: Outcomes) -> tuple[float, float]:
    """The variance less that of `first`, and its p by the jackknife over items."""
    (ours, our_others), (theirs, their_others) = _variances(table), _variances(first)
    error = math.sqrt((len(our_others) - 1) * (our_others - their_others).var())
    return ours - theirs, math.erfc(abs(ours - theirs) / error / math.sqrt(2)) if error else 1.0


def families(cells: Iterable[Cell]) -> dict[tuple[str, str, str], list[Cell]]:
    """By benchmark, family and rule."""
    groups = defaultdict(list)
    for cell in cells:
        if cell.family:
            groups[cell.benchmark, cell.family, cell.rule].append(cell)
    return {key: own for key, own in groups.items() if len(own) > 1}


def _changes(
    groups: Mapping[tuple[str, str, str], list[Cell]],
) -> dict[tuple[str, ...], tuple[str, str]]:
    """For each rule but a family's first: that first rule, and what this one does to the spread."""
    firsts: dict[tuple[str, ...], list[Cell]] = {}
    tests: dict[tuple[str, ...], tuple[str, float, float]] = {}
    for key, own in groups.items():
        first = firsts.setdefault(key[:2], own)
        if first is not own and [c.format for c in first] == [c.format for c in own]:
            tests[key] = (first[0].rule, *spread_change(_outcomes(own), _outcomes(first)))
    adjusted = holm([p for *_, p in tests.values()], len(tests))
    return {
        key: (rule, UNCLEAR if p >= ALPHA else NARROWS if change < 0 else WIDENS)
        for (key, (rule, change, _)), p in zip(tests.items(), adjusted, strict=True)
    }


def _outcomes(cells: Sequence[Cell]) -> Outcomes:
    return np.stack([cell.correct for cell in cells])


def prompt_spreads(cells: Iterable[Cell]) -> list[PromptSpread]:
    groups = families(cells)
    tests, changes = [cochran(_outcomes(own)) for own in groups.values()], _changes(groups)
    adjusted = holm([p for _, p in tests], len(tests))
    records: list[PromptSpread] = []
    for (key, own), (q, p), p_adjusted in zip(groups.items(), tests, adjusted, strict=True):
        accuracies = [cell.accuracy for cell in own]
        base = next((cell.accuracy for cell in own if cell.format == cell.family), None)
        against_rule, verdict = changes.get(key, (None, None))
        records.append(
            {
                "model": own[0].model,
                "benchmark": key[0],
                "family": key[1],
                "rule": key[2],
                "prompts": len(own),
                "lowest": min(accuracies),
                "median": median(accuracies),
                "highest": max(accuracies),
                "base": base,
                "base_rank": None if base is None else 1 + sum(a > base for a in accuracies),
                "spread": spread(_outcomes(own)),
                "q": q,
                "p": p,
                "p_adjusted": p_adjusted,
                "differ": p_adjusted < ALPHA,
                "against_rule": against_rule,
                "spread_verdict": verdict,
            }
        )
    return records
