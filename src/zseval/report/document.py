"""A report as tables, sentences and figures, before it is drawn in any medium."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from zseval.analysis.audit_questions import Finding
from zseval.analysis.comparison import Comparison
from zseval.analysis.run_analysis import Analysis
from zseval.stats.estimates import ALPHA
from zseval.types import Record

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# An entry's mark: the best of its row or column, or a change that is significant.
BEST = "best"
GOOD = "good"
BAD = "bad"
# Control characters and the marks that reorder text: a terminal would obey them.
_UNSAFE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def escaped(match: re.Match[str]) -> str:
    return f"\\u{ord(match.group()):04x}"


def printable(text: str) -> str:
    return _UNSAFE.sub(escaped, text)


def one_line(text: str) -> str:
    return printable(re.sub(r"[\r\n\t]+", " ", text))


class Entry(NamedTuple):
    """What stands at one place of a table."""

    text: str
    detail: str = ""  # such as an interval; smaller, and left out where a table is brief
    mark: str = ""
    run: Path | None = None  # the folder whose report it leads to
    items: Mapping[str, str] | None = None  # the state of the item browser that it leads to

    @property
    def sign(self) -> str:
        """Give the one sign that a figure can bear, which means that it is significant."""
        is_figure = any(character.isdigit() for character in self.text)
        return "*" if is_figure and self.mark in (GOOD, BAD) else ""


Row = list[Entry | str]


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
    usual_columns: int | None = None  # any columns after this many are shown only on request
    level: float = ALPHA  # of the intervals of its changes

    @property
    def entries(self) -> list[list[Entry]]:
        """Give the header, then the rows."""
        rows = (self.header, *self.rows)
        return [[Entry(part) if isinstance(part, str) else part for part in row] for row in rows]


class Panel(NamedTuple):
    title: str
    draw: Callable[["Axes"], None]
    inches: float = 1.7  # the height of its axes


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


class Answer(NamedTuple):
    """The first sentences, and the tables or figures that back them."""

    text: str
    blocks: list[Block]


@dataclass(frozen=True, kw_only=True)
class Report:
    title: str
    answer: str
    lead: Sequence[Block]  # what backs the answer
    caveats: Sequence[str]
    sections: Sequence[Section]
    analyses: Sequence[Analysis]
    comparison: Comparison | None  # where there are several runs
    rows: Callable[[], Sequence[Record]]  # for a CSV file
    audit: Sequence[Finding] = ()

    @property
    def flags(self) -> list[str]:
        """Give the faults in the user's questions that must stand right after the answer."""
        return [finding.message for finding in self.audit if not finding.is_lead]

    @property
    def blocks(self) -> list[Block]:
        return [*self.lead, *(block for section in self.sections for block in section.blocks)]
