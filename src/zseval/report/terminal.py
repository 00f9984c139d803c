"""Results for an 80-column terminal, legible without colour."""

import json
import re
from collections.abc import Iterable, Sequence
from itertools import groupby

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from zseval.analysis.summary import Analysis, version_notes
from zseval.report import tables
from zseval.report.findings import caveats, findings, method_note
from zseval.types import LETTERS, Record

WIDTH = 80
# Control characters and the marks that reorder text: a terminal would obey them.
_UNSAFE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_INVISIBLE = re.compile("[\xa0\u2000-\u200f\u202f\ufeff]")


def _escape(match: re.Match[str]) -> str:
    return f"\\u{ord(match.group()):04x}"


def printable(text: str) -> str:
    return _UNSAFE.sub(_escape, text)


def _console() -> Console:
    return Console(width=WIDTH, markup=False, emoji=False, highlight=False)


def say(text: str = "", style: str = "") -> None:
    _console().print(Text(printable(text), style))


def print_table(table: tables.Table) -> None:
    shown = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for column, name in enumerate(table.header):
        side = "left" if column < table.labels else "right"
        shown.add_column(Text(printable(name)), justify=side, overflow="fold")  # type: ignore[arg-type]
    for row in table.rows:
        cells = [Text(printable(cell)) for cell in row]
        for cell in cells:
            cell.highlight_regex(r"\n.*", "dim")
        shown.add_row(*cells)
    say(table.title, "bold")
    _console().print(shown)
    if table.note:
        say(table.note, "dim")
    say()


def print_analyses(analyses: Sequence[Analysis]) -> None:
    if tables.has_suite(analyses):
        print_table(tables.headline_table(analyses))
    for analysis in analyses:
        say(analysis.label, "bold underline")
        say()
        shown = tables.accuracy_tables(analysis)
        if tables.is_grid(analysis):
            shown += tables.grid_tables(analysis) + tables.spread_tables(analysis)
        for table in (
            *shown,
            *tables.group_tables(analysis),
            *tables.baseline_tables(analysis, True),
        ):
            print_table(table)
        sentences = RichTable.grid(padding=(0, 1))
        for sentence in findings(analysis):
            sentences.add_row("-", Text(printable(sentence)))
        if sentences.rows:
            _console().print(sentences)
            say(method_note(analysis.effects.effects), "dim")
        for caveat in caveats(analysis):
            say(caveat)
        say()
    for note in version_notes(analyses):
        say(note)


def _quoted(text: str) -> str:
    """Quotes show the spaces at either end, and escapes show what else cannot be seen."""
    return _INVISIBLE.sub(_escape, printable(json.dumps(text, ensure_ascii=False)))


def print_prompts(rows: Iterable[Record], templates: Iterable[Record]) -> None:
    tokenisations = {(t["benchmark"], t["format"]): t["tokenize"] for t in templates}
    heading = "{benchmark} item {item}, {format}, {view} view"
    for (title, variant), group in groupby(
        rows, lambda row: (heading.format_map(row), row["variant"])
    ):
        options = list(group)
        tokenisation = tokenisations[options[0]["benchmark"], options[0]["format"]]
        print(printable(f"{title} {variant}".rstrip()) + f" ({tokenisation} tokenisation)")
        print(f"    {_quoted(options[0]['context'])}")
        for row in options:
            gold = "  (gold)" if row["gold"] else ""
            print(f"  {LETTERS[row['option']]} {_quoted(row['continuation'])}{gold}")
        print()
