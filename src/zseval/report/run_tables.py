"""The tables of one run that stand behind its answer."""

from collections.abc import Sequence
from typing import NamedTuple

from zseval.analysis.cells import Cell, item_count, mean_chance
from zseval.analysis.changes import Change
from zseval.analysis.diagnostics import brier_score, calibration_error
from zseval.analysis.measures import MEASURES
from zseval.analysis.run_analysis import Analysis
from zseval.grouping import grouped
from zseval.names import in_words
from zseval.prompts.strategies import CREDIT
from zseval.report import phrases
from zseval.report.document import BEST, Entry, Row, Table
from zseval.report.phrases import accuracy_entry, capitalised, counted, joined
from zseval.report.vocabulary import (
    BITS_EXPLAINED,
    benchmark_title,
    flags_of,
    format_title,
    method_title,
    rule_explained,
    rule_title,
    terms_explained,
)
from zseval.stats.estimates import ALPHA
from zseval.stats.verdicts import Test
from zseval.store.record import RunInfo

_GROUP_METHODS = 4  # that fit beside each other in 80 columns


class NamedTest(NamedTuple):
    cells: Sequence[Cell]  # one for each benchmark that the test covers
    subject: str
    test: Test


def table_of_tests(name: str, title: str, subject_title: str, tests: Sequence[NamedTest]) -> Table:
    """Show tests of accuracy, one in each row."""
    all_benchmarks = {cell.benchmark.name for named in tests for cell in named.cells}
    rows: list[Row] = []
    for cells, subject, test in tests:
        is_partial_mean = 1 < len(cells) < len(all_benchmarks)
        covered = ", ".join(phrases.titles(cells)) if is_partial_mean else ""
        detectable = "" if test.is_significant else phrases.detectable_size(test)
        rows.append(
            [
                Entry(phrases.benchmark_name(cells), covered),
                subject,
                phrases.verdict_entry(test)._replace(detail=detectable),
                f"{item_count(cells):,}",
                phrases.change_entry(test),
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


def changes_table(name: str, title: str, changes: Sequence[Change]) -> Table:
    tests = [
        NamedTest(change.base_cells, method_title(change.other_cells[0]), change.test)
        for change in changes
    ]
    return table_of_tests(name, title, "Method", tests)


def baseline_tables(analysis: Analysis) -> list[Table]:
    changes = [*analysis.versus_baseline.per_benchmark, *analysis.versus_baseline.means]
    if not changes:
        return []
    title = f"Each method's accuracy minus that of “{method_title(changes[0].base_cells[0])}”"
    return [changes_table("baseline", title, changes)]


def group_tables(analysis: Analysis) -> list[Table]:
    """Give one table, whose first methods are each benchmark's main one and its best."""
    if not analysis.groups:
        return []
    cells = [cell for group in analysis.groups for cell in group.cells]
    titles = list(dict.fromkeys(map(method_title, cells)))
    if len(titles) > _GROUP_METHODS:
        notable = [*analysis.headlines, *(best.cell for best in analysis.best)]
        notable_titles = set(map(method_title, notable))
        titles.sort(key=lambda title: title not in notable_titles)
    rows: list[Row] = []
    for group in analysis.groups:
        first = group.cells[0]
        entries = {method_title(cell): accuracy_entry([cell]) for cell in group.cells}
        facts = [benchmark_title(first.benchmark), group.name or "(none)", f"{len(first):,}"]
        rows.append([*facts, *(entries.get(title, "-") for title in titles)])
    groupings = dict.fromkeys(str(benchmark.group_by) for benchmark in analysis.grouped_benchmarks)
    header = ["Benchmark", "Group", "Items", *titles]
    title = f"Accuracy by {in_words(groupings)}, %"
    return [Table("groups", title, header, rows, labels=2, usual_columns=3 + _GROUP_METHODS)]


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
            rows.append([benchmark_title(lowest.benchmark), *ends, width])
    title = f"Accuracy over the prompts ({rule_title(rule)}), %"
    return [Table("formats", title, ["Benchmark", "Lowest", "Highest", "Range"], rows)]


def results_table(analysis: Analysis) -> Table:
    """Show every measure of every method."""
    rows: list[Row] = []
    for cell in analysis.shown_cells:
        diagnostics = (brier_score(cell), calibration_error(cell))
        rows.append(
            [
                benchmark_title(cell.benchmark),
                Entry(method_title(cell), flags_of(cell)),
                *(phrases.measure_entry(measure, [cell]) for measure in MEASURES),
                f"{cell.is_tied.sum():,}",
                *("-" if value is None else f"{value:.3f}" for value in diagnostics),
            ]
        )
    measures = [capitalised(measure.title) for measure in MEASURES]
    header = ["Benchmark", "Method", *measures, "Ties", "Brier score", "Calibration error"]
    note = joined(
        [
            "Accuracy is in percent, and intervals are 95%.",
            BITS_EXPLAINED,
            "The Brier score and the calibration error say how far the model's probabilities are "
            "from the outcomes (lower is better).",
            terms_explained(analysis.shown_cells, [analysis]),
        ]
    )
    return Table("cells", "Every result", header, rows, note, labels=2)


def _how_it_was_scored(analysis: Analysis) -> str:
    info = analysis.info
    model = analysis.info.model
    facts = [f"{model.dtype} on {model.device}", info.engine or "all from the cache", *info.kernels]
    if info.workers:
        facts.append(counted(len(info.workers), "worker"))
    if info.identity.chat:
        facts.append("as a chat")
    if model.server:
        facts.append(f"{model.server['model']} at {model.server['address']}")
    if info.start_token:
        facts.append("with a start token")
    return ", ".join(facts)


def _how_it_was_checked(info: RunInfo) -> str:
    checked = info.checked
    if checked is None:
        return "No scores were computed here, or the run is older than this check."
    if checked.requests > 0:
        sentence = (
            f"A plain forward pass of {counted(checked.requests, 'request')} gave the same scores, "
            f"to within {checked.largest_gap:.2g} nats."
        )
    elif set(info.counts.by_path) == {"plain"}:
        sentence = "Each request had a plain forward pass of its own, which needs no check."
    else:
        sentence = "No request of this run was scored again."
    if checked.too_large > 0:
        too_large = counted(checked.too_large, "request")
        sentence += f" A plain pass of {too_large} would have needed too much memory."
    return sentence


def provenance_table(analysis: Analysis) -> Table:
    info = analysis.info
    model = analysis.info.model
    counts = analysis.info.counts
    when = f"{info.created}, {info.timings.scoring_seconds:.1f} seconds"
    requests = (
        f"{counts.requests:,} in all, {counts.distinct:,} distinct, {counts.cached:,} from the "
        f"cache, {counts.truncated:,} cut to fit, {counts.split_at_join:,} encoded in two parts"
    )
    rows: list[Row] = [
        ["Model", Entry(model.id, f"an adapter on {model.base}" if model.base else "")],
        ["Weights", Entry(model.weights or "not recorded", model.adapter_weights or "")],
        ["Scoring", Entry(_how_it_was_scored(analysis), when)],
        ["Requests", requests],
        ["Self-check", _how_it_was_checked(info)],
        ["Versions", ", ".join(f"{name} {version}" for name, version in info.versions.items())],
    ]
    for benchmark in info.plan.benchmarks:
        facts = [benchmark.origin, counted(benchmark.items, "item")]
        if benchmark.split:
            facts.insert(1, f"{benchmark.split} split")
        hashes = [f"{file}: SHA-256 {digest[:16]}" for file, digest in benchmark.sha256.items()]
        rows.append([benchmark.name, Entry(", ".join(facts), "; ".join(hashes))])
    return Table("provenance", "How it was measured", ["", ""], rows, CREDIT, labels=2)
