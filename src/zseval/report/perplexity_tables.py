"""Tables of the measures that multiple choice lacks: perplexities, and a task's own metrics."""

import math
from collections.abc import Sequence

from zseval.analysis.cells import Cell
from zseval.analysis.changes import Change
from zseval.analysis.columns import Column
from zseval.analysis.comparison import Comparison, ModelPair
from zseval.analysis.measures import Measure
from zseval.analysis.run_analysis import Analysis
from zseval.analysis.targets import PERPLEXITY
from zseval.analysis.texts import (
    BYTE_PERPLEXITY,
    TEXT_BITS_PER_BYTE,
    TOKEN_PERPLEXITY,
    WORD_PERPLEXITY,
)
from zseval.names import in_words
from zseval.report import phrases
from zseval.report.document import BEST, Entry, Row, Table
from zseval.report.perplexities import (
    PERCENT_DECIMALS,
    figure,
    interval,
    judged_measure,
    place,
    quoted_measure,
    why_untested,
    window_lengths,
)
from zseval.report.phrases import capitalised, joined
from zseval.report.vocabulary import benchmark_title

PERPLEXITY_TABLES = ("perplexity", "perplexity-changes", "perplexities", "perplexity-groups")
_MEASURES_EXPLAINED = {
    PERPLEXITY: "Perplexity says how unlikely a model finds the right continuation.",
    WORD_PERPLEXITY: "Word perplexity says how unlikely a model finds a text, for each word.",
    TOKEN_PERPLEXITY: "Token perplexity compares only models with one tokenizer and window length.",
    BYTE_PERPLEXITY: "Byte perplexity is 2 to the power of the bits per byte.",
    TEXT_BITS_PER_BYTE: "Bits per byte are what a model needs to encode a text.",
}
_BENCHMARKS_EXPLAINED = {
    "wikitext": "WikiText by article is the figure that lm-eval reports.",
    "wikitext-joined": "WikiText joined is the figure that papers on quantisation report.",
}


def _task_metrics(measures: Sequence[Measure]) -> list[Measure]:
    return [measure for measure in measures if measure not in _MEASURES_EXPLAINED]


def _subject(measures: Sequence[Measure]) -> str:
    """Say what a table of these measures shows, for its title."""
    task_metrics = _task_metrics(measures)
    if not task_metrics:
        return "Perplexity"
    if len(task_metrics) == len(measures):
        return "The tasks' own metrics"
    return "Perplexity and the tasks' own metrics"


def explained(cells: Sequence[Cell], measures: Sequence[Measure]) -> str:
    """Explain these measures, and say which WikiText it is and how long each text's windows are."""
    sentences = [_MEASURES_EXPLAINED.get(measure, "") for measure in measures]
    if task_metrics := _task_metrics(measures):
        names = in_words(dict.fromkeys(measure.title for measure in task_metrics))
        sentences.append(f"The task's own code in lm-eval gives {names}.")
    lower_titles = [measure.title for measure in measures if not measure.higher_is_better]
    if len(lower_titles) == len(measures):
        sentences.append("Lower is better.")
    elif lower_titles:
        sentences.append(f"Lower is better in {in_words(dict.fromkeys(lower_titles))}.")
    sentences += [_BENCHMARKS_EXPLAINED.get(cell.benchmark.kind, "") for cell in cells]
    if lengths := window_lengths(cells):
        sentences.append(f"Texts are scored in windows of {in_words(lengths)} tokens.")
    return joined(dict.fromkeys(sentences))


def shown_measures(column: Column) -> list[Measure]:
    """Give the measure that people quote, if the runs can be compared in it, and the judged one."""
    if not column.first.further_measures:
        return []
    quoted = [quoted_measure(column.first), judged_measure(column.first)]
    measures = dict.fromkeys([*quoted, *column.first.task_values])
    return [measure for measure in measures if column.is_comparable_in(measure)]


def _entry(measure: Measure, cell: Cell, mark: str = "") -> Entry:
    return Entry(figure(measure, cell), interval(measure, cell), mark)


def _with_the_best_marked(column: Column, measure: Measure, labels: Sequence[str]) -> list[Entry]:
    cells = [column.headline_of(label) for label in column.cells]
    values = {cell.model: measure.of([cell]) for cell in cells if measure in cell.measures}
    best = max(values.values()) if measure.higher_is_better else min(values.values())
    entries = []
    for label in labels:
        if label not in values:
            entries.append(Entry("-"))
            continue
        is_best = len(values) > 1 and math.isclose(values[label], best)
        entries.append(_entry(measure, column.headline_of(label), BEST if is_best else ""))
    return entries


def side_by_side_tables(comparison: Comparison) -> list[Table]:
    """Give a row for each model, and a column for each benchmark's main measures."""
    labels = [analysis.label for analysis in comparison.analyses]
    header: Row = ["Model"]
    rows: list[Row] = [[phrases.model_entry(analysis)] for analysis in comparison.analyses]
    window_row: Row = ["Window, tokens"]
    item_row: Row = ["Items"]
    shown_cells = []
    measures = []
    for column in comparison.all_columns:
        cells = [column.headline_of(label) for label in column.cells]
        for measure in shown_measures(column):
            header.append(Entry(benchmark_title(column.first.benchmark), measure.title))
            entries = _with_the_best_marked(column, measure, labels)
            for row, entry in zip(rows, entries, strict=True):
                row.append(entry)
            window_row.append(" / ".join(window_lengths(cells)) or "-")
            item_row.append(f"{len(column.first):,}")
            shown_cells += cells
            measures.append(measure)
    if not measures:
        return []
    if window_lengths(shown_cells):
        rows.append(window_row)
    note = explained(shown_cells, measures)
    return [Table("perplexity", _subject(measures), header, [*rows, item_row], note, brief=True)]


def changes_tables(pairs: Sequence[ModelPair]) -> list[Table]:
    """Give the change from the base: in every measure for one pair, and else in the judged one."""
    rows: list[Row] = []
    changes: list[Change] = []
    shown_cells: list[Cell] = []
    shown = []
    notes = []
    for pair in pairs:
        for cells in pair.all_headline_pairs:
            base, other = cells
            measures = base.further_measures
            if measures and len(pairs) > 1:
                measures = [judged_measure(base)]
            for measure in measures:
                if measure not in other.measures:
                    continue
                change = pair.headline(measure, cells)
                if change is None and measure.counts_tokens:
                    notes.append(
                        "Token perplexity is left out where the runs' tokenizers or windows differ."
                    )
                    continue
                if change is None:
                    notes.append(f"There is no test where {why_untested(base, other)}.")
                else:
                    changes.append(change)
                row: Row = [benchmark_title(base.benchmark), measure.title]
                if len(pairs) > 1:
                    row.append(phrases.model_entry(pair.other))
                row += [f"{len(base):,}", figure(measure, base), figure(measure, other)]
                row.append(
                    phrases.percent_change_entry(change, PERCENT_DECIMALS) if change else "no test"
                )
                rows.append(row)
                shown_cells += cells
                shown.append(measure)
    if not rows:
        return []
    base_entry = phrases.model_entry(pairs[0].base)
    header: Row
    if len(pairs) == 1:
        other_entry = phrases.model_entry(pairs[0].other)
        header = ["Benchmark", "Measure", "Items", base_entry, other_entry, "Change"]
    else:
        header = ["Benchmark", "Measure", "Model", "Items", "Before", "After", "Change"]
    has_one_base = all(pair.base is pairs[0].base for pair in pairs)
    start = base_entry.text if has_one_base else "the start of each series"
    level = pairs[0].level
    note = joined(
        [
            f"Intervals are {phrases.confidence(level)}.",
            phrases.significance_note([change.test for change in changes]),
            *dict.fromkeys(notes),
            explained(shown_cells, shown),
        ]
    )
    title = f"{_subject(shown)}, and the change from {start}"
    return [
        Table("perplexity-changes", title, header, rows, note, labels=len(header) - 4, level=level)
    ]


def results_tables(analysis: Analysis) -> list[Table]:
    """Show every one of these measures, with its interval."""
    cells = [cell for cell in analysis.all_headlines if cell.further_measures]
    rows: list[Row] = [
        [place([cell]), measure.title, f"{len(cell):,}", _entry(measure, cell)]
        for cell in cells
        for measure in cell.further_measures
    ]
    if not rows:
        return []
    measures = [measure for cell in cells for measure in cell.further_measures]
    note = joined(["Intervals are 95%.", explained(cells, measures)])
    header = ["Benchmark", "Measure", "Items", "Value"]
    title = _subject(measures) if _task_metrics(measures) else "Every perplexity"
    return [Table("perplexities", title, header, rows, note, labels=2)]


def group_tables(analysis: Analysis) -> list[Table]:
    """Give a table for each benchmark without an accuracy that --group-by splits."""
    tables = []
    for whole in analysis.all_headlines:
        groups = [g for g in analysis.all_groups if g.cells[0].benchmark is whole.benchmark]
        if whole.has_accuracy or not groups:
            continue
        rows: list[Row] = []
        for name, (cell, *_) in groups:
            entries = [_entry(measure, cell) for measure in whole.measures]
            rows.append([name or "(none)", f"{len(cell):,}", *entries])
        header = ["Group", "Items", *(capitalised(measure.title) for measure in whole.measures)]
        title = f"{benchmark_title(whole.benchmark)} by {whole.benchmark.group_by}"
        tables.append(
            Table("perplexity-groups", title, header, rows, explained([whole], whole.measures))
        )
    return tables
