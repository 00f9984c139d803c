"""Tables, figures and per-item predictions as files. A user's text stays text in each."""

import csv
import io
import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from zseval.errors import InputError, check_name
from zseval.report.best_template import best_template
from zseval.report.document import (
    BEST,
    Entry,
    Figure,
    Report,
    Sentences,
    Table,
    one_line,
    printable,
)
from zseval.report.html import as_html
from zseval.types import Record

Writer = Callable[[Report], bytes]
ItemWriter = Callable[[Sequence[Record]], bytes]
Chosen = TypeVar("Chosen")

_FORMULA_STARTS = ("=", "+", "-", "@")
_FREE_TEXT = ("context", "question", "gold_text", "prediction_text", "base_text")  # may have lines
_MARKDOWN_SPECIALS = re.compile(r"[\\`*_\[\]<>|&$~#]")
_LATEX_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        **{character: f"{{{character}}}" for character in "[]*"},  # arguments, after a row's end
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


def _csv(records: Sequence[Record]) -> bytes:
    def inert(key: str, value: object) -> object:
        if not isinstance(value, str):
            return value
        text = printable(value.replace("\t", " ")) if key in _FREE_TEXT else one_line(value)
        return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text

    text = io.StringIO()
    writer = csv.DictWriter(text, list(records[0]) if records else [])
    writer.writeheader()
    writer.writerows(
        {key: inert(key, value) for key, value in record.items()} for record in records
    )
    # Without the byte-order mark, Excel misreads all but ASCII.
    return text.getvalue().encode("utf-8" if text.getvalue().isascii() else "utf-8-sig")


def _json_lines(records: Sequence[Record]) -> bytes:
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def _parquet(records: Sequence[Record]) -> bytes:
    output = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(records), output)
    return output.getvalue()


def _tables(report: Report) -> list[Table]:
    tables = [b for b in report.blocks if isinstance(b, Table) and any(b.header)]
    if not tables:
        raise InputError("That is a figure. Export it as .pdf or .png.")
    return tables


def _rows(table: Table, escape: Callable[[str], str], bold: str) -> list[list[str]]:
    def shown(entry: Entry, is_figure: bool) -> str:
        text = escape(one_line(entry.text) + (entry.sign if is_figure else ""))
        text = bold.replace("?", text) if entry.mark == BEST else text
        return f"{text} ({escape(one_line(entry.detail))})" if entry.detail else text

    return [
        [shown(entry, at >= table.labels) for at, entry in enumerate(row)] for row in table.entries
    ]


def _note(table: Table, report: Report) -> str:
    has_best = any(entry.mark == BEST for row in table.entries for entry in row)
    key = "The best is in bold." if has_best else ""
    return one_line(" ".join(filter(None, [key, table.note, *report.caveats])))


def _markdown(report: Report) -> bytes:
    def escape(text: str) -> str:
        return _MARKDOWN_SPECIALS.sub(r"\\\g<0>", one_line(text))

    lines = [f"## {escape(report.title)}", "", escape(report.answer), ""] if report.answer else []
    for table in _tables(report):
        rule = ["---" if at < table.labels else "---:" for at in range(len(table.header))]
        header, *rows = _rows(table, escape, "**?**")
        body = [f"| {' | '.join(row)} |" for row in (header, rule, *rows)]
        lines += [f"### {escape(table.title)}", "", *body, "", escape(_note(table, report)), ""]
    return "\n".join(lines).encode()


def _latex(report: Report) -> bytes:
    def escape(text: str) -> str:
        return one_line(text).translate(_LATEX_ESCAPES)

    lines = [
        r"% Needs \usepackage{booktabs}.",
        *[f"% {one_line(report.answer)}"] * bool(report.answer),
    ]
    for table in _tables(report):
        columns = "l" * table.labels + "r" * (len(table.header) - table.labels)
        header, *rows = (" & ".join(row) + r" \\" for row in _rows(table, escape, r"\textbf{?}"))
        lines += [
            r"\begin{table}\centering\footnotesize",
            rf"\caption{{{escape(f'{report.title}. {table.title}. {_note(table, report)}')}}}",
            rf"\begin{{tabular}}{{{columns}}}",
            *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
            r"\end{tabular}",
            r"\end{table}",
            "",
        ]
    return "\n".join(lines).encode()


def _figures(report: Report, as_pdf: bool) -> bytes:
    from zseval.report import canvas  # matplotlib is slow to import

    figures = [block for block in report.blocks if isinstance(block, Figure)]
    if not figures:
        raise InputError("There is no figure to draw here. Export a table as .md or .tex.")
    return canvas.as_pdf(figures) if as_pdf else canvas.as_png(figures)


def only(report: Report, name: str) -> Report:
    """The tables or figures of that name, and nothing else."""
    named = [block for block in report.blocks if not isinstance(block, Sentences)]
    check_name("table or figure", name, dict.fromkeys(block.name for block in named))
    return replace(report, answer="", lead=[b for b in named if b.name == name], sections=[])


EXPORTS: dict[str, Writer] = {
    ".csv": lambda report: _csv(report.rows()),
    ".md": _markdown,
    ".tex": _latex,
    ".pdf": partial(_figures, as_pdf=True),
    ".png": partial(_figures, as_pdf=False),
    ".html": as_html,
    ".yaml": lambda report: best_template(report.analyses),
}
ITEM_EXPORTS: dict[str, ItemWriter] = {".csv": _csv, ".jsonl": _json_lines, ".parquet": _parquet}


def writer_for(path: Path, writers: Mapping[str, Chosen]) -> Chosen:
    if path.suffix.lower() not in writers:
        raise InputError(
            f"Cannot write {path.name}. End its name with one of {', '.join(writers)}."
        )
    return writers[path.suffix.lower()]
