"""Tables with a row for each system. Every figure in them is on the items that they share."""

from collections.abc import Sequence
from typing import NamedTuple

from zseval.analysis.changes import Change
from zseval.analysis.compare.columns import Column, with_accuracy
from zseval.analysis.compare.comparison import Comparison
from zseval.analysis.compare.pairs import Pair
from zseval.analysis.compare.systems import System
from zseval.analysis.summaries.summary import Summary, window_lengths
from zseval.kinds.cell import Cell, item_count, mean_chance
from zseval.kinds.loss import LOSS
from zseval.kinds.measure import ACCURACY, BITS_PER_BYTE, Measure
from zseval.report.document import BEST, Entry, Row, Table
from zseval.report.phrases import (
    capitalised,
    confidence,
    items_of,
    joined,
    listed,
    significance_note,
    titles,
)
from zseval.report.tables.entries import (
    SD_EXPLAINED,
    change_entry,
    entry_with_seeds,
    result_entry,
    system_entry,
    without_empty_columns,
)
from zseval.report.vocabulary import measures_explained, terms_explained, what_a_figure_is
from zseval.stats.estimates import ALPHA

_MOST_BENCHMARKS_AT_A_GLANCE = 12
BOLD_MEANS = "Bold marks the best, and whatever is not significantly behind it."


class TabledFigure(NamedTuple):
    """What one column of a table is of."""

    heading: Entry
    measure: Measure
    columns: Sequence[Column]

    @property
    def cells(self) -> list[Cell]:
        return [column.first for column in self.columns]


def figures_of_benchmarks(columns: Sequence[Column]) -> list[TabledFigure]:
    figures = []
    for column in columns:
        for measure in column.first.shown_measures if column.first.measures else ():
            if column.is_comparable_in(measure) or not measure.counts_tokens:
                what = what_a_figure_is(measure, column.headlines)
                figures.append(
                    TabledFigure(Entry(column.first.benchmark.title, what), measure, [column])
                )
    return figures


def figures_of_summary(summary: Summary) -> list[TabledFigure]:
    figures = [TabledFigure(Entry(summary.title), summary.measure, summary.columns)]
    for form in summary.other_forms:
        figures.append(TabledFigure(Entry(capitalised(form.title)), form, summary.columns))
    return figures


def figures_over_several(comparison: Comparison) -> list[TabledFigure]:
    """Give the figures that are of several benchmarks."""
    summaries = [summary for summary in comparison.tabled_summaries if len(summary.columns) > 1]
    return [figure for summary in summaries for figure in figures_of_summary(summary)]


def has_many_benchmarks(comparison: Comparison) -> bool:
    return len(comparison.columns) > _MOST_BENCHMARKS_AT_A_GLANCE


def figures_of_losses(comparison: Comparison) -> list[TabledFigure]:
    return [
        TabledFigure(Entry(column.first.benchmark.title, LOSS.title), LOSS, [column])
        for column in comparison.loss_columns
    ]


def marks_of(comparison: Comparison, figure: TabledFigure) -> dict[System, str]:
    """Mark the best, and any that may be as good. With no rival or no test, none is marked."""
    ranked, best, close, _ = comparison.standing(figure.measure, figure.columns)
    has_tests = figure.measure.has_items or comparison.has_seeds
    is_ranked = has_tests and len(ranked) > 1
    return dict.fromkeys(best + close, BEST) if is_ranked else {}


def item_count_of(figure: TabledFigure) -> str:
    return f"{item_count(figure.cells):,}" if figure.measure.has_items else "-"


def _column_of(comparison: Comparison, figure: TabledFigure) -> list[Entry]:
    marks = marks_of(comparison, figure)
    entry_of = entry_with_seeds if comparison.has_seeds else result_entry
    entries = []
    for system in comparison.systems:
        if system.has(figure.measure, figure.columns):
            mark = marks.get(system, "")
            entries.append(entry_of(system.result(figure.measure, figure.columns), mark))
        else:
            entries.append(Entry("-"))
    return entries


def _rows_of_facts(figures: Sequence[TabledFigure]) -> list[Row]:
    chances = [
        f"{mean_chance(figure.cells):.1f}" if figure.measure is ACCURACY else "-"
        for figure in figures
    ]
    windows = [
        " / ".join(window_lengths(cell for column in figure.columns for cell in column.headlines))
        for figure in figures
    ]
    rows: list[Row] = []
    if set(chances) != {"-"}:
        rows.append(["Chance", *chances])
    if any(windows):
        rows.append(["Window, tokens", *(window or "-" for window in windows)])
    return [*rows, ["Items", *map(item_count_of, figures)]]


def explained(comparison: Comparison, figures: Sequence[TabledFigure]) -> str:
    """Explain the terms of these figures, and no others."""
    cells = [cell for figure in figures for column in figure.columns for cell in column.headlines]
    measures = [figure.measure for figure in figures]
    return joined(
        [
            SD_EXPLAINED if comparison.has_seeds else "",
            measures_explained(measures, cells),
            terms_explained(cells, comparison.analyses),
        ]
    )


def headlines_table(comparison: Comparison) -> Table:
    """Give a column for each benchmark's main figures, and for the summaries of several."""
    figures = figures_of_benchmarks(comparison.columns) + figures_over_several(comparison)
    figures += figures_of_losses(comparison)
    columns = [_column_of(comparison, figure) for figure in figures]
    rows: list[Row] = [
        [system_entry(system), *(column[place] for column in columns)]
        for place, system in enumerate(comparison.systems)
    ]
    accuracies = [figure for figure in figures if figure.measure is ACCURACY]
    notes = []
    if accuracies and accuracies != figures:
        notes.append("Accuracy is in percent.")
    for mean in accuracies:
        if 1 < len(mean.columns) < len(with_accuracy(comparison.columns)):
            notes.append(f"The mean is over {listed(titles(mean.cells))}.")
    return Table(
        "headlines",
        "Accuracy, %" if accuracies == figures else "Main figures",
        ["Recipe" if comparison.has_seeds else "Model", *(figure.heading for figure in figures)],
        [*rows, *_rows_of_facts(figures)],
        joined([*notes, explained(comparison, figures)]),
        brief=not comparison.has_seeds,
        bold_means=BOLD_MEANS,
        measured=[column.first for column in comparison.columns],
    )


def summary_figures(comparison: Comparison) -> list[TabledFigure]:
    """Give each summary, then the right answers' bits over the most benchmarks, and any loss."""
    figures = []
    for summary in comparison.summaries:
        heading = Entry(summary.title, "" if summary.own_measures else summary.measure.title)
        figures.append(TabledFigure(heading, summary.measure, summary.columns))
    if bits := comparison.bits_summary:
        figures.append(
            TabledFigure(Entry("Right answers", bits.measure.title), bits.measure, bits.columns)
        )
    return figures + figures_of_losses(comparison)


def _start_of(pairs: Sequence[Pair]) -> str:
    bases = {pair.base.name for pair in pairs}
    return bases.pop() if len(bases) == 1 else "the start of each series"


def summaries_table(comparison: Comparison, pairs: Sequence[Pair], name: str) -> Table:
    """Give each summary's figure, and its change in the pair in which a system is the other."""
    figures = summary_figures(comparison)
    pair_of = {pair.other: pair for pair in pairs}
    header: Row = ["Run", "Step"]
    for figure in figures:
        header += [figure.heading, "Change"]
    columns = [_column_of(comparison, figure) for figure in figures]
    rows = []
    changes = []
    for place, system in enumerate(comparison.systems):
        row: Row = [system_entry(system), "-" if system.step is None else f"{system.step:,}"]
        pair = pair_of.get(system)
        for figure, column in zip(figures, columns, strict=True):
            change = pair.change(figure.measure, figure.columns) if pair else None
            row += [column[place], change_entry(change) if pair else ""]
            changes += [change] if change else []
        rows.append(row)
    header, rows = without_empty_columns(header, rows)

    sentences = []
    for summary in comparison.summaries:
        facts = f"{capitalised(summary.scope)}: {items_of(summary.cells)}"
        if summary.measure is ACCURACY:
            facts += f", accuracy in percent, chance {mean_chance(summary.cells):.1f}%"
        sentences.append(f"{facts}.")
    if pairs:
        sentences.append(f"Changes count from {_start_of(pairs)}.")
    if pairs and comparison.level != ALPHA:
        sentences.append(
            f"Only they have {confidence(comparison.level)} intervals; the others are 95%."
        )
    sentences += [significance_note([c.test for c in changes]), explained(comparison, figures)]
    return Table(
        name,
        "Each step" if "Step" in header and pairs else "In all",
        header,
        rows,
        joined(sentences),
        brief=True,
        level=comparison.level,
        bold_means=BOLD_MEANS,
        measured=[column.first for column in comparison.shared_columns],
    )


def differences_table(comparison: Comparison, pairs: Sequence[Pair]) -> Table:
    """Give each other system's change from its base, on each benchmark and in each summary."""
    figures = [
        TabledFigure(Entry(column.first.benchmark.title), column.first.main_measure, [column])
        for column in comparison.shared_columns
        if column.first.measures
    ]
    figures += [
        figure
        for figure in summary_figures(comparison)
        if len(figure.columns) > 1 or figure.measure in (BITS_PER_BYTE, LOSS)
    ]
    rows: list[Row] = []
    changes: list[Change | None] = []
    for pair in pairs:
        of_pair = [pair.change(figure.measure, figure.columns) for figure in figures]
        rows.append([system_entry(pair.other), *map(change_entry, of_pair)])
        changes += of_pair
    header: Row = ["Recipe" if comparison.has_seeds else "Model"]
    for heading, measure, _ in figures:
        header.append(Entry(heading.text, "" if measure.points_in_a_unit else measure.title))
    measures = [figure.measure for figure in figures]
    cells = [column.first for column in comparison.shared_columns]
    note = joined(
        [
            "Changes in accuracy are in points." if ACCURACY in measures else "",
            significance_note([change.test for change in changes if change]),
            measures_explained(measures, cells),
        ]
    )
    title = f"Change from {_start_of(pairs)}"
    return Table(
        "differences", title, header, rows, note, brief=True, level=comparison.level, measured=cells
    )
