"""Tables of how far recipes are apart, for the noise between their seeds."""

import math
from collections.abc import Sequence

from zseval.analysis.changes import Change
from zseval.analysis.compare.comparison import Comparison, shared_figures
from zseval.analysis.compare.pairs import Pair
from zseval.kinds.cell import item_count
from zseval.kinds.measure import ACCURACY
from zseval.report.document import Row, Table
from zseval.report.phrases import benchmark_name, confidence, joined, number, significance_note
from zseval.report.tables.entries import SD_EXPLAINED, change_entry, result_entry, system_entry
from zseval.report.vocabulary import measures_explained


def strongest_first(changes: Sequence[Change]) -> list[Change]:
    """Order changes by their gap in standard deviations between seeds."""

    def strength(change: Change) -> float:
        if change.signal is None:  # where the seeds all agree, any real gap stands out most
            return math.inf if change.test.is_significant else 0.0
        return change.signal

    return sorted(changes, key=strength, reverse=True)


def _above_chance(change: Change) -> str:
    if change.measure is not ACCURACY:
        return "-"
    names = [side.name for side in (change.base, change.other) if side.is_above_chance]
    if len(names) == 1:
        return f"only {names[0]}"
    return "both" if names else "neither"


def signal_table(pair: Pair) -> Table:
    """Give a row for each benchmark and measure, with the one that parts the recipes most first."""
    changes = strongest_first(pair.main_changes)
    rows: list[Row] = [
        [
            benchmark_name(change.cells),
            change.measure.title,
            change_entry(change),
            number(change.seed_deviation, change.measure.decimals),
            "-" if change.signal is None else f"{change.signal:.1f}",
            _above_chance(change),
        ]
        for change in changes
    ]
    header = ["Benchmark", "Measure", "Change", "SD", "Gap over the seeds' noise", "Above chance"]
    level = changes[0].difference.level
    note = joined(
        [
            "SD is the standard deviation between a recipe's seeds, pooled over the two. The more "
            "SDs a gap is, the fewer seeds it takes to show it; on few seeds that figure is rough.",
            f"Each change has its {confidence(level)} interval, which covers both seeds and items.",
            significance_note([change.test for change in changes]),
        ]
    )
    title = f"Signal and noise: the change from {pair.base.name} to {pair.other.name}"
    return Table("signal", title, header, rows, note, labels=2, level=level)


def means_table(comparison: Comparison) -> Table:
    """Give a row for each benchmark and measure, with each recipe's mean and its seeds' spread."""
    header: Row = ["Benchmark", "Measure", "Items"]
    for recipe in comparison.systems:
        header += [system_entry(recipe), "SD"]
    figures = shared_figures(comparison)
    rows = []
    for measure, columns in figures:
        cells = [column.first for column in columns]
        row: Row = [
            benchmark_name(cells),
            measure.title,
            f"{item_count(cells):,}" if measure.has_items else "-",
        ]
        for recipe in comparison.systems:
            result = recipe.result(measure, columns)
            spread = (
                number(result.seed_deviation, measure.decimals) if len(recipe.runs) > 1 else "-"
            )
            row += [result_entry(result), spread]
        rows.append(row)
    cells = [column.first for column in comparison.shared_columns]
    note = joined(
        [
            f"Accuracy is in percent. The 95% intervals cover both seeds and items. {SD_EXPLAINED}",
            measures_explained([measure for measure, _ in figures], cells),
        ]
    )
    return Table("means", "Means over the seeds", header, rows, note, labels=2, measured=cells)
