"""CORE: the mean over its tasks of (accuracy - baseline) / (100 - baseline)."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from zseval.analysis.cells import Cell
from zseval.analysis.changes import CellPair
from zseval.analysis.measures import ACCURACY, Measure
from zseval.stats.counts import count_difference
from zseval.stats.estimates import ALPHA, Estimate, ItemValues
from zseval.stats.weighted_means import Part, weighted_mean
from zseval.tasks.catalog import CORE_TASKS
from zseval.types import CORE, Counts


def core_cells(cells: Iterable[Cell]) -> list[Cell]:
    """Pick the cells of CORE's tasks. A task that was run under two names counts once."""
    by_task: dict[str, Cell] = {}
    for cell in cells:
        if cell.benchmark.kind in CORE_TASKS:
            by_task.setdefault(cell.benchmark.kind, cell)
    return list(by_task.values())


def core_pairs(pairs: Sequence[CellPair]) -> list[CellPair]:
    """Pick the pairs of one task. The two HellaSwags share their items, but are two tasks."""
    of_one_task = [pair for pair in pairs if pair.base.benchmark.kind == pair.other.benchmark.kind]
    bases = core_cells(pair.base for pair in of_one_task)
    return [pair for pair in of_one_task if pair.base in bases]


def is_whole(cells: Sequence[Cell]) -> bool:
    return len(cells) == len(CORE_TASKS)


def baseline(cell: Cell) -> float:
    return CORE_TASKS[cell.benchmark.kind].baseline


def corrected_baseline(cell: Cell) -> float:
    corrected = CORE_TASKS[cell.benchmark.kind].corrected_baseline
    return baseline(cell) if corrected is None else corrected


@dataclass(frozen=True, kw_only=True, eq=False)
class CoreMeasure(Measure):
    """A mean of centred accuracies. Of one cell, it is that task's centred score."""

    baseline_of: Callable[[Cell], float]

    def key(self, cells: Sequence[Cell]) -> str:
        """Name the figure for programs, so that a part of CORE never passes for the whole."""
        return self.name if is_whole(cells) else self.name.replace(CORE, f"{CORE}/partial")

    def estimate(self, cells: Sequence[Cell]) -> Estimate:
        if len(cells) == 1:
            (cell,) = cells
            accuracy = ACCURACY.estimate(cells)
            zero = self.baseline_of(cell)
            value, low, high = ((percent - zero) / (100 - zero) for percent in accuracy[:3])
            return Estimate(value, low, high, accuracy.standard_error / (100 - zero))
        parts = []
        for cell in cells:
            error = ACCURACY.estimate([cell]).standard_error
            parts.append(self._part(cell, cell.correct, error))
        mean = weighted_mean(self.of(cells), parts, ALPHA)
        return mean._replace(high=min(mean.high, 1.0))

    def difference(
        self, base: Sequence[Cell], other: Sequence[Cell], level: float = ALPHA
    ) -> Estimate:
        changes = [
            after.correct - before.correct for before, after in zip(base, other, strict=True)
        ]
        if len(base) == 1:  # it is the task's accuracy on another scale, and so has the same test
            scale = 1 / (100 - self.baseline_of(base[0]))
            points = count_difference(changes, level)
            value, low, high, error = (scale * figure for figure in points[:4])
            return Estimate(value, low, high, error, points.p, level)
        parts = []
        for cell, change in zip(base, changes, strict=True):
            error = count_difference([change]).standard_error
            parts.append(self._part(cell, change, error))
        return weighted_mean(self.of(other) - self.of(base), parts, level)

    def percent_change(
        self, base: Sequence[Cell], other: Sequence[Cell], level: float = ALPHA
    ) -> None:
        """Give none, since CORE can be zero or less."""

    def _part(self, cell: Cell, values: Counts, error_in_points: float) -> Part:
        error = error_in_points / (100 - self.baseline_of(cell))
        return Part(values.astype(float), cell.rows_by_item, error)

    def _values(self, cells: Sequence[Cell]) -> list[ItemValues]:
        return [self.item_values(cell) for cell in cells]


def _measure(name: str, title: str, baseline_of: Callable[[Cell], float]) -> CoreMeasure:
    def centred(cell: Cell) -> ItemValues:
        zero = baseline_of(cell)
        return ItemValues((100.0 * cell.correct - zero) / (100 - zero))

    return CoreMeasure(
        name=name,
        title=title,
        item_values=centred,
        baseline_of=baseline_of,
        lowest=-math.inf,
        decimals=4,
        points_in_a_unit=100.0,
    )


CORE_SCORE = _measure(CORE, "CORE", baseline)
CORRECTED_CORE = _measure(f"{CORE}/corrected", "corrected CORE", corrected_baseline)
CORE_MEASURES = (CORE_SCORE, CORRECTED_CORE)


class TaskState(Enum):
    """Where the 95% interval of a task's accuracy lies."""

    BELOW_BASELINE = auto()
    AT_BASELINE = auto()
    AT_CHANCE = auto()  # three tasks have baselines that guessing beats
    ABOVE = auto()


def task_state(cell: Cell) -> TaskState:
    accuracy = ACCURACY.estimate([cell])
    if accuracy.high < baseline(cell):
        return TaskState.BELOW_BASELINE
    if accuracy.low <= baseline(cell):
        return TaskState.AT_BASELINE
    return TaskState.AT_CHANCE if accuracy.low <= cell.chance else TaskState.ABOVE
