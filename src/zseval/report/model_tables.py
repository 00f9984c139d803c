"""Tables that set models side by side. Every figure in them is on the items that they share."""

import math
from collections.abc import Sequence

from zseval.analysis.cells import Cell, item_count, mean_chance
from zseval.analysis.changes import Change
from zseval.analysis.columns import Column
from zseval.analysis.comparison import Comparison, ModelPair
from zseval.analysis.measures import ACCURACY, BITS_PER_BYTE, MEASURES
from zseval.grouping import grouped
from zseval.report import phrases
from zseval.report.document import BEST, Entry, Row, Table
from zseval.report.phrases import accuracy_entry, change_entry, joined, percent_change_entry
from zseval.report.run_tables import changes_table
from zseval.report.vocabulary import (
    BITS_EXPLAINED,
    benchmark_title,
    family_title,
    method_title,
    method_with_shots,
    terms_explained,
)


def _headlines(column: Column) -> list[Cell]:
    return [column.headline_of(label) for label in column.cells]


def _headline_if_any(column: Column, label: str) -> list[Cell]:
    return [column.headline_of(label)] if column.holds(label) else []


def _heading(column: Column) -> Entry:
    return Entry(benchmark_title(column.first.benchmark), method_with_shots(_headlines(column)))


def _with_the_best_marked(cells_by_run: Sequence[Sequence[Cell]]) -> list[Entry]:
    """Give one column of accuracies. A run that lacks the column has no cells."""
    accuracies = [ACCURACY.of(cells) for cells in cells_by_run if cells]
    entries = []
    for cells in cells_by_run:
        is_ranked = bool(cells) and len(accuracies) > 1
        is_best = is_ranked and math.isclose(ACCURACY.of(cells), max(accuracies))
        entries.append(accuracy_entry(cells, BEST if is_best else ""))
    return entries


def accuracy_table(comparison: Comparison) -> Table:
    """Give a row for each model, and a column for each benchmark's main figure."""
    labels = [analysis.label for analysis in comparison.analyses]
    header: Row = ["Model"]
    columns: list[list[list[Cell]]] = []  # by column, then by run
    for column in comparison.columns:
        header.append(_heading(column))
        columns.append([_headline_if_any(column, label) for label in labels])
    notes = []
    if len(comparison.mean_columns) > 1:
        header.append("Mean")
        columns.append([comparison.mean_cells(label) for label in labels])
        if len(comparison.mean_columns) < len(comparison.columns):
            firsts = [column.first for column in comparison.mean_columns]
            notes.append(f"The mean is over {phrases.listed(phrases.titles(firsts))}.")

    entries = [_with_the_best_marked(column) for column in columns]
    rows: list[Row] = [
        [phrases.model_entry(analysis), *(column[row] for column in entries)]
        for row, analysis in enumerate(comparison.analyses)
    ]
    measured = [next(cells for cells in column if cells) for column in columns]
    rows.append(["Chance", *(f"{mean_chance(cells):.1f}" for cells in measured)])
    rows.append(["Items", *(f"{item_count(cells):,}" for cells in measured)])
    shown = [cell for column in comparison.columns for cell in _headlines(column)]
    note = joined([*notes, terms_explained(shown, comparison.analyses)])
    return Table("headlines", "Accuracy, %", header, rows, note, brief=True)


def differences_tables(comparison: Comparison) -> list[Table]:
    """Give a row for each model, with its change from the base on each benchmark."""
    pairs = comparison.accuracy_pairs
    if not pairs:
        return []
    base = pairs[0].base.label
    columns = [c for c in comparison.columns if any(c in p.columns for p in pairs)]
    rows: list[Row] = []
    tests = []
    for pair in pairs:
        changes = dict(zip(pair.columns, pair.headlines(ACCURACY), strict=True))
        row: Row = [phrases.model_entry(pair.other)]
        row += [change_entry(changes[c].test) if c in changes else "-" for c in columns]
        # A mean over fewer benchmarks than the column's heading stands for would mislead.
        is_whole = pair.columns == columns
        if len(columns) > 1:
            row.append(change_entry(pair.overall(ACCURACY).test) if is_whole else "-")
        row.append(percent_change_entry(pair.overall_bits) if is_whole else "-")
        rows.append(row)
        shown = [*changes.values(), pair.overall(ACCURACY), pair.overall_bits]
        tests += [change.test for change in shown if change]
    header: Row = ["Model", *phrases.titles([column.first for column in columns])]
    if len(columns) > 1:
        header.append("Mean")
    header.append("Bits per byte")
    note = joined([phrases.significance_note(tests), BITS_EXPLAINED])
    title = f"Change from {base}: accuracy in points, and bits per byte in percent"
    return [Table("differences", title, header, rows, note, brief=True, level=comparison.level)]


def _count_of_items(count: int, change: Change, show: str) -> Entry:
    """Give a count that leads to its items in the page's browser."""
    base, other = change.pairs[0]
    state = {"show": show, "base": base.model, "other": other.model}
    if not change.is_mean:
        state["benchmark"] = base.benchmark.name
    return Entry(f"{count:,}", items=state)


def pair_table(comparison: Comparison, pair: ModelPair) -> Table:
    """Give a row for each benchmark, with both accuracies and what changed."""
    changes = [
        (accuracy, pair.headline(BITS_PER_BYTE, accuracy.pairs[0]))
        for accuracy in pair.headlines(ACCURACY)
    ]
    if len(pair.columns) > 1:
        changes.append((pair.overall(ACCURACY), pair.overall_bits))
    rows: list[Row] = []
    for accuracy, bits in changes:
        method = "" if accuracy.is_mean else method_with_shots(accuracy.pairs[0])
        row: Row = [
            Entry(phrases.benchmark_name(accuracy.base_cells), method),
            f"{accuracy.n:,}",
            f"{mean_chance(accuracy.base_cells):.1f}",
            f"{accuracy.before:.1f}",
            f"{accuracy.after:.1f}",
            change_entry(accuracy.test),
            _count_of_items(accuracy.flips.fixed, accuracy, "fixed"),
            _count_of_items(accuracy.flips.broken, accuracy, "broken"),
            percent_change_entry(bits),
        ]
        if comparison.margin is not None:
            row.append("yes" if comparison.is_within_margin(accuracy) else "not shown")
        rows.append(row)
    base = phrases.model_entry(pair.base)
    other = phrases.model_entry(pair.other)
    header: Row = ["Benchmark", "Items", "Chance", base, other, "Change", "Fixed", "Broken"]
    header.append("Change in bits")
    if comparison.margin is not None:
        header.append(f"Loss under {comparison.margin:g}")
    note = joined(
        [
            f"Fixed counts the items that only {other.text} gets right, and Broken those that only "
            f"{base.text} does.",
            f"Each change has its {phrases.confidence(comparison.level)} interval.",
            phrases.significance_note([change.test for row in changes for change in row if change]),
            BITS_EXPLAINED,
            terms_explained(
                [c for cells in pair.headline_pairs for c in cells], comparison.analyses
            ),
        ]
    )
    title = f"Accuracy, %, and the change from {base.text} to {other.text}"
    return Table("comparison", title, header, rows, note, level=comparison.level)


def all_changes_tables(pair: ModelPair) -> list[Table]:
    """Give the tests of every method and measure, and how far the predictions moved."""
    names = f"{pair.other.label} minus {pair.base.label}"
    accuracy_changes = pair.cells(ACCURACY) + pair.means(ACCURACY)
    return [
        changes_table("all-differences", f"Accuracy under every method: {names}", accuracy_changes),
        _measures_table(pair, f"The other measures: {names}"),
        _movement_table(pair, f"How far the answers moved: {names}"),
    ]


def _measures_table(pair: ModelPair, title: str) -> Table:
    changes = []
    for measure in MEASURES:
        if measure is not ACCURACY:
            changes += pair.cells(measure) + pair.mean(measure)
    rows: list[Row] = [
        [
            phrases.benchmark_name(change.base_cells),
            "" if change.is_mean else method_title(change.base_cells[0]),
            change.measure.title,
            phrases.verdict_entry(change.test),
            f"{change.before:.{change.measure.decimals}f}",
            change_entry(change.test, change.measure.decimals),
            phrases.p_value(change.test.p_adjusted),
        ]
        for change in changes
    ]
    header = ["Benchmark", "Method", "Measure", "Verdict", pair.base.label, "Change", "Adjusted p"]
    level = pair.level
    note = joined(
        [
            f"These are paired t tests, with {phrases.confidence(level)} intervals.",
            phrases.significance_note([change.test for change in changes]),
        ]
    )
    return Table("measures", title, header, rows, note, labels=4, level=level)


def _movement_table(pair: ModelPair, title: str) -> Table:
    rows: list[Row] = [
        [
            phrases.benchmark_name(change.base_cells),
            *(f"{count:,}" for count in change.flips),
            "-" if change.divergence is None else f"{change.divergence:z.4f}",
        ]
        for change in pair.headlines(ACCURACY)
    ]
    header = ["Benchmark", "Fixed", "Broken", "From one wrong option to another", "Divergence"]
    note = "Divergence is the mean KL divergence of the options' probabilities, in nats."
    return Table("movement", title, header, rows, note)


def wordings_ahead_tables(pair: ModelPair) -> list[Table]:
    """Count the wordings under which each of the two models is ahead."""
    families = grouped(
        [cells for cells in pair.cell_pairs if cells.base.prompt_family],
        lambda cells: (benchmark_title(cells.base.benchmark), family_title(cells.base)),
    )
    rows: list[Row] = []
    for names, members in families.items():
        base_ahead = sum(base.accuracy > other.accuracy for base, other in members)
        other_ahead = sum(base.accuracy < other.accuracy for base, other in members)
        level = len(members) - base_ahead - other_ahead
        rows.append([*names, str(base_ahead), str(level), str(other_ahead)])
    if not rows:
        return []
    header = ["Benchmark", "Prompt", pair.base.label, "Level", pair.other.label]
    return [Table("ahead", "Under how many wordings each model is ahead", header, rows, labels=2)]
