"""Tables, figures and per-item predictions as files. A user's text stays text in each."""

import csv
import io
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from zseval.errors import InputError, check_name
from zseval.report.document import (
    Figure,
    Report,
    Sentences,
    Table,
    one_line,
    printable,
)
from zseval.report.render.best_template import best_template
from zseval.report.render.html import as_html
from zseval.report.render.latex import as_latex
from zseval.report.render.markdown import as_markdown
from zseval.report.render.model_card import MODEL_INDEX, model_index
from zseval.types import Record

Writer = Callable[[Report], bytes]
ItemWriter = Callable[[Sequence[Record]], bytes]
Chosen = TypeVar("Chosen")

EVERYTHING = "all"  # its name for --only
_FORMULA_STARTS = ("=", "+", "-", "@")
_FREE_TEXT = ("context", "question", "gold_text", "prediction_text", "base_text")  # may have lines


def _csv(records: Sequence[Record]) -> bytes:
    def inert(key: str, value: object) -> object:
        """Keep a spreadsheet from running a user's text as a formula."""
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
    tables = [
        block for block in report.main_blocks if isinstance(block, Table) and any(block.header)
    ]
    if not tables:
        raise InputError("That is a figure. Export it as .pdf or .png.")
    return tables


def _markdown(report: Report) -> bytes:
    _tables(report)  # refuses a report that is only a figure
    return as_markdown(report)


def _figures(report: Report, as_pdf: bool) -> bytes:
    from zseval.report.figures import canvas

    figures = [block for block in report.blocks if isinstance(block, Figure)]
    if not figures:
        raise InputError("There is no figure to draw here. Export a table as .md or .tex.")
    if as_pdf:  # whose every figure has a page of its own
        return canvas.as_pdf(figures)
    main_figures = [block for block in report.main_blocks if isinstance(block, Figure)]
    return canvas.as_png(main_figures or figures[:1])


def only(report: Report, name: str) -> Report:
    """Keep the tables or figures of that name, and nothing else. NAME:2 is a figure's 2nd panel."""
    name, has_panel, panel = name.partition(":")
    named = [block for block in report.blocks if not isinstance(block, Sentences)]
    names = dict.fromkeys(block.name for block in named)
    check_name("table or figure", name, [*names, EVERYTHING, MODEL_INDEX])
    if name == EVERYTHING:
        sections = [section._replace(is_summary=True) for section in report.sections]
        return replace(report, sections=sections)
    chosen = [block for block in named if block.name == name]
    if has_panel:
        chosen = [_with_one_panel(chosen[0], panel)]
    return replace(report, answer="", lead=chosen, sections=[])


def _with_one_panel(block: Table | Figure, number: str) -> Figure:
    if isinstance(block, Table):
        raise InputError(f"{block.name} is a table, which has no panels. Give --only {block.name}.")
    numbers = [str(place) for place in range(1, len(block.panels) + 1)]
    check_name(f"panel of {block.name}", number, numbers)
    return block._replace(panels=[block.panels[int(number) - 1]])


EXPORTS: dict[str, Writer] = {
    ".csv": lambda report: _csv(report.rows()),
    ".md": _markdown,
    ".tex": lambda report: as_latex(report, _tables(report)),
    ".pdf": partial(_figures, as_pdf=True),
    ".png": partial(_figures, as_pdf=False),
    ".html": as_html,
    ".yaml": lambda report: best_template(report.analyses),
}
MODEL_INDEX_EXPORTS: dict[str, Writer] = {".yaml": lambda report: model_index(report.analyses)}
ITEM_EXPORTS: dict[str, ItemWriter] = {".csv": _csv, ".jsonl": _json_lines, ".parquet": _parquet}


def writer_for(path: Path, writers: Mapping[str, Chosen]) -> Chosen:
    """Choose a file's writer by the end of its name."""
    if path.suffix.lower() not in writers:
        raise InputError(
            f"Cannot write {path.name}. End its name with one of {', '.join(writers)}."
        )
    return writers[path.suffix.lower()]


def writers_under(only_name: str | None) -> dict[str, Writer]:
    """Give the writers that --export may use beside this value of --only."""
    if only_name == MODEL_INDEX:
        return MODEL_INDEX_EXPORTS
    return EXPORTS
