"""Tables as plain strings, shared by the terminal, the HTML report and the exports."""

from collections.abc import Sequence
from typing import NamedTuple

from zseval.analysis.contrasts import UNCLEAR, Comparisons
from zseval.analysis.records import Result, grouped
from zseval.analysis.study import Study
from zseval.analysis.summary import Analysis
from zseval.names import in_words
from zseval.report.findings import detectable_size, method_note
from zseval.types import MEAN, Record

BEST_IS_BIASED = "The best of many cells is biased upward."
_SIDE_BY_SIDE = 4  # cells that fit beside each other in 80 columns


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]  # a newline in a cell parts a figure from its interval
    note: str = ""
    labels: int = 1  # leading columns of text; the rest are figures


def cell_name(record: Record) -> str:
    return record.get("strategy") or f"{record['format']}:{record['rule']}"


def _with_interval(record: Record | None) -> str:
    return "{accuracy:.1f}\n{ci_low:.1f}-{ci_high:.1f}".format_map(record) if record else "-"


def _side_by_side(
    title: str, records: Sequence[Record], row_keys: tuple[str, ...], study: Study
) -> Table:
    names = list(dict.fromkeys(map(cell_name, records)))
    has_chance = "chance" in records[0]
    rows = []
    for key, cells in grouped(records, *row_keys).items():
        named = {cell_name(cell): cell for cell in cells}
        chance = [f"{cells[0]['chance']:.1f}"] if has_chance else []
        figures = [_with_interval(named.get(name)) for name in names]
        rows.append([*(part or "(none)" for part in key), f"{cells[0]['n']:,}", *chance, *figures])
    key_line = f" {study.legend}" if any(record["strategy"] for record in records) else ""
    note = f"Percent correct, with 95% intervals (Wilson's, combined for a mean).{key_line}"
    return Table(
        title, [*row_keys, "n", *["chance"] * has_chance, *names], rows, note, len(row_keys)
    )


def headline_table(analyses: Sequence[Analysis]) -> Table:
    """A row per model, and a column per headline."""

    def column(result: Result) -> str:
        return "{benchmark}\n{rule}\n{shots}-shot".format_map(result)

    columns = list(dict.fromkeys(column(result) for a in analyses for result in a.headlines))
    rows = []
    for analysis in analyses:
        own = {column(result): f"{result['accuracy']:.1f}" for result in analysis.headlines}
        mean = f"{analysis.headline_mean['accuracy']:.1f}" if len(own) == len(columns) else "-"
        rows.append([analysis.label, *(own.get(name, "-") for name in columns), mean])
    return Table(
        analyses[0].info["suite"] or "Headlines",
        ["model", *columns, MEAN],
        rows,
        "Percent correct.",
    )


def has_suite(analyses: Sequence[Analysis]) -> bool:
    return any(analysis.info["suite"] and not analysis.effects.effects for analysis in analyses)


def is_grid(analysis: Analysis) -> bool:
    return len({cell.name for cell in analysis.cells}) > _SIDE_BY_SIDE


def _headline(records: Sequence[Record]) -> Sequence[Record]:
    """The cells to show side by side: all of a few, or else the paper's."""
    few = len(set(map(cell_name, records))) <= _SIDE_BY_SIDE
    return records if few else [record for record in records if record["strategy"]]


def accuracy_tables(analysis: Analysis) -> list[Table]:
    records = _headline(analysis.results_and_means)
    return [_side_by_side("Accuracy", records, ("benchmark",), analysis.study)] if records else []


def group_tables(analysis: Analysis) -> list[Table]:
    names = list(dict.fromkeys(map(cell_name, analysis.groups)))
    return [
        _side_by_side(
            f"Accuracy by {in_words(dict.fromkeys(map(str, analysis.groupings.values())))}",
            [
                group
                for group in analysis.groups
                if cell_name(group) in names[at : at + _SIDE_BY_SIDE]
            ],
            ("benchmark", "group"),
            analysis.study,
        )
        for at in range(0, len(names), _SIDE_BY_SIDE)
    ]


def grid_tables(analysis: Analysis) -> list[Table]:
    """Each benchmark's rules by formats."""
    tables = []
    for (benchmark,), cells in grouped(analysis.results_and_means, "benchmark").items():
        formats = list(dict.fromkeys(cell["format"] for cell in cells))
        rows = []
        for (rule,), own in grouped(cells, "rule").items():
            figures = {cell["format"]: f"{cell['accuracy']:.1f}" for cell in own}
            rows.append([rule, *(figures.get(name, "-") for name in formats)])
        reach = max(max(c["ci_high"] - c["accuracy"], c["accuracy"] - c["ci_low"]) for c in cells)
        note = "n = {n:,}, chance {chance:.1f}".format_map(cells[0])
        note += f"; 95% intervals are within {reach:.1f} points."
        tables.append(Table(f"Accuracy: {benchmark}", ["rule", *formats], rows, note))
    return tables


def spread_tables(analysis: Analysis) -> list[Table]:
    if not analysis.spreads:
        return []
    rule = analysis.spreads[0]["rule"]
    columns = (
        "{benchmark}",
        "{lowest:.1f} {lowest_format}",
        "{highest:.1f} {highest_format}",
        "{points:.1f}",
    )
    rows = [
        [c.format_map(spread) for c in columns]
        for spread in analysis.spreads
        if spread["rule"] == rule
    ]
    header = ["benchmark", "lowest", "highest", "spread"]
    return [Table(f"How much is the prompt: formats under {rule}", header, rows, BEST_IS_BIASED, 3)]


def _p(value: float) -> str:
    return "<0.001" if value < 0.001 else f"{value:.3f}"


def effect_tables(title: str, comparisons: Comparisons, compact: bool = False) -> list[Table]:
    """`compact` fits 80 columns."""
    if not comparisons.effects:
        return []
    rows = []
    benchmarks = {record["benchmark"] for record in comparisons.effects}
    for record in comparisons.effects + comparisons.means:
        subject = cell_name(record) if "format" in record else record["effect"]
        verdict = record["verdict"]
        if verdict == UNCLEAR:
            verdict += f"\n{detectable_size(record['detectable'])}"
        name = record["benchmark"]
        if name == MEAN and len(record["benchmarks"]) < len(benchmarks):
            name += "\n" + ", ".join(record["benchmarks"])
        size = "{points:+.1f}\n{ci_low:+.1f} to {ci_high:+.1f}".format_map(record)
        raw_p = [] if compact else [_p(record["p"])]
        rows.append([name, subject, verdict, size, *raw_p, _p(record["p_adjusted"])])
    subject = "cell" if "format" in comparisons.effects[0] else "effect"
    header = ["benchmark", subject, "verdict", "points", *([] if compact else ["p"]), "adj. p"]
    note = method_note(comparisons.effects)
    if comparisons.means:
        note += f" The means form a family of {comparisons.means[0]['family_size']}."
    return [Table(title, header, rows, note, labels=3)]


def baseline_tables(analysis: Analysis, compact: bool = False) -> list[Table]:
    return effect_tables(f"Each cell minus {analysis.baseline}", analysis.versus_baseline, compact)


def measure_table(analysis: Analysis) -> Table:
    results: Sequence[Record] = analysis.results
    measures = ("gold_probability", "bits_per_byte", "brier", "ece")
    rows = [
        [
            result["benchmark"],
            cell_name(result),
            _with_interval(result),
            str(result["ties"]),
            *("-" if result[name] is None else f"{result[name]:.3f}" for name in measures),
        ]
        for result in results
    ]
    header = [
        "benchmark",
        "cell",
        "accuracy",
        "ties",
        "gold probability",
        "bits per byte",
        "Brier",
        "ECE",
    ]
    return Table("Every cell", header, rows, labels=2)
