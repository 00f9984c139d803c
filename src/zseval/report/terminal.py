"""Results for an 80-column terminal, legible without colour."""

import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from zseval.prompts.schema import TemplateInfo
from zseval.report.document import (
    BAD,
    BEST,
    GOOD,
    Entry,
    Report,
    Sentences,
    Table,
    escaped,
    one_line,
    printable,
)
from zseval.types import LETTERS, Record

WIDTH = 80
_STYLES = {BEST: "bold", GOOD: "green", BAD: "red"}
_LONGEST_LABEL = 24
_INVISIBLE = re.compile("[\xa0\u2000-\u200f\u202f\ufeff]")


def _console() -> Console:
    return Console(
        width=None if sys.stdout.isatty() else WIDTH, markup=False, emoji=False, highlight=False
    )


def say(text: str = "", style: str = "") -> None:
    _console().print(Text(printable(text), style))


def _lines(entry: Entry, table: Table, row: int, column: int, is_signed: bool) -> list[str]:
    is_figure = row and column >= table.labels
    if not row:  # a header is broken up, to keep its column narrow
        return [
            *re.split(r"(?<=\w-)(?=\w{8})", one_line(entry.text)),
            *filter(None, re.split(r" (?=\d+-shot)", one_line(entry.detail))),
        ]
    sign = entry.sign or (" " if is_signed else "")
    details = [one_line(entry.detail)] if entry.detail and not table.brief else []
    return [one_line(entry.text) + (sign if is_figure else ""), *details]


def _column_groups(widths: Sequence[int], labels: int, room: int) -> Iterator[list[int]]:
    """A table that is too wide goes on below, after its labels again."""
    start = list(range(labels))
    group, used = start, sum(min(width, _LONGEST_LABEL) + 1 for width in widths[:labels])
    for column in range(labels, len(widths)):
        if (
            group != start
            and used + sum(widths[c] + 1 for c in (*group[labels:], column)) > room + 1
        ):
            yield group
            group = start
        group = [*group, column]
    yield group


def print_table(table: Table) -> None:
    entries = [row[: table.usual_columns] for row in table.entries]
    signed = [any(entry.sign for entry in column) for column in zip(*entries, strict=True)]
    texts = [
        [_lines(entry, table, r, c, signed[c]) for c, entry in enumerate(row)]
        for r, row in enumerate(entries)
    ]
    widths = [
        max(cell_len(line) for lines in column for line in lines)
        for column in zip(*texts, strict=True)
    ]
    say(one_line(table.title), "bold")
    for columns in _column_groups(widths, table.labels, _console().width):
        is_tight = sum(widths[column] + 2 for column in columns) > _console().width
        shown = RichTable(
            box=box.SIMPLE_HEAD,
            show_edge=False,
            pad_edge=False,
            padding=(0, 0, 0, int(not is_tight)),
        )
        for column in columns:
            is_label = column < table.labels
            shown.add_column(
                Text("\n".join(texts[0][column])),
                justify="left" if is_label else "right",
                overflow="fold",
                no_wrap=not is_label,
            )
        for row, lines in zip(entries[1:], texts[1:], strict=True):
            cells = [Text("\n".join(lines[c]), _STYLES.get(row[c].mark, "")) for c in columns]
            for cell in cells:
                cell.highlight_regex(r"\n.*", "dim")
            shown.add_row(*cells)
        _console().print(shown)
    if table.note:
        say(one_line(table.note), "dim")
    say()


def print_report(report: Report) -> None:
    say(one_line(report.answer), "bold")
    say()
    for block in (*report.lead, *(b for s in report.sections if s.is_summary for b in s.blocks)):
        if isinstance(block, Table):
            print_table(block)
        elif isinstance(block, Sentences) and block.lines:
            sentences = RichTable.grid(padding=(0, 1))
            for line in block.lines:
                sentences.add_row("-", Text(one_line(line)))
            _console().print(sentences)
    if report.caveats:
        say(one_line(" ".join(report.caveats)))


def _quoted(text: str) -> str:
    """Quotes show the spaces at either end, and escapes show what else cannot be seen."""
    return _INVISIBLE.sub(escaped, printable(json.dumps(text, ensure_ascii=False)))


def print_prompts(rows: Iterable[Record], templates: Iterable[TemplateInfo]) -> None:
    tokenisations = {(t.benchmark, t.format): t.tokenize for t in templates}
    heading = "{benchmark} item {item}, {format}, {view} view"
    for (title, variant), group in groupby(
        rows, lambda row: (heading.format_map(row), row["variant"])
    ):
        options = list(group)
        tokenisation = tokenisations[options[0]["benchmark"], options[0]["format"]]
        print(printable(f"{title} {variant}".rstrip()) + f" ({tokenisation} tokenisation)")
        for at, row in enumerate(options):
            if not at or row["context"] != options[at - 1]["context"]:
                print(f"    {_quoted(row['context'])}")
            gold = "  (gold)" if row["gold"] else ""
            print(f"  {LETTERS[row['option']]} {_quoted(row['continuation'])}{gold}")
        print()
