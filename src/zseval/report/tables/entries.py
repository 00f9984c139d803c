"""Results and changes as the entries of a table."""

from collections.abc import Sequence

from zseval.analysis.changes import Change, Result
from zseval.analysis.compare.systems import System
from zseval.kinds.cell import Cell
from zseval.kinds.measure import ACCURACY, Measure
from zseval.report.document import BAD, GOOD, Entry, Row
from zseval.report.phrases import VERDICT_WORDS, change_decimals, interval, number, signed
from zseval.stats.verdicts import Test, Verdict

_MARKS = {Verdict.BETTER: GOOD, Verdict.WORSE: BAD, Verdict.NOT_SIGNIFICANT: ""}
SD_EXPLAINED = "SD is the standard deviation between a recipe's seeds."


def mark_of(test: Test) -> str:
    return _MARKS[test.verdict]


def result_entry(result: Result, mark: str = "") -> Entry:
    """Give a figure with its interval."""
    decimals = result.measure.decimals
    return Entry(number(result.value, decimals), interval(result.estimate, decimals), mark)


def entry_with_seeds(result: Result, mark: str = "") -> Entry:
    """Give a figure, and for a recipe how far its seeds are apart."""
    decimals = result.measure.decimals
    spread = f"SD {number(result.seed_deviation, decimals)}" if len(result.cells_by_run) > 1 else ""
    return Entry(number(result.value, decimals), spread, mark)


def measure_entry(measure: Measure, cells: Sequence[Cell], mark: str = "") -> Entry:
    """Give a figure with its interval, or a dash for no cells or cells without the measure."""
    if not cells or not all(map(measure.applies_to, cells)):
        return Entry("-")
    return result_entry(Result.of(measure, cells), mark)


def accuracy_entry(cells: Sequence[Cell], mark: str = "") -> Entry:
    return measure_entry(ACCURACY, cells, mark)


def points_entry(test: Test) -> Entry:
    difference = test.difference
    return Entry(signed(difference.value), interval(difference, 1, "+"), _MARKS[test.verdict])


def change_entry(change: Change | None) -> Entry:
    if change is None:
        return Entry("-")
    decimals = change_decimals(change)
    text = signed(change.as_shown.value, decimals) + ("%" if change.is_shown_in_percent else "")
    return Entry(text, interval(change.as_shown, decimals, "+"), _MARKS[change.verdict])


def verdict_entry(test: Test) -> Entry:
    text = VERDICT_WORDS[test.verdict] if test.is_significant else "not significant"
    return Entry(text, mark=_MARKS[test.verdict])


def system_entry(system: System) -> Entry:
    if len(system.runs) > 1:
        return Entry(system.name, f"{len(system.runs)} seeds")
    return Entry(system.name, run=system.runs[0].record.folder)


def without_empty_columns(header: Row, rows: Sequence[Row]) -> tuple[Row, list[Row]]:
    """Leave out each column for which no row has anything."""

    def is_empty(entry: Entry | str) -> bool:
        return (entry if isinstance(entry, str) else entry.text) in ("", "-")

    kept = [place for place in range(len(header)) if not all(is_empty(row[place]) for row in rows)]
    return [header[place] for place in kept], [[row[place] for place in kept] for row in rows]
