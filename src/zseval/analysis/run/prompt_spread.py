"""How much of a score is the prompt. A table here holds 0 and 1, and is (prompts, items)."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from zseval.grouping import grouped
from zseval.kinds.cell import Cell
from zseval.stats.estimates import Z_95, Estimate
from zseval.stats.verdicts import Test, judge
from zseval.types import Counts, Floats

FLIPS = 4000
_FLIPS_AT_ONCE = 250


class SpreadChange(NamedTuple):
    """What a rule does to the spread that the same prompts have under their first rule."""

    first_rule: str
    spread_before: float
    test: Test  # a narrower spread counts as better


@dataclass(frozen=True)
class PromptSpread:
    """One benchmark and rule, over a format and its variants or over a folder of templates."""

    cells: Sequence[Cell]
    spread: float  # the prompts' standard deviation in points, without the items' noise
    test: Test  # of whether the prompts differ at all; its value is Cochran's Q
    change: SpreadChange | None

    @property
    def accuracies(self) -> list[float]:
        return [cell.accuracy for cell in self.cells]

    @property
    def usual(self) -> Cell | None:
        """Give the cell of the format that was reworded. A folder of templates has none."""
        return next((cell for cell in self.cells if cell.method.format == cell.prompt_family), None)

    def rank_of(self, cell: Cell) -> int:
        return 1 + sum(accuracy > cell.accuracy for accuracy in self.accuracies)


def _centred(table: Counts) -> Floats:
    """Give a row for each item, less that item's mean over the prompts."""
    return np.asarray((table - table.mean(0)).T)


def _variances(table: Counts) -> tuple[float, Floats]:
    """Give the prompts' variance without item noise, and the same with each item left out.

    It equals (MS_prompts - MS_residual) / n, which is the mean product of two different items'
    rows. In that form an item is cheap to leave out.
    """
    rows = _centred(table)
    items, prompts = rows.shape
    if items < 3:
        return 0.0, np.zeros(items)
    total = rows.sum(0)
    squares = (rows**2).sum(1)
    products = total @ total - squares.sum()
    products_without_item = products - 2 * (rows @ total - squares)
    variance = products / (items * (items - 1) * (prompts - 1))
    return float(variance), products_without_item / ((items - 1) * (items - 2) * (prompts - 1))


def spread(table: Counts) -> float:
    variance, _ = _variances(table)
    return 100 * math.sqrt(max(0.0, variance))


def cochran(table: Counts) -> Estimate:
    """Give Cochran's Q, with a p from sign flips.

    Its chi-squared law needs equally correlated prompts, and variants come in clusters.
    """
    rows = _centred(table)
    rows = rows[rows.any(1)]  # an item on which all prompts agree says nothing
    q = 0.0
    p = 1.0
    if len(rows) > 0:
        observed = (rows.sum(0) ** 2).sum()
        generator = np.random.default_rng(0)
        as_large = 0
        for _ in range(FLIPS // _FLIPS_AT_ONCE):
            signs = generator.choice([-1.0, 1.0], (_FLIPS_AT_ONCE, len(rows)))
            as_large += int((((signs @ rows) ** 2).sum(1) >= observed - 1e-9).sum())
        q = float((len(table) - 1) * observed / (rows**2).sum())
        p = (1 + as_large) / (1 + FLIPS)
    return Estimate(q, -math.inf, math.inf, math.inf, p)


def _variance_change(before: Counts, after: Counts) -> Estimate:
    """Give the change in the prompts' variance, with its error by the jackknife over items."""
    variance_before, without_item_before = _variances(before)
    variance_after, without_item_after = _variances(after)
    changes_without_item = without_item_after - without_item_before
    error = math.sqrt((len(changes_without_item) - 1) * changes_without_item.var())
    change = variance_after - variance_before
    p = math.erfc(abs(change) / error / math.sqrt(2)) if error else 1.0
    return Estimate(change, change - Z_95 * error, change + Z_95 * error, error, p)


def _table(cells: Sequence[Cell]) -> Counts:
    return np.stack([cell.correct for cell in cells])


def _spread_changes(families: Sequence[list[Cell]]) -> dict[int, SpreadChange]:
    """Test each family against the same prompts under their first rule. The keys are positions."""
    first_of_prompts: dict[tuple[str, ...], list[Cell]] = {}
    firsts: dict[int, list[Cell]] = {}
    for position, cells in enumerate(families):
        prompts = (cells[0].benchmark.name, *(cell.method.format for cell in cells))
        first = first_of_prompts.setdefault(prompts, cells)
        if first is not cells:
            firsts[position] = first
    differences = [
        _variance_change(_table(first), _table(families[position]))
        for position, first in firsts.items()
    ]
    tests = judge(differences, higher_is_better=False)
    return {
        position: SpreadChange(first[0].method.rule, spread(_table(first)), test)
        for (position, first), test in zip(firsts.items(), tests, strict=True)
    }


def prompt_spreads(cells: Iterable[Cell]) -> list[PromptSpread]:
    """Give the spread of each benchmark, family of prompts and rule that has several prompts."""
    groups = grouped(
        [cell for cell in cells if cell.prompt_family],
        lambda cell: (cell.benchmark.name, cell.prompt_family, cell.method.rule),
    )
    families = [members for members in groups.values() if len(members) > 1]
    tests = judge([cochran(_table(members)) for members in families])
    changes = _spread_changes(families)
    return [
        PromptSpread(members, spread(_table(members)), tests[position], changes.get(position))
        for position, members in enumerate(families)
    ]
