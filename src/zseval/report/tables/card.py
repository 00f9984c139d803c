"""What people publish of a compressed model, and the passages in which it departs most."""

import json
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from zseval.analysis.compare.check import Checked, Outcome
from zseval.analysis.compare.columns import Column, headline_spots, with_accuracy
from zseval.analysis.compare.comparison import Comparison
from zseval.analysis.compare.fidelity import closeness, distances, others_figure, recovery
from zseval.analysis.compare.pairs import Pair
from zseval.analysis.compare.sizes import weights_bytes
from zseval.analysis.compare.systems import System
from zseval.kinds.cell import mean_chance
from zseval.kinds.divergence import DISTANCES, KL_DIVERGENCE
from zseval.kinds.measure import ACCURACY, Measure
from zseval.kinds.text import TextCell
from zseval.report.document import BAD, GOOD, Entry, Row, Table
from zseval.report.phrases import (
    capitalised,
    figure,
    interval,
    items_of,
    joined,
    listed,
    number,
    significance_note,
    titles,
)
from zseval.report.tables.entries import change_entry, mark_of, system_entry, verdict_entry
from zseval.report.vocabulary import measures_explained
from zseval.scoring.scored_windows import Passage
from zseval.stats.estimates import Estimate

_PASSAGES_OF_EACH = 5
_CHECK_MARKS = {Outcome.PASSED: GOOD, Outcome.UNDECIDED: "", Outcome.FAILED: BAD}


class _CardColumn(NamedTuple):
    heading: Entry
    of_base: Entry
    of_other: Callable[[Pair], Entry]


def _entry(estimate: Estimate, decimals: int, sign: str, mark: str = "") -> Entry:
    return Entry(number(estimate.value, decimals) + sign, interval(estimate, decimals), mark)


def size_unit(systems: Sequence[System]) -> tuple[str, float]:
    largest = max(weights_bytes(system) or 0 for system in systems)
    return ("GB", 1e9) if largest >= 10e9 else ("MB", 1e6)


def size_in(unit_bytes: float, size: int) -> str:
    count = size / unit_bytes
    return f"{count:,.0f}" if count >= 100 else f"{count:.3g}"


def _size_column(systems: Sequence[System]) -> _CardColumn:
    unit, unit_bytes = size_unit(systems)

    def entry(system: System) -> Entry:
        size = weights_bytes(system)
        return Entry("" if size is None else size_in(unit_bytes, size))

    return _CardColumn(Entry(unit), entry(systems[0]), lambda pair: entry(pair.other))


def _figure_column(
    heading: Entry, measure: Measure, columns: Sequence[Column], base: System
) -> _CardColumn:
    def entry(system: System, mark: str = "") -> Entry:
        if not system.has(measure, columns):
            return Entry("-")
        return Entry(figure(system.result(measure, columns)), mark=mark)

    def of_other(pair: Pair) -> Entry:
        change = pair.change(measure, columns)
        return entry(pair.other, mark_of(change.test) if change else "")

    return _CardColumn(heading, entry(base), of_other)


def _distance_column(measure: Measure, column: Column, detail: str, level: float) -> _CardColumn:
    def of_other(pair: Pair) -> Entry:
        on_this_text = Pair(pair.base, pair.other, [column])
        for change in distances(on_this_text, measure, level):
            return _entry(others_figure(change), measure.decimals, measure.sign)
        return Entry("")

    return _CardColumn(Entry(capitalised(measure.title), detail), Entry(""), of_other)


def _recovery_column(columns: Sequence[Column]) -> _CardColumn:
    def of_other(pair: Pair) -> Entry:
        change = pair.change(ACCURACY, columns)
        share = recovery(change) if change else None
        return _entry(share, 1, "%") if share else Entry("")

    return _CardColumn(Entry("Recovery"), Entry(""), of_other)


def _check_column(checks: Sequence[Checked]) -> _CardColumn:
    entries = {
        one.model: Entry(one.outcome.value, mark=_CHECK_MARKS[one.outcome]) for one in checks
    }
    return _CardColumn(
        Entry("Check"), Entry(""), lambda pair: entries.get(pair.other.name, Entry(""))
    )


def _columns(comparison: Comparison, checks: Sequence[Checked]) -> list[_CardColumn]:
    base = comparison.systems[0]
    card = [_size_column(comparison.systems)]
    text_count = sum(column.first.window is not None for column in comparison.shared_columns)
    for column in comparison.shared_columns:
        measure = column.first.quoted_measure
        if measure is None:
            continue
        title = column.first.benchmark.title
        if column.first.window is None:
            card.append(_figure_column(Entry(title, measure.title), measure, [column], base))
            continue
        detail = title if text_count > 1 else ""  # the note names a lone text
        if not column.is_comparable_in(measure):
            measure = column.first.main_measure
        heading = Entry(capitalised(measure.title), detail)
        card.append(_figure_column(heading, measure, [column], base))
        card += [_distance_column(one, column, detail, comparison.level) for one in DISTANCES]
    if of_accuracy := with_accuracy(comparison.shared_columns):
        has_its_column = len(of_accuracy) == 1 and of_accuracy[0].first.quoted_measure is ACCURACY
        if not has_its_column:
            card.append(_figure_column(Entry("Accuracy"), ACCURACY, of_accuracy, base))
        card.append(_recovery_column(of_accuracy))
    card.append(_check_column(checks))
    return [
        column
        for column in card
        if column.of_base.text or any(column.of_other(pair).text for pair in comparison.pairs)
    ]


def _note(comparison: Comparison, headings: Sequence[str], has_stars: bool) -> str:
    base = comparison.systems[0].name
    texts = [column.first for column in comparison.shared_columns if column.first.window]
    sentences = [f"{text.benchmark.title} has {items_of([text])} here." for text in texts]
    measures = [*(text.quoted_measure for text in texts), *DISTANCES]
    shown = [measure for measure in measures if measure and capitalised(measure.title) in headings]
    sentences.append(measures_explained(shown, texts))
    if cells := [column.first for column in with_accuracy(comparison.shared_columns)]:
        where = "the mean over" if len(cells) > 1 else "on"
        of_recovery = f", and Recovery is its share of {base}'s" if "Recovery" in headings else ""
        sentences.append(
            f"Accuracy is {where} {listed(titles(cells))} ({items_of(cells)}; chance is "
            f"{mean_chance(cells):.1f}%){of_recovery}."
        )
    for pair in comparison.pairs:
        for spot in headline_spots(pair.columns):
            first = spot.column.first
            if first.window and (reason := pair.why_not_tested(first.main_measure, spot)):
                sentences.append(
                    f"{pair.other.name} is not comparable with {base} on {first.benchmark.title}, "
                    f"because {reason}."
                )
    if has_stars:
        among = ", allowing for the number of models" if len(comparison.pairs) > 1 else ""
        sentences.append(f"A * marks a significant change from {base}{among}.")
    return joined(sentences)


def card_table(comparison: Comparison, checks: Sequence[Checked]) -> Table:
    base = comparison.systems[0]
    columns = _columns(comparison, checks)
    rows = [[system_entry(base), *(column.of_base for column in columns)]]
    for pair in comparison.pairs:
        rows.append([system_entry(pair.other), *(column.of_other(pair) for column in columns)])
    headings = [column.heading.text for column in columns]
    has_stars = any(entry.sign for row in rows for entry in row)
    return Table(
        "card",
        f"What each model keeps of {base.name}",
        ["Model", *(column.heading for column in columns)],
        rows,
        _note(comparison, headings, has_stars),
        brief=True,
        level=comparison.level,
        measured=[column.first for column in comparison.shared_columns],
    )


def closeness_tables(comparison: Comparison) -> list[Table]:
    changes = closeness(comparison)
    rows: list[Row] = [
        [
            change.cells[0].benchmark.title,
            change.other.name,
            change.base.name,
            verdict_entry(change.test),
            change_entry(change),
        ]
        for change in changes
    ]
    if not rows:
        return []
    header = ["Text", "Model", "Against", "Verdict", "KL divergence, change"]
    note = joined([KL_DIVERGENCE.explained, significance_note([one.test for one in changes])])
    title = "Which model is closer to the base"
    return [Table("closer", title, header, rows, note, labels=4, level=comparison.level)]


def passage_tables(cells: Sequence[TextCell]) -> list[Table]:
    """Show for each cell the places with the highest divergence, one from a window at most."""
    tables = []
    for cell in cells:
        highest = [values.max() for values in cell.windows["divergences"].to_numpy()]
        rows: list[Row] = []
        for index in np.argsort(highest)[::-1][:_PASSAGES_OF_EACH]:
            texts = [cell.windows[name][index].as_py() for name in Passage._fields]
            before, *tokens = (json.dumps(text, ensure_ascii=False) for text in texts)
            rows.append([before, *tokens, number(float(highest[index]), 2)])
        base = cell.benchmark.kl_base
        header = ["After", "The text has", f"{base} expects", f"{cell.model} expects"]
        title = f"Where {cell.model} departs most from {base} on {cell.benchmark.title}"
        note = "A model expects the token that it finds most likely. " + KL_DIVERGENCE.explained
        tables.append(Table("passages", title, [*header, "KL divergence"], rows, note, labels=4))
    return tables
