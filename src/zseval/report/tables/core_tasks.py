"""CORE's tasks, each beside its baseline."""

from zseval.analysis.run.analysis import Analysis
from zseval.analysis.summaries.core_score import CORE_SCORE, baseline, core_cells, tasks_in_words
from zseval.kinds.cell import Cell
from zseval.kinds.measure import ACCURACY
from zseval.report.document import Row, Table
from zseval.report.phrases import capitalised, joined
from zseval.report.tables.entries import accuracy_entry, measure_entry
from zseval.tasks.catalog import CORE_TASKS

_BY_GUESSING = "by guessing"


def _is_above_baseline(cell: Cell) -> str:
    """Say where the 95% interval of a task's accuracy lies."""
    accuracy = ACCURACY.estimate([cell])
    if accuracy.high < baseline(cell):
        return "below"
    if accuracy.low <= baseline(cell):
        return "no"
    return _BY_GUESSING if accuracy.low <= cell.chance else "yes"  # guessing beats three baselines


def core_tables(analysis: Analysis) -> list[Table]:
    """Give a row for each task of one run, if it has several."""
    cells = core_cells(analysis.headlines)
    if len(cells) < 2:
        return []
    states = [_is_above_baseline(cell) for cell in cells]
    rows: list[Row] = [
        [
            CORE_TASKS[cell.benchmark.kind].title,
            f"{len(cell):,}",
            f"{baseline(cell):.1f}",
            accuracy_entry([cell]),
            measure_entry(CORE_SCORE, [cell]),
            state,
        ]
        for cell, state in zip(cells, states, strict=True)
    ]
    header = ["Task", "Items", "Baseline", "Accuracy", "Centred", "Above baseline?"]
    sentences = [
        f"{states.count('yes')} of the {len(cells)} tasks are significantly above both "
        "baseline and chance, by the accuracy's 95% interval.",
        f"Baselines and accuracies are in percent. {CORE_SCORE.explained}",
    ]
    if _BY_GUESSING in states:
        sentences.append("“By guessing” is above the baseline, but not above chance.")
    title = capitalised(tasks_in_words(cells))
    return [Table("core-tasks", title, header, rows, joined(sentences), minor=(1, 2), brief=True)]
