"""CORE's tables and its curve."""

import math
from collections.abc import Sequence

from zseval.analysis.cells import Cell, item_count
from zseval.analysis.changes import Change
from zseval.analysis.comparison import Comparison, ModelPair
from zseval.analysis.core import (
    CORE_MEASURES,
    CORE_SCORE,
    TaskState,
    baseline,
    is_whole,
    task_state,
)
from zseval.analysis.measures import ACCURACY
from zseval.report import phrases
from zseval.report.document import BEST, Entry, Row, Table
from zseval.report.phrases import capitalised, change_entry, joined, measure_entry
from zseval.tasks.catalog import CORE_TASKS

DECIMALS = CORE_SCORE.decimals
CENTRING_EXPLAINED = (
    "A task's centred score is 0 at its baseline and 1 with every answer right. CORE is their mean."
)
CORRECTION_EXPLAINED = "Corrected CORE takes the higher baselines that DCLM later gave three tasks."
_STATES = {
    TaskState.BELOW_BASELINE: "below",
    TaskState.AT_BASELINE: "no",
    TaskState.AT_CHANCE: "by guessing",
    TaskState.ABOVE: "yes",
}


def task_title(cell: Cell) -> str:
    return CORE_TASKS[cell.benchmark.kind].title


def tasks_in_words(cells: Sequence[Cell]) -> str:
    """Write "CORE's 22 tasks", or "20 of CORE's 22 tasks"."""
    all_tasks = f"CORE's {len(CORE_TASKS)} tasks"
    return all_tasks if is_whole(cells) else f"{len(cells)} of {all_tasks}"


def what_was_measured(cells: Sequence[Cell]) -> str:
    return f"{tasks_in_words(cells)}, {phrases.counted(item_count(cells), 'item')}"


def figure_name(cells: Sequence[Cell]) -> str:
    return "CORE" if is_whole(cells) else "partial CORE"


def _centred_entry(cells: Sequence[Cell], mark: str = "") -> Entry:
    estimate = CORE_SCORE.estimate(cells)
    return Entry(f"{estimate.value:z.{DECIMALS}f}", phrases.interval(estimate, DECIMALS), mark)


def tasks_table(cells: Sequence[Cell]) -> Table:
    """Give a row for each task of one run."""
    rows: list[Row] = [
        [
            task_title(cell),
            f"{len(cell):,}",
            f"{baseline(cell):.1f}",
            measure_entry(ACCURACY, [cell]),
            _centred_entry([cell]),
            _STATES[task_state(cell)],
        ]
        for cell in cells
    ]
    total = [capitalised(figure_name(cells)), f"{item_count(cells):,}"]
    rows.append([*total, "", "", _centred_entry(cells), ""])
    header = ["Task", "Items", "Baseline", "Accuracy", "Centred", "Above baseline?"]
    sentences = [
        f"Baselines and accuracies are in percent. {CENTRING_EXPLAINED} The last column goes by "
        "the accuracy's 95% interval."
    ]
    if any(task_state(cell) is TaskState.AT_CHANCE for cell in cells):
        sentences.append("“By guessing” is above the baseline, but not above chance.")
    title = f"{cells[0].model} on {tasks_in_words(cells)}"
    return Table("core-tasks", title, header, rows, joined(sentences), minor=(1, 2), brief=True)


def share_of_change(task: Change, task_count: int) -> float:
    """Give what one task's change in accuracy adds to the change in CORE."""
    return (CORE_SCORE.of(task.other_cells) - CORE_SCORE.of(task.base_cells)) / task_count


def task_changes(pair: ModelPair) -> list[Change]:
    """Give each task's change in accuracy, first those that move CORE most in its direction."""
    overall = pair.overall(CORE_SCORE)
    tasks = [change for change in pair.headlines(ACCURACY) if change.pairs[0] in overall.pairs]
    has_risen = overall.difference.value >= 0
    return sorted(tasks, key=lambda task: share_of_change(task, len(tasks)), reverse=has_risen)


def changes_table(pair: ModelPair) -> Table:
    """Show which tasks account for the change in CORE."""
    overall = pair.overall(CORE_SCORE)
    tasks = task_changes(pair)
    rows: list[Row] = [
        [
            task_title(task.base_cells[0]),
            f"{task.n:,}",
            f"{task.before:.1f}",
            f"{task.after:.1f}",
            change_entry(task.test),
            phrases.signed(share_of_change(task, len(tasks)), DECIMALS),
        ]
        for task in tasks
    ]
    figures = [f"{value:z.{DECIMALS}f}" for value in (overall.before, overall.after)]
    total = [capitalised(figure_name(overall.base_cells)), f"{overall.n:,}", *figures]
    rows.append([*total, "", change_entry(overall.test, DECIMALS)])
    base = phrases.model_entry(pair.base)
    other = phrases.model_entry(pair.other)
    header: Row = ["Task", "Items", base, other, "Change", "Adds to CORE"]
    note = joined(
        [
            f"{what_was_measured(overall.base_cells)}. The last column sums to the change in CORE.",
            phrases.significance_note([change.test for change in (*tasks, overall)]),
        ]
    )
    title = f"Each task's accuracy, %, and the change from {base.text} to {other.text}"
    return Table("core-changes", title, header, rows, note, minor=(1,), brief=True)


def runs_table(comparison: Comparison, changed_pairs: Sequence[ModelPair]) -> Table:
    """Give a row for each run, with its change in the pair in which it is the other model."""
    pair_by_run = {pair.other: pair for pair in changed_pairs}
    has_steps = any(analysis.info.step is not None for analysis in comparison.analyses)
    cells_by_run = {run: comparison.core_cells(run.label) for run in comparison.analyses}
    highest = max(CORE_SCORE.of(cells) for cells in cells_by_run.values())
    rows = []
    for run, cells in cells_by_run.items():
        row: Row = [phrases.model_entry(run)]
        if has_steps:
            row.append("-" if run.info.step is None else f"{run.info.step:,}")
        is_best = math.isclose(CORE_SCORE.of(cells), highest)
        for measure in CORE_MEASURES:
            estimate = measure.estimate(cells)
            mark = BEST if is_best and measure is CORE_SCORE else ""
            interval = phrases.interval(estimate, DECIMALS)
            row.append(Entry(f"{estimate.value:z.{DECIMALS}f}", interval, mark))
        pair = pair_by_run.get(run)
        row.append(change_entry(pair.overall(CORE_SCORE).test, DECIMALS) if pair else "")
        rows.append(row)

    cells = cells_by_run[comparison.analyses[0]]
    header = ["Run", "Step"] if has_steps else ["Model"]
    header += [capitalised(figure_name(cells)), "Corrected", "Change"]
    bases = {pair.base.label for pair in changed_pairs}
    start = bases.pop() if len(bases) == 1 else "the start of each series"
    note = joined(
        [
            f"{what_was_measured(cells)}. Changes count from {start}.",
            phrases.significance_note([pair.overall(CORE_SCORE).test for pair in changed_pairs]),
            CORRECTION_EXPLAINED,
        ]
    )
    return Table("core", capitalised(figure_name(cells)), header, rows, note, brief=True)
