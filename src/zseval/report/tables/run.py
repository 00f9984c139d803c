"""The tables of one run that stand behind its answer."""

from collections.abc import Sequence
from typing import NamedTuple

from zseval.analysis.changes import Result
from zseval.analysis.records.runs import further_results
from zseval.analysis.run.analysis import Analysis, Group
from zseval.analysis.run.diagnostics import brier_score, calibration_error
from zseval.grouping import grouped
from zseval.kinds.cell import Cell, item_count, mean_chance, measures_of_any
from zseval.kinds.choice import MEASURES
from zseval.kinds.measure import BITS_PER_BYTE
from zseval.names import in_words
from zseval.report import phrases
from zseval.report.document import BEST, Entry, Row, Table
from zseval.report.phrases import capitalised, joined
from zseval.report.tables.entries import (
    accuracy_entry,
    measure_entry,
    points_entry,
    result_entry,
    verdict_entry,
)
from zseval.report.vocabulary import (
    flags_of,
    format_title,
    measures_explained,
    method_title,
    rule_explained,
    rule_title,
    terms_explained,
)
from zseval.stats.estimates import ALPHA
from zseval.stats.verdicts import Test

_GROUP_METHODS = 4  # that fit beside each other in 80 columns


class NamedTest(NamedTuple):
    cells: Sequence[Cell]  # one for each benchmark that the test covers
    subject: str
    test: Test


def _what_would_be_missed(test: Test) -> str:
    if test.detectable >= 100:
        return phrases.TOO_FEW
    return f"too few items to find a gap under {test.detectable:.1f} points"


def table_of_tests(name: str, title: str, subject_title: str, tests: Sequence[NamedTest]) -> Table:
    """Show tests of accuracy, one in each row."""
    all_benchmarks = {cell.benchmark.name for named in tests for cell in named.cells}
    rows: list[Row] = []
    for cells, subject, test in tests:
        is_partial_mean = 1 < len(cells) < len(all_benchmarks)
        covered = ", ".join(phrases.titles(cells)) if is_partial_mean else ""
        detectable = "" if test.is_significant else _what_would_be_missed(test)
        rows.append(
            [
                Entry(phrases.benchmark_name(cells), covered),
                subject,
                verdict_entry(test)._replace(detail=detectable),
                f"{item_count(cells):,}",
                points_entry(test),
                phrases.p_value(test.difference.p),
                Entry(phrases.p_value(test.p_adjusted), f"{test.family_size} tests"),
            ]
        )
    header = ["Benchmark", subject_title, "Verdict", "Items", "Points", "p", "Adjusted p"]
    level = min((named.test.difference.level for named in tests), default=ALPHA)
    note = joined(
        [
            "The tests are paired, and the adjusted p allows for their number by Holm's method. "
            f"Intervals are {phrases.confidence(level)}.",
            phrases.significance_note([named.test for named in tests]),
        ]
    )
    return Table(name, title, header, rows, note, labels=3, minor=(5,), level=level)


def baseline_tables(analysis: Analysis) -> list[Table]:
    changes = [*analysis.versus_baseline.per_benchmark, *analysis.versus_baseline.means]
    if not changes:
        return []
    title = f"Each method's accuracy minus that of “{method_title(changes[0].cells[0])}”"
    tests = [
        NamedTest(change.cells, method_title(change.other.cells[0]), change.test)
        for change in changes
    ]
    return [table_of_tests("baseline", title, "Method", tests)]


def group_tables(analysis: Analysis) -> list[Table]:
    """Give one table of the accuracies, and one for each benchmark that has none."""
    of_accuracy = [group for group in analysis.groups if group.cells[0].has_accuracy]
    others = [group for group in analysis.groups if not group.cells[0].has_accuracy]
    tables = [_accuracy_by_group(analysis, of_accuracy)] if of_accuracy else []
    by_benchmark = grouped(others, lambda group: group.cells[0].benchmark.name)
    return tables + [_measures_by_group(groups) for groups in by_benchmark.values()]


def _measures_by_group(groups: Sequence[Group]) -> Table:
    cells = [group.cells[0] for group in groups]
    measures = measures_of_any(cells)
    rows: list[Row] = []
    for group, cell in zip(groups, cells, strict=True):
        entries = [measure_entry(measure, [cell]) for measure in measures]
        rows.append([group.name or "(none)", f"{len(cell):,}", *entries])
    header = ["Group", "Items", *(capitalised(measure.title) for measure in measures)]
    title = f"{cells[0].benchmark.title} by {cells[0].benchmark.group_by}"
    return Table("perplexity-groups", title, header, rows, measures_explained(measures, cells))


def _accuracy_by_group(analysis: Analysis, groups: Sequence[Group]) -> Table:
    """Its first methods are each benchmark's main one and its best."""
    cells = [cell for group in groups for cell in group.cells]
    titles = list(dict.fromkeys(map(method_title, cells)))
    if len(titles) > _GROUP_METHODS:
        notable = [*analysis.accuracy_headlines, *(best.cell for best in analysis.best)]
        notable_titles = set(map(method_title, notable))
        titles.sort(key=lambda title: title not in notable_titles)
    rows: list[Row] = []
    for group in groups:
        first = group.cells[0]
        entries = {method_title(cell): accuracy_entry([cell]) for cell in group.cells}
        facts = [first.benchmark.title, group.name or "(none)", f"{len(first):,}"]
        rows.append([*facts, *(entries.get(title, "-") for title in titles)])
    groupings = dict.fromkeys(str(benchmark.group_by) for benchmark in analysis.grouped_benchmarks)
    header = ["Benchmark", "Group", "Items", *titles]
    title = f"Accuracy by {in_words(groupings)}, %"
    return Table("groups", title, header, rows, labels=2, usual_columns=3 + _GROUP_METHODS)


def grid_tables(analysis: Analysis) -> list[Table]:
    """Give a table of rules by prompts for each benchmark, and one for their mean."""
    winners = [cell for best in analysis.best for cell in (best.cell, *best.tied_with)]
    tables = []
    for cells in grouped(analysis.shown_cells, lambda cell: cell.benchmark.name).values():
        tables.append(_grid_table([[cell] for cell in cells], winners))
    if analysis.means:
        tables.append(_grid_table(list(analysis.means.values()), []))
    return tables


def _grid_table(figures: Sequence[Sequence[Cell]], winners: Sequence[Cell]) -> Table:
    """Each of `figures` is one benchmark's cell, or the cells of a mean."""
    formats = list(dict.fromkeys(cells[0].method.format for cells in figures))
    rows: list[Row] = []
    for rule, of_rule in grouped(figures, lambda cells: cells[0].method.rule).items():
        entries = {
            cells[0].method.format: accuracy_entry(cells, BEST if cells[0] in winners else "")
            for cells in of_rule
        }
        name = Entry(rule_title(rule), f"{rule_explained(rule)} (-r {rule})")
        rows.append([name, *(entries.get(format, "-") for format in formats)])
    first = figures[0]
    title = f"Accuracy under each rule and prompt, %: {phrases.benchmark_name(first)}"
    note = f"{phrases.what_was_measured(first)}. Chance is {mean_chance(first):.1f}%."
    return Table("grid", title, ["Rule", *map(format_title, formats)], rows, note, brief=True)


def format_range_tables(analysis: Analysis) -> list[Table]:
    """Show how far the choice of prompt alone moves accuracy, under the first rule."""
    if not analysis.format_ranges:
        return []
    rule = analysis.format_ranges[0].lowest.method.rule

    def end_of_range(end: Cell) -> Entry:
        formats = [
            format_title(cell.method.format)
            for cell in analysis.shown_cells
            if cell.benchmark is end.benchmark
            and cell.method.rule == rule
            and cell.accuracy == end.accuracy
        ]
        return Entry(f"{end.accuracy:.1f}", in_words(formats))

    rows: list[Row] = []
    for lowest, highest in analysis.format_ranges:
        if lowest.method.rule == rule:
            width = f"{highest.accuracy - lowest.accuracy:.1f}"
            ends = [end_of_range(lowest), end_of_range(highest)]
            rows.append([lowest.benchmark.title, *ends, width])
    title = f"Accuracy over the prompts ({rule_title(rule)}), %"
    return [Table("formats", title, ["Benchmark", "Lowest", "Highest", "Range"], rows)]


def results_tables(analysis: Analysis) -> list[Table]:
    tables = [_accuracies_table(analysis)] if analysis.accuracy_cells else []
    if results := further_results(analysis):
        tables.append(_further_results_table(results))
    return tables


def _further_results_table(results: Sequence[Result]) -> Table:
    cells = [result.cells[0] for result in results]
    rows: list[Row] = [
        [cell.benchmark.title, result.measure.title, f"{cell.size:,}", result_entry(result)]
        for cell, result in zip(cells, results, strict=True)
    ]
    explained = measures_explained([result.measure for result in results], cells)
    header = ["Benchmark", "Measure", "Items", "Value"]
    note = f"Intervals are 95%. {explained}"
    return Table("perplexities", "Every other measure", header, rows, note, labels=2)


def _accuracies_table(analysis: Analysis) -> Table:
    """Show every measure of every method."""
    rows: list[Row] = []
    for cell in analysis.shown_cells:
        diagnostics = (brier_score(cell), calibration_error(cell))
        rows.append(
            [
                cell.benchmark.title,
                Entry(method_title(cell), flags_of(cell)),
                *(measure_entry(measure, [cell]) for measure in MEASURES),
                f"{cell.is_tied.sum():,}",
                *("-" if value is None else f"{value:.3f}" for value in diagnostics),
            ]
        )
    measures = [capitalised(measure.title) for measure in MEASURES]
    header = ["Benchmark", "Method", *measures, "Ties", "Brier score", "Overconfidence (ECE)"]
    note = joined(
        [
            "Accuracy is in percent, and intervals are 95%.",
            BITS_PER_BYTE.explained,
            "The Brier score and ECE say how far the model's probabilities are "
            "from the outcomes (lower is better).",
            terms_explained(analysis.shown_cells, [analysis]),
        ]
    )
    return Table("cells", "Every result", header, rows, note, labels=2)
