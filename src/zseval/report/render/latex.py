"""A report's tables as LaTeX that fits a plain article, in one column or two, with no package."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from zseval.grouping import grouped
from zseval.names import counted, in_words, slug, unique_names
from zseval.report.document import BEST, Entry, Report, Table, one_line
from zseval.report.phrases import confidence, joined, titles
from zseval.report.render import table_layout
from zseval.report.render.latex_text import escape, width_of
from zseval.report.render.table_layout import ColumnSize
from zseval.report.render.table_shapes import (
    INTERVAL,
    apart_from_intervals,
    renamed,
    upright,
    without_details,
)
from zseval.report.vocabulary import method_with_shots

# Lengths are in points. A plain article's text is 345 wide and 550 high.
_ROOM = 340
_ROOM_IN_A_COLUMN = 225  # of two. A wider table spans both, and is an ordinary one elsewhere.
_GAPS = (12, 8, 4)  # between columns; a table takes the widest that it has room for
_LONGEST_WORD = 76
_BOLD_WIDENING = 1.16
_LINES_OF_A_PAGE = 50  # at a table's size, with room left for its rules
_FLOATS_IN_WAITING = 16  # LaTeX stops if it has to hold back too many tables for later pages

_PREAMBLE = [
    r"% No package is needed, but the rules look better with \usepackage{booktabs}.",
    *(rf"\providecommand{{\{rule}rule}}{{\hline}}" for rule in ("top", "mid", "bottom")),
]
_SHORT_TITLES = {
    "CommonsenseQA": "CSQA",
    "OpenBookQA": "OBQA",
    "Social IQa": "SIQA",
    "HellaSwag": "Hella",
    "WinoGrande": "Wino",
    "ARC-Easy": "ARC-e",
    "ARC-Challenge": "ARC-c",
}
_FIGURE = re.compile(r"([+-]?[\d.,]+%?\*?|to| )+")
_LONG_WORD = re.compile(r"\S{16,}")


class _Float(NamedTuple):
    name: str
    title: str
    caption: str
    tabular: list[str]
    note: str
    is_wide: bool  # too wide for one of two columns


def as_latex(report: Report, tables: Sequence[Table]) -> bytes:
    """Write each table, and after it a table of its intervals."""
    floats = [each for table in tables for each in _floats_of(table, report)]
    lines = list(_PREAMBLE)
    lines += [f"% {one_line(sentence)}" for sentence in (report.answer, *report.flags) if sentence]
    labels = unique_names(each.name for each in floats)
    for number, (each, label) in enumerate(zip(floats, labels, strict=True), 1):
        lines += [
            "",
            r"\begin{table*}[tp]" if each.is_wide else r"\begin{table}[htbp]",
            r"\centering",
            rf"\caption[{_paragraph(each.title)}]{{{_paragraph(each.caption)}}}",
            rf"\label{{tab:{slug(label)}}}",
            r"\smallskip\footnotesize",
            *each.tabular,
        ]
        if each.note:
            lines.append(rf"\par\smallskip{{\raggedright {_paragraph(each.note)}\par}}")
        lines.append(r"\end{table*}" if each.is_wide else r"\end{table}")
        if number % _FLOATS_IN_WAITING == 0:
            lines.append(r"\clearpage")
    return "\n".join([*lines, ""]).encode()


def _paragraph(text: str) -> str:
    """Escape running text, and let a line end inside a long name."""
    words = []
    for word in one_line(text).split(" "):
        if _LONG_WORD.search(word):
            pieces = table_layout.pieces(word, _LONGEST_WORD, width_of)
            words.append(r"\allowbreak{}".join(map(escape, pieces)))
        else:
            words.append(escape(word))
    return " ".join(words)


def _floats_of(table: Table, report: Report) -> Iterator[_Float]:
    short_names = table_layout.short_labels(report.analyses)
    shortened = renamed(without_details(table, table.measured), short_names)
    figures, intervals = apart_from_intervals(shortened)

    # Benchmarks keep their full names unless that makes the table cramped.
    if not table_layout.fits_unwrapped(_sizes(figures), _ROOM, _GAPS[1]):
        header = renamed(figures, _SHORT_TITLES).header
        abbreviated = replace(figures, header=header)
        if table_layout.fits(_sizes(abbreviated), _ROOM, _GAPS[-1]):
            headings = {entry.text for entry in figures.entries[0]}
            short_names |= {
                name: short for name, short in _SHORT_TITLES.items() if name in headings
            }
            figures = abbreviated
        else:
            figures = upright(figures)

    entries = [entry for row in table.entries for entry in row]
    texts = {entry.text for entry in entries}
    short_forms = [f"{short} is {name}" for name, short in short_names.items() if name in texts]
    note = joined([table.note, f"{in_words(short_forms)}." if short_forms else "", *report.caveats])
    title = f"{table.title} ({report.title})"
    measured = _what_was_measured(table)
    yield from _fitted(figures, title, joined([f"{title}.", measured, table.key_to_bold]), note)

    if intervals:
        if not table_layout.fits_unwrapped(_sizes(intervals), _ROOM, _GAPS[1]):
            intervals = upright(intervals)
        title += f": {confidence(table.level)} intervals"
        yield from _fitted(intervals, title, f"{title}. {measured}", "")


def _what_was_measured(table: Table) -> str:
    """Name the methods, the examples and the items once, since a pasted table stands alone."""
    cells = table.measured
    if not cells:
        return ""
    sentences = []
    of_accuracy = [cell for cell in cells if cell.has_accuracy]
    by_method = grouped(of_accuracy, lambda cell: method_with_shots([cell]))
    clauses = [f"{method} on {in_words(titles(members))}" for method, members in by_method.items()]
    if clauses:
        sentences.append(f"Unless the table names another method, it is {'; '.join(clauses)}.")
    if clauses and not any(cell.benchmark.shots for cell in cells):
        sentences.append("No prompt holds solved examples.")
    if not any(entry.text == "Items" for row in table.entries for entry in row):
        counts = [f"{len(cell):,}" for cell in cells]
        if len(set(counts)) == 1:
            sentences.append(f"Each benchmark has {counted(len(cells[0]), 'item')}.")
        else:
            sentences.append(f"{in_words(titles(cells))} have {in_words(counts)} items.")
    return joined(sentences)


def _texts(entry: Entry, is_figure: bool) -> list[str]:
    text = one_line(entry.text) + (entry.sign if is_figure else "")
    return [text, one_line(entry.detail)] if entry.detail else [text]


def _bold_width_of(text: str) -> float:
    return _BOLD_WIDENING * width_of(text)


def _table_width_of(text: str) -> float:
    """Measure a text, in which a figure's hyphen becomes the wider minus sign."""
    return width_of(text.replace("-", "+") if _FIGURE.fullmatch(text) else text)


def _sizes(table: Table) -> dict[int, ColumnSize]:
    header, *rows = table.entries
    sizes = {}
    for column, heading in enumerate(header):
        is_figure = column >= table.labels
        texts = [text for row in rows for text in _texts(row[column], is_figure)]
        size = table_layout.column_size(
            _texts(heading, False), texts, _LONGEST_WORD, _table_width_of
        )
        if any(INTERVAL.fullmatch(text) for text in texts):
            # An interval stays on one line, with room beside it to tell it from its neighbours.
            size = ColumnSize(*(max(width, size.rows + _GAPS[-1]) for width in size))
        bold_figures = [row[column].text for row in rows if is_figure and row[column].mark == BEST]
        bold_width = max(map(_bold_width_of, bold_figures), default=0.0)
        sizes[column] = ColumnSize(*(max(width, bold_width) for width in size))
    return sizes


def _fitted(table: Table, title: str, caption: str, note: str) -> Iterator[_Float]:
    """Give as many floats as the table needs, so that none is too wide or too high."""
    # A caption's lines are larger than a table's, in both directions.
    sizes = _sizes(table)
    is_wide = sum(size.whole + _GAPS[0] for size in sizes.values()) > _ROOM_IN_A_COLUMN
    room = _ROOM if is_wide else _ROOM_IN_A_COLUMN
    text_lines = (1.6 * width_of(caption) + 1.1 * width_of(note)) / room + 2
    most_lines = max(8, _LINES_OF_A_PAGE - int(text_lines))
    tabulars = []
    for part in table_layout.parts(sizes, table.labels, _ROOM, _GAPS[-1]):
        tabulars += _tabulars(table, part, most_lines)
    yield _Float(table.name, title, caption, tabulars[0], note, is_wide)
    for tabular in tabulars[1:]:
        continued = f"{title}, continued"
        yield _Float(f"{table.name}-continued", continued, f"{continued}.", tabular, "", is_wide)


def _tabulars(table: Table, sizes: Mapping[int, ColumnSize], most_lines: int) -> list[list[str]]:
    """Set the columns that `sizes` names, in runs of rows that fit on a page."""
    gap = next((gap for gap in _GAPS if table_layout.fits_unwrapped(sizes, _ROOM, gap)), _GAPS[-1])
    widths = table_layout.widths(sizes, _ROOM, gap)
    header, *rows = table.entries
    heading, heading_height = _row(header, widths, table.labels, is_header=True)

    pages: list[list[str]] = [[]]
    lines_used = heading_height
    for row in rows:
        source, height = _row(row, widths, table.labels, is_header=False)
        if pages[-1] and lines_used + height > most_lines:
            pages.append([])
            lines_used = heading_height
        pages[-1].append(source)
        lines_used += height

    alignments = "".join("l" if column < table.labels else "r" for column in widths)
    opening = [
        rf"\setlength{{\tabcolsep}}{{{gap // 2}pt}}",
        rf"\begin{{tabular}}{{@{{}}{alignments}@{{}}}}",
        r"\toprule",
        heading,
        r"\midrule",
    ]
    return [[*opening, *page, r"\bottomrule", r"\end{tabular}"] for page in pages]


def _row(
    row: Sequence[Entry], widths: Mapping[int, float], labels: int, is_header: bool
) -> tuple[str, int]:
    """Give a row's source, and its height in lines."""
    sources = []
    height = 1
    for column, width in widths.items():
        entry = row[column]
        is_figure = column >= labels
        text, *details = _texts(entry, is_figure)
        if entry.mark == BEST:
            lines = [rf"\textbf{{{line}}}" for line in _lines(text, width, _bold_width_of)]
        else:
            lines = _lines(text, width, _table_width_of)
        for detail in details:
            lines += _lines(detail, width, _table_width_of)
        height = max(height, len(lines))
        sources.append(_stacked(lines, "b" if is_header else "t", "r" if is_figure else "l"))
    return " & ".join(sources) + r" \\", height


def _lines(text: str, width: float, measure: table_layout.WidthOf) -> list[str]:
    lines = [escape(line) for line in table_layout.wrapped(text, width, measure)]
    if _FIGURE.fullmatch(text):
        return [line.replace("-", "$-$") for line in lines]
    return lines


def _stacked(lines: Sequence[str], anchor: str, alignment: str) -> str:
    """Put several lines in one place of a table, lined up with its row at the top or bottom."""
    if len(lines) == 1:
        return lines[0]
    body = r"\\".join(lines)
    return rf"\begin{{tabular}}[{anchor}]{{@{{}}{alignment}@{{}}}}{body}\end{{tabular}}"
