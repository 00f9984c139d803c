"""A report as tables, sentences and figures, before it is drawn in any medium."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from zseval.analysis.audit.questions import Finding
from zseval.analysis.compare.check import Checked
from zseval.analysis.compare.comparison import Comparison
from zseval.analysis.run.analysis import Analysis
from zseval.kinds.cell import Cell, Method
from zseval.stats.estimates import ALPHA
from zseval.types import Record

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_SENTENCES = 4  # in an answer
# An entry's mark: the best and what is not significantly behind it, or a significant change.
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
    bold_means: str = "The best is in bold."
    # One for each benchmark, for the caption of a table that is pasted elsewhere.
    measured: Sequence[Cell] = ()

    @property
    def entries(self) -> list[list[Entry]]:
        """Give the header, then the rows."""
        rows = (self.header, *self.rows)
        return [[Entry(part) if isinstance(part, str) else part for part in row] for row in rows]

    @property
    def key_to_bold(self) -> str:
        has_bold = any(entry.mark == BEST for row in self.entries for entry in row)
        return self.bold_means if has_bold else ""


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


class Side(NamedTuple):
    """One run's answers, as the page's item browser shows them."""

    label: str
    method: Method | None = None  # or else each benchmark's main one


class Answer(NamedTuple):
    """The first sentences, and the tables or figures that back them."""

    text: str
    blocks: list[Block]
    sides: tuple[Side, Side] | None = None  # what the first sentence compares

    @classmethod
    def of(
        cls,
        sentences: Sequence[str],
        blocks: Sequence[Block],
        sides: tuple[Side, Side] | None = None,
    ) -> "Answer":
        """Take the first few sentences, and list any others after the first block."""
        said = [sentence for sentence in dict.fromkeys(sentences) if sentence]
        rest = [Sentences(said[MOST_SENTENCES:])] if said[MOST_SENTENCES:] else []
        return cls(" ".join(said[:MOST_SENTENCES]), [*blocks[:1], *rest, *blocks[1:]], sides)


@dataclass(frozen=True, kw_only=True)
class Report:
    title: str
    answer: str
    lead: Sequence[Block]  # what backs the answer
    caveats: Sequence[str]
    sections: Sequence[Section]
    analyses: Sequence[Analysis]
    comparison: Comparison  # also of one run alone
    rows: Callable[[], Sequence[Record]]  # for a CSV file
    audit: Sequence[Finding] = ()
    checks: Sequence[Checked] = ()
    sides: tuple[Side, Side] | None = None  # on which the item browser opens

    @property
    def flags(self) -> list[str]:
        """Give the faults in the user's questions that must stand right after the answer."""
        return [finding.message for finding in self.audit if not finding.is_lead]

    @property
    def blocks(self) -> list[Block]:
        return [*self.lead, *(block for section in self.sections for block in section.blocks)]

    @property
    def main_blocks(self) -> list[Block]:
        """Give what the terminal shows. The page has the rest."""
        of_sections = [b for section in self.sections if section.is_summary for b in section.blocks]
        return [*self.lead, *of_sections]
