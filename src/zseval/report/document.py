"""A report as tables, sentences and figures, before it is drawn in any medium."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from zseval.analysis.summary import Analysis
from zseval.types import Record

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BEST, NEAR, GOOD, BAD = "best", "near", "good", "bad"
# Control characters and the marks that reorder text: a terminal would obey them.
_UNSAFE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def escaped(match: re.Match[str]) -> str:
    return f"\\u{ord(match.group()):04x}"


def printable(text: str) -> str:
    return _UNSAFE.sub(escaped, text)


def one_line(text: str) -> str:
    return printable(re.sub(r"[\r\n\t]+", " ", text))


class Entry(NamedTuple):
    """One cell of a table."""

    text: str
    detail: str = ""  # such as an interval; smaller, and left out where a table is brief
    mark: str = ""
    run: Path | None = None  # the folder whose report it leads to


Rows = list[list[Entry | str]]


@dataclass(frozen=True)
class Table:
    name: str  # for --only, and the page's address
    title: str
    header: Sequence[Entry | str]
    rows: Sequence[Sequence[Entry | str]]
    note: str = ""
    labels: int = 1  # leading columns of text; the rest are figures
    minor: Sequence[int] = ()  # columns that a phone does without
    brief: bool = False  # in the terminal, it has one line per row

    @property
    def entries(self) -> list[list[Entry]]:
        """The header, then the rows."""
        rows = (self.header, *self.rows)
        return [[Entry(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]


class Panel(NamedTuple):
    title: str
    draw: Callable[["Axes"], None]
    label_room: float = 0.18  # the share of its width that the left axis needs
    inches: float = 2.6  # its height


class Figure(NamedTuple):
    name: str
    title: str
    note: str
    panels: list[Panel]


class Sentences(NamedTuple):
    lines: Sequence[str]


Block = Table | Figure | Sentences


class Section(NamedTuple):
    name: str
    title: str
    blocks: Sequence[Block]
    is_summary: bool = False  # open on the page, and shown in the terminal


@dataclass(frozen=True)
class Report:
    title: str
    answer: str
    lead: Sequence[Block]  # what backs the answer
    caveats: Sequence[str]
    sections: Sequence[Section]
    analyses: Sequence[Analysis]
    rows: Sequence[Record]  # for a CSV file

    @property
    def blocks(self) -> list[Block]:
        return [*self.lead, *(block for section in self.sections for block in section.blocks)]


_SIGNS = {
    BEST: ("*", "best"),
    NEAR: ("~", "not clearly behind"),
    GOOD: ("^", "clearly better"),
    BAD: ("!", "clearly worse"),
}


def sign_of(entry: Entry) -> str:
    """A figure's mark, where there is no colour or weight. A word needs none."""
    return _SIGNS[entry.mark][0] if entry.mark and not entry.text.isalpha() else ""


def key_to_signs(table: Table) -> str:
    used = {sign_of(entry) for row in table.entries for entry in row}
    key = ", ".join(f"{sign} {meaning}" for sign, meaning in _SIGNS.values() if sign in used)
    return key and f"{key}."
