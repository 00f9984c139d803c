"""Results for an 80-column terminal, legible without colour."""

import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby, zip_longest

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from zseval.names import counted
from zseval.prompts.schema import PlanInfo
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
from zseval.report.render import table_layout
from zseval.report.render.table_layout import ColumnSize
from zseval.report.render.table_shapes import renamed, upright
from zseval.report.tables.audit import FLAGS_TITLE
from zseval.types import LETTERS, TEXT, Record

WIDTH = 80
_STYLES = {BEST: "bold", GOOD: "green", BAD: "red"}
_GAP, _TIGHT_GAP = 2, 1  # between columns
_LONGEST_WORD = 18  # in a table, a longer one may be cut
_INVISIBLE = re.compile("[\xa0\u2000-\u200f\u202f\ufeff]")
_VIEWS = {
    "question": "with the question",
    "domain": "without the question",
    "empty": "with no prompt at all",
    "filler": "with a filler for the question",
    "rotation": "with the options rotated",
}
_TOKENISATIONS = {
    "joint": "tokenised together",
    "separate": "tokenised apart",
    "rolling": "cut into windows",
    "fixed": "cut into whole windows",
    "chunks": "cut into whole windows, whose second halves are scored",
    "after-shared-start": "scored from the first token in which the options differ",
    "shared-end": "scored on the last tokens that the options share",
    "after-prompt": "scored past the prompt's tokens",
}


def _console() -> Console:
    return Console(
        width=None if sys.stdout.isatty() else WIDTH, markup=False, emoji=False, highlight=False
    )


def _print_lines(lines: Iterable[Text]) -> None:
    console = _console()
    for line in lines:
        line.rstrip()
        console.print(line, soft_wrap=True)


def say(text: str = "", style: str = "") -> None:
    """Print a paragraph, wrapped to the terminal."""
    console = _console()
    _print_lines(Text(printable(text), style).wrap(console, console.width))


def _print_list(sentences: Iterable[str], style: str = "") -> None:
    console = _console()
    for sentence in sentences:
        first, *rest = Text(one_line(sentence), style).wrap(console, console.width - 2)
        _print_lines([Text("- ") + first, *(Text("  ") + line for line in rest)])


def print_flags(flags: Sequence[str]) -> None:
    """Print what is wrong with the user's questions."""
    say(FLAGS_TITLE, "bold yellow")
    _print_list(flags)


def _texts(entry: Entry, with_detail: bool) -> list[str]:
    """Give an entry's text, and the detail that stands below it if it has one."""
    texts = [one_line(entry.text)]
    if entry.detail and with_detail:
        texts.append(one_line(entry.detail))
    return texts


class _TerminalTable:
    """A table's rows, and the room that each of its columns needs."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._header, *self._rows = table.entries
        self._signed_columns = set()
        self.sizes: dict[int, ColumnSize] = {}
        for column, heading in enumerate(self._header[: table.usual_columns]):
            is_figure = column >= table.labels
            texts = []
            for row in self._rows:
                texts += _texts(row[column], not table.brief)
            size = table_layout.column_size(_texts(heading, True), texts, _LONGEST_WORD, cell_len)
            if is_figure and any(row[column].sign for row in self._rows):
                # The sign hangs in a place of its own, so that the digits stay in line.
                self._signed_columns.add(column)
                size = ColumnSize(size.least + 1, size.rows + 1, size.whole + 1)
            self.sizes[column] = size

    def lines(self, sizes: Mapping[int, ColumnSize], room: int) -> list[Text]:
        """Draw the columns that `sizes` names."""
        if table_layout.fits_unwrapped(sizes, room, _TIGHT_GAP):
            is_roomy = table_layout.fits_unwrapped(sizes, room, _GAP)
        else:
            is_roomy = table_layout.fits(sizes, room, _GAP)
        gap = _GAP if is_roomy else _TIGHT_GAP
        widths = {c: int(width) for c, width in table_layout.widths(sizes, room, gap).items()}
        lines = self._row_lines(self._header, widths, gap, is_header=True)
        lines.append(Text("─" * (sum(widths.values()) + gap * (len(widths) - 1))))
        for row in self._rows:
            lines += self._row_lines(row, widths, gap, is_header=False)
        return lines

    def _row_lines(
        self, row: Sequence[Entry], widths: Mapping[int, int], gap: int, is_header: bool
    ) -> list[Text]:
        stacks = [self._stack(row[c], c, width, is_header) for c, width in widths.items()]
        if is_header:  # headings stand on the rule below them
            height = max(map(len, stacks))
            stacks = [[Text()] * (height - len(stack)) + stack for stack in stacks]
        lines = []
        for texts in zip_longest(*stacks, fillvalue=Text()):
            padded = []
            for text, (column, width) in zip(texts, widths.items(), strict=True):
                padding = Text(" " * (width - text.cell_len))
                padded.append(text + padding if column < self._table.labels else padding + text)
            lines.append(Text(" " * gap).join(padded))
        return lines

    def _stack(self, entry: Entry, column: int, width: int, is_header: bool) -> list[Text]:
        """Give the lines of one entry."""
        is_signed = column in self._signed_columns
        if is_signed:
            width -= 1
        texts = _texts(entry, with_detail=is_header or not self._table.brief)
        styles = ["bold", "bold"] if is_header else [_STYLES.get(entry.mark, ""), "dim"]
        stack = []
        for text, style in zip(texts, styles, strict=False):
            for line in table_layout.wrapped(text, width, cell_len):
                stack.append(Text.assemble((line, style)))
        if is_signed:
            stack[0].append(entry.sign or " ", styles[0])
            for below in stack[1:]:
                below.append(" ")
        return stack


def _fitted(table: Table, short_labels: Mapping[str, str], room: int) -> _TerminalTable:
    """Take the first form of a table that fits the terminal, or else its narrowest."""
    whole = _TerminalTable(table)
    if table_layout.fits_unwrapped(whole.sizes, room, _GAP):
        return whole
    table = renamed(table, short_labels)
    narrow = _TerminalTable(table)
    if not table_layout.fits(narrow.sizes, room, _TIGHT_GAP):
        for column in table.minor:
            narrow.sizes.pop(column, None)
    if not table_layout.fits(narrow.sizes, room, _TIGHT_GAP) and table.usual_columns is None:
        turned = _TerminalTable(upright(table))
        if table_layout.fits_unwrapped(turned.sizes, room, _TIGHT_GAP):
            return turned
    return narrow


def print_table(table: Table, short_labels: Mapping[str, str] | None = None) -> None:
    """Print a table. One that is too wide in every form goes on below, after its labels again."""
    room = _console().width
    drawn = _fitted(table, short_labels or {}, room)
    parts = [drawn.sizes]
    if not table_layout.fits(drawn.sizes, room, _TIGHT_GAP):
        parts = table_layout.parts(drawn.sizes, table.labels, room, _GAP)

    say(one_line(table.title), "bold")
    for number, part in enumerate(parts):
        if number > 0:
            say()
        _print_lines(drawn.lines(part, room))
    notes = [one_line(table.note)] if table.note else []
    if table.usual_columns is not None and len(table.header) > table.usual_columns:
        hidden = len(table.header) - table.usual_columns
        notes.append(f"The page and --json have {counted(hidden, 'more method')}.")
    if notes:
        say(" ".join(notes), "dim")
    say()


def print_report(report: Report) -> None:
    """Print the answer, any flag on the questions, the tables that back it, and the caveats."""
    say(one_line(report.answer), "bold")
    say()
    if report.flags:
        print_flags(report.flags)
        say()

    leads = Sentences([finding.message for finding in report.audit if finding.is_lead])
    blocks = [*report.main_blocks, leads]
    for block in blocks:
        if isinstance(block, Table):
            print_table(block, table_layout.short_labels(report.analyses))
        elif isinstance(block, Sentences) and block.lines:
            _print_list(block.lines)
            say()
    if report.caveats:
        say(one_line(" ".join(report.caveats)))


def _quoted(text: str) -> str:
    """Quote a text, so that spaces at its ends show. Escapes show what else cannot be seen."""
    return _INVISIBLE.sub(escaped, printable(json.dumps(text, ensure_ascii=False)))


def print_prompts(rows: Iterable[Record], plan: PlanInfo) -> None:
    """Print each prompt, and below it the options that are scored after it."""
    titles = {benchmark.name: benchmark.title for benchmark in plan.benchmarks}
    texts = {benchmark.name for benchmark in plan.benchmarks if benchmark.item_kind == TEXT}
    tokenisations = {(t.benchmark, t.format): t.tokenize for t in plan.templates}

    def heading_of(row: Record) -> str:
        view = _VIEWS[row["view"]]
        if row["variant"]:
            view += f" ({row['variant']})"
        prompt = row["format"].replace("~", " wording ")
        tokenisation = _TOKENISATIONS[tokenisations[row["benchmark"], row["format"]]]
        item = f"{titles[row['benchmark']]} item {row['item']}"
        if row["benchmark"] in texts:
            return f"{item}: {tokenisation}"
        return f"{item}: {prompt}, {view}; {tokenisation}"

    for heading, options in groupby(rows, heading_of):
        print(one_line(heading))
        shown_context = None
        for option in options:
            if option["benchmark"] in texts:  # a text has neither a prompt nor options
                print(f"    {_quoted(option['continuation'])}")
                continue
            if option["context"] != shown_context:
                shown_context = option["context"]
                print(f"    {_quoted(shown_context)}")
            mark = "  (right answer)" if option["gold"] else ""
            index = option["option"]
            label = LETTERS[index] if index < len(LETTERS) else index + 1
            print(f"  {label} {_quoted(option['continuation'])}{mark}")
        print()
