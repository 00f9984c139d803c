"""CORE: the mean over its tasks of (accuracy - baseline) / (100 - baseline)."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from zseval.analysis.compare.columns import Column
from zseval.analysis.summaries.summary import Summary
from zseval.grouping import grouped
from zseval.kinds.cell import Cell
from zseval.kinds.measure import ACCURACY, Cells, Measure, Measured
from zseval.stats.estimates import ALPHA, Estimate, ItemValues
from zseval.stats.seeds import table_row
from zseval.stats.weighted_means import Part, weighted_mean
from zseval.tasks.catalog import CORE_TASKS
from zseval.types import CORE, Floats


def core_cells(cells: Iterable[Cell]) -> list[Cell]:
    """Pick the cells of CORE's tasks. A task that was run under two names counts once."""
    by_task: dict[str, Cell] = {}
    for cell in cells:
        if cell.benchmark.is_of_core:
            by_task.setdefault(cell.benchmark.kind, cell)
    return list(by_task.values())


def is_whole(cells: Cells) -> bool:
    return len(cells) == len(CORE_TASKS)


def tasks_in_words(cells: Cells) -> str:
    """Write "CORE's 22 tasks", or "20 of CORE's 22 tasks"."""
    all_tasks = f"CORE's {len(CORE_TASKS)} tasks"
    return all_tasks if is_whole(cells) else f"{len(cells)} of {all_tasks}"


def baseline(cell: Measured) -> float:
    return CORE_TASKS[cell.benchmark.kind].baseline


def corrected_baseline(cell: Measured) -> float:
    corrected = CORE_TASKS[cell.benchmark.kind].corrected_baseline
    return baseline(cell) if corrected is None else corrected


def _percentages(cell: Measured) -> Floats:
    """Give 100 for each right answer and 0 for a wrong one, or their mean over some steps."""
    (values,) = ACCURACY.values([cell])
    return table_row(values)


@dataclass(frozen=True, kw_only=True, eq=False)
class _CoreMeasure(Measure):
    """A mean of centred accuracies. Of one cell, it is that task's centred score."""

    baseline_of: Callable[[Measured], float]

    def key(self, cells: Cells) -> str:
        """Name the figure for programs, so that a part of CORE never passes for the whole."""
        return self.name if is_whole(cells) else self.name.replace(CORE, f"{CORE}/partial")

    def title_of(self, cells: Cells) -> str:
        return self.title if is_whole(cells) else f"partial {self.title}"

    def applies_to(self, cell: Measured) -> bool:
        return cell.benchmark.is_of_core

    def values(self, cells: Cells) -> list[ItemValues]:
        centred = []
        for cell in cells:
            zero = self.baseline_of(cell)
            centred.append(ItemValues((_percentages(cell) - zero) / (100 - zero)))
        return centred

    def estimate(self, cells: Cells) -> Estimate:
        if len(cells) == 1:
            zero = self.baseline_of(cells[0])
            return ACCURACY.estimate(cells).shifted(-zero).scaled(1 / (100 - zero))
        parts = []
        for cell in cells:
            error = ACCURACY.estimate([cell]).standard_error
            parts.append(self._part(cell, _percentages(cell), error))
        mean = weighted_mean(self.of(cells), parts, ALPHA)
        return mean._replace(high=min(mean.high, 1.0))

    def mean_difference(self, base: Cells, other: Cells, level: float) -> Estimate:
        if len(base) == 1:  # it is the task's accuracy on another scale, and so has the same test
            in_points = ACCURACY.mean_difference(base, other, level)
            return in_points.scaled(1 / (100 - self.baseline_of(base[0])))
        parts = []
        for before, after in zip(base, other, strict=True):
            error = ACCURACY.mean_difference([before], [after], ALPHA).standard_error
            parts.append(self._part(before, _percentages(after) - _percentages(before), error))
        return weighted_mean(self.of(other) - self.of(base), parts, level)

    def percent_change(self, of_means: Estimate, base_figure: float) -> None:
        """Give none, since CORE can be zero or less."""

    def seed_tables(self, cells_by_run: Sequence[Cells]) -> list[Floats]:
        """Add up the tables of tasks that ask the same items, as the two HellaSwags do.

        Their errors are not independent. The tables are scaled so that their mean stays the same.
        """
        tables = super().seed_tables(cells_by_run)
        cells = cells_by_run[0]
        by_items = grouped(range(len(cells)), lambda index: tuple(cells[index].rows_by_item))
        scale = len(by_items) / len(tables)
        return [
            scale * np.sum([tables[index] for index in indices], axis=0)
            for indices in by_items.values()
        ]

    def _part(self, cell: Measured, values: Floats, error_in_points: float) -> Part:
        error = error_in_points / (100 - self.baseline_of(cell))
        return Part(values, cell.rows_by_item, error)


CORE_SCORE = _CoreMeasure(
    name=CORE,
    baseline_of=baseline,
    lowest=-math.inf,
    points_in_a_unit=100.0,
    title="CORE",
    explained=(
        "CORE is the mean of its tasks' centred scores, which are 0 at a task's baseline and 1 "
        "with every answer right."
    ),
    decimals=4,
)
CORRECTED_CORE = replace(
    CORE_SCORE,
    name=f"{CORE}/corrected",
    baseline_of=corrected_baseline,
    title="corrected CORE",
    explained="Corrected CORE takes the higher baselines that DCLM later gave three tasks.",
)


def core_summaries(columns: Sequence[Column]) -> list[Summary]:
    # The two HellaSwags share their items, and so may share a column, but they are two tasks.
    of_one_task = [
        column for column in columns if len({cell.benchmark.kind for cell in column.headlines}) == 1
    ]
    cells = core_cells(column.first for column in of_one_task)
    if not cells:
        return []
    name = CORE_SCORE.title_of(cells)
    partial = f"This is {tasks_in_words(cells)}, so it is not comparable with a whole CORE."
    summary = Summary(
        measure=CORE_SCORE,
        columns=[column for column in of_one_task if column.first in cells],
        title=name[0].upper() + name[1:],
        scope=f"on {tasks_in_words(cells)}",
        unit=f"in {name}",
        is_told=len(cells) > 1,  # of one task, its accuracy is the better figure
        other_forms=(CORRECTED_CORE,),
        shows_shares=True,
        caveat="" if is_whole(cells) else partial,
    )
    return [summary]
