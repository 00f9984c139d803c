"""A report as Markdown: its answer, its sentences and its tables."""

import re
from collections.abc import Iterable, Sequence

from zseval.report.document import BEST, Entry, Report, Sentences, Table, one_line
from zseval.report.phrases import joined
from zseval.report.tables.audit import FLAGS_TITLE

_SPECIALS = re.compile(r"[\\`*_\[\]<>|&$~#]")


def _escape(text: str) -> str:
    return _SPECIALS.sub(r"\\\g<0>", one_line(text))


def as_markdown(report: Report) -> bytes:
    """Write the paragraphs in the page's order. The caveats follow the first table."""
    paragraphs = []
    if report.answer:
        paragraphs += [f"## {_escape(report.title)}", _escape(report.answer)]
    if report.flags:
        paragraphs += [f"**{FLAGS_TITLE}**", _list(report.flags)]
    caveats = report.caveats
    for block in report.main_blocks:
        if isinstance(block, Sentences) and block.lines:
            paragraphs.append(_list(block.lines))
        elif isinstance(block, Table) and any(block.header):
            paragraphs += [f"### {_escape(block.title)}", _table(block), _note(block, caveats)]
            caveats = []
    return ("\n\n".join(filter(None, paragraphs)) + "\n").encode()


def _list(sentences: Iterable[str]) -> str:
    return "\n".join(f"- {_escape(sentence)}" for sentence in sentences)


def _entry(entry: Entry, is_figure: bool) -> str:
    text = _escape(entry.text + (entry.sign if is_figure else ""))
    if entry.mark == BEST:
        text = f"**{text}**"
    return f"{text} ({_escape(entry.detail)})" if entry.detail else text


def _table(table: Table) -> str:
    rows = []
    for row in table.entries:
        rows.append([_entry(entry, column >= table.labels) for column, entry in enumerate(row)])
    rule = ["---"] * table.labels + ["---:"] * (len(table.header) - table.labels)
    rows.insert(1, rule)
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _note(table: Table, caveats: Sequence[str]) -> str:
    return _escape(joined([table.key_to_bold, table.note, *caveats]))
