"""Tables of what changed between two systems."""

from zseval.analysis.changes import Change
from zseval.analysis.compare.columns import Column, Spot, headline_spots
from zseval.analysis.compare.comparison import Comparison
from zseval.analysis.compare.pairs import Pair
from zseval.grouping import grouped
from zseval.kinds.cell import mean_chance
from zseval.kinds.choice import OPTION_SHIFT
from zseval.kinds.loss import LOSS
from zseval.kinds.measure import ACCURACY, BITS_PER_BYTE
from zseval.names import counted
from zseval.report.document import Entry, Row, Table
from zseval.report.phrases import (
    benchmark_name,
    capitalised,
    confidence,
    joined,
    number,
    p_value,
    signed,
    significance_note,
)
from zseval.report.tables.entries import (
    change_entry,
    entry_with_seeds,
    system_entry,
    verdict_entry,
    without_empty_columns,
)
from zseval.report.tables.systems import (
    TabledFigure,
    explained,
    figures_of_benchmarks,
    figures_of_losses,
    figures_over_several,
    has_many_benchmarks,
    item_count_of,
)
from zseval.report.vocabulary import family_title, measures_explained, method_title


def _count_of_items(count: int, change: Change, show: str) -> Entry:
    """Give a count that leads to its items in the page's browser."""
    state = {"show": show, "base": change.base.name, "other": change.other.name}
    if not change.is_mean:
        state["benchmark"] = change.cells[0].benchmark.name
    return Entry(f"{count:,}", items=state)


def _shares(pair: Pair) -> dict[Column, str]:
    """Give what each benchmark adds to a summary's change, where the summary shows that."""
    shares = {}
    for summary in pair.summaries:
        for column in summary.columns if summary.is_told and summary.shows_shares else ():
            before = pair.base.result(summary.measure, [column]).value
            after = pair.other.result(summary.measure, [column]).value
            shares[column] = signed(
                (after - before) / len(summary.columns), summary.measure.decimals
            )
    return shares


def _row(pair: Pair, figure: TabledFigure, share: str) -> Row:
    heading, measure, columns = figure
    change = pair.change(measure, columns)
    row: Row = [heading, item_count_of(figure)]
    row.append(f"{mean_chance(figure.cells):.1f}" if measure is ACCURACY else "")
    if change:  # with --paired-seeds, its figures may be of only some of the seeds
        row += [entry_with_seeds(change.base), entry_with_seeds(change.other)]
    else:
        for system in (pair.base, pair.other):
            has_it = system.has(measure, columns)
            row.append(entry_with_seeds(system.result(measure, columns)) if has_it else "-")
    row.append(change_entry(change) if change else "no test")
    if change and change.flips:
        row.append(_count_of_items(change.flips.fixed, change, "fixed"))
        row.append(_count_of_items(change.flips.broken, change, "broken"))
    else:
        row += ["", ""]
    row.append(change_entry(pair.change(BITS_PER_BYTE, columns)) if measure is ACCURACY else "")
    is_within_margin = change.is_within_margin if change else None
    return [*row, share, {True: "yes", False: "not shown", None: ""}[is_within_margin]]


def pair_table(comparison: Comparison, pair: Pair) -> Table:
    """Give a row for each main figure, with both systems' and what changed."""
    figures = figures_of_benchmarks(pair.columns) + figures_over_several(comparison)
    figures += [one for one in figures_of_losses(comparison) if pair.change(LOSS, one.columns)]
    shares = _shares(pair)
    rows = []
    changes = []
    reasons = []
    for figure in figures:
        is_a_part = len(figure.columns) == 1 and figure.measure is ACCURACY
        rows.append(_row(pair, figure, shares.get(figure.columns[0], "") if is_a_part else ""))
        change = pair.change(figure.measure, figure.columns)
        if change is None:
            reason = pair.why_not_tested(figure.measure, headline_spots(figure.columns)[0])
            reasons.append(f"There is no test where {reason}.")
        changes += [change, pair.change(BITS_PER_BYTE, figure.columns)]

    base = system_entry(pair.base)
    other = system_entry(pair.other)
    header: Row = ["Benchmark", "Items", "Chance", base, other, "Change", "Fixed", "Broken"]
    header += [
        "Bits per byte, change",
        "Share of the change",
        f"Loss under {comparison.margin or 0:g}",
    ]
    header, rows = without_empty_columns(header, rows)
    sentences = [f"Each change has its {confidence(comparison.level)} interval."]
    if "Chance" in header:
        sentences.insert(0, "Accuracy is in percent, and its change in points.")
    if "Fixed" in header:
        sentences.append(
            f"Fixed counts the items that only {other.text} gets right, and Broken those that only "
            f"{base.text} does."
        )
    sentences.append(significance_note([change.test for change in changes if change]))
    if "Bits per byte, change" in header:
        sentences.append(BITS_PER_BYTE.explained)
    return Table(
        "comparison",
        f"The change from {base.text} to {other.text}",
        header,
        rows,
        joined([*sentences, *dict.fromkeys(reasons), explained(comparison, figures)]),
        minor=[
            header.index(name)
            for name in ("Chance", "Fixed", "Broken")
            if shares and name in header
        ],
        brief=has_many_benchmarks(comparison),
        level=comparison.level,
        measured=[column.first for column in pair.columns],
    )


def every_test_table(pair: Pair) -> Table:
    """Give the test of every format, rule and measure."""
    main_changes = pair.main_changes
    changes = main_changes + pair.other_changes
    rows: list[Row] = []
    for change in changes:
        is_mean_of_headlines = change.is_mean and change in main_changes
        has_method = change.cells[0].has_accuracy and not is_mean_of_headlines
        rows.append(
            [
                benchmark_name(change.cells),
                method_title(change.cells[0]) if has_method else "",
                change.measure.title,
                verdict_entry(change.test),
                number(change.base.value, change.measure.decimals),
                number(change.other.value, change.measure.decimals),
                change_entry(change),
                Entry(p_value(change.test.p_adjusted), counted(change.test.family_size, "test")),
            ]
        )
    header = ["Benchmark", "Method", "Measure", "Verdict", pair.base.name, pair.other.name]
    level = changes[0].difference.level
    note = joined(
        [
            "The tests are paired, and the adjusted p allows for their number by Holm's method.",
            f"Intervals are {confidence(level)}.",
            significance_note([change.test for change in changes]),
            measures_explained(pair.measures, [column.first for column in pair.columns]),
        ]
    )
    title = f"Every test of the change from {pair.base.name} to {pair.other.name}"
    return Table(
        "all-differences", title, [*header, "Change", "Adjusted p"], rows, note, 4, level=level
    )


def movement_tables(pair: Pair) -> list[Table]:
    rows: list[Row] = []
    for change in pair.headlines(ACCURACY):
        if change.flips:
            shift = change.of_the_pair(OPTION_SHIFT)
            counts = [f"{count:,}" for count in change.flips]
            shift_text = "-" if shift is None else number(shift, OPTION_SHIFT.decimals)
            rows.append([benchmark_name(change.cells), *counts, shift_text])
    if not rows:
        return []
    header = ["Benchmark", "Fixed", "Broken", "From one wrong option to another"]
    title = f"How far the answers moved from {pair.base.name} to {pair.other.name}"
    header.append(capitalised(OPTION_SHIFT.title))
    return [Table("movement", title, header, rows, OPTION_SHIFT.explained)]


def wordings_ahead_tables(pair: Pair) -> list[Table]:
    """Count the wordings under which each of the two is ahead."""
    spots = [spot for spot in pair.spots if spot.cell_of(pair.base.labels[0]).prompt_family]

    def names_of(spot: Spot) -> tuple[str, str]:
        cell = spot.cell_of(pair.base.labels[0])
        return cell.benchmark.title, family_title(cell)

    rows: list[Row] = []
    for names, members in grouped(spots, names_of).items():
        results = [pair.results_at(ACCURACY, (spot,)) for spot in members]
        base_ahead = sum(base.value > other.value for base, other in results)
        other_ahead = sum(base.value < other.value for base, other in results)
        level = len(members) - base_ahead - other_ahead
        rows.append([*names, str(base_ahead), str(level), str(other_ahead)])
    if not rows:
        return []
    header = ["Benchmark", "Prompt", pair.base.name, "Level", pair.other.name]
    return [Table("ahead", "Under how many wordings each is ahead", header, rows, labels=2)]
