"""Turn a table's rows into items, and report every bad row at once."""

import logging
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from zseval.errors import InputError
from zseval.files import reading, sha256
from zseval.settings import FileSettings
from zseval.tasks.benchmark import CAUSAL_QUESTIONS, Benchmark
from zseval.tasks.user_files.answers import Answer, gold_positions
from zseval.tasks.user_files.binary_files import read_parquet, read_workbook
from zseval.tasks.user_files.cells import BadRowError, Unreadable, cell_options, cell_text
from zseval.tasks.user_files.layout import Layout
from zseval.tasks.user_files.limits import MAX_FILE_BYTES, MAX_ITEM_CHARACTERS
from zseval.tasks.user_files.tables import QuestionRows, record_table
from zseval.tasks.user_files.text_files import read_delimited, read_json
from zseval.types import BLANK, LETTERS, Item, PathLike

log = logging.getLogger(__name__)

_READERS = {
    **dict.fromkeys((".csv", ".tsv", ".txt"), read_delimited),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), read_json),
    ".parquet": read_parquet,
    ".xlsx": read_workbook,
}
_PLACES_SHOWN = 1000  # per fault


def _benchmark(name: str, table: QuestionRows, settings: FileSettings, **facts: Any) -> Benchmark:
    kind, group_by = settings.kind or "question", table.layout.group and settings.group_by
    return Benchmark(
        name=name, item_kind=kind, group_by=group_by, items=_items(table, settings), **facts
    )


def read_file(name: str, typed: PathLike, settings: FileSettings) -> Benchmark:
    path = Path(typed).expanduser()
    with reading(path):
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"it is larger than {MAX_FILE_BYTES >> 20} MB. Split it.")
        if path.suffix.lower() not in _READERS:
            raise InputError(f"save the questions as one of {', '.join(_READERS)}.")
        table = _READERS[path.suffix.lower()](path, settings)
        hashes = ((path.name, sha256(path.read_bytes())),)
        benchmark = _benchmark(
            name,
            table,
            settings,
            source="file",
            origin=f"your file {path.name}",
            path=os.fspath(typed),
            hashes=hashes,
        )
        if table.layout.unused:
            log.info("%s: not using the columns %s", path, ", ".join(table.layout.unused))
    return benchmark


def read_records(name: str, records: Iterable[Any], settings: FileSettings) -> Benchmark:
    if hasattr(records, "itertuples"):  # a pandas DataFrame iterates over its column names
        records = records.to_dict("records")  # type: ignore[attr-defined]
    with reading(name):
        placed = ((f"record {number}", record) for number, record in enumerate(records, 1))
        table = record_table(placed, settings)
        return _benchmark(
            name, table, settings, source="records", origin="records passed in Python"
        )


def _options(row: Mapping[str, Any], layout: Layout) -> tuple[list[str], list[str]]:
    if len(layout.options) == 1:
        options, labels = cell_options(row.get(layout.options[0]))
    else:
        options, labels = [cell_text(row.get(key)) for key in layout.options], []
        while options and not options[-1]:
            options.pop()
    if not 2 <= len(options) <= len(LETTERS):
        raise BadRowError(f"{len(options)} options, where 2 to {len(LETTERS)} are needed")
    if "" in options:
        raise BadRowError(f"option {LETTERS[options.index('')]} is empty")
    return options, labels


def _with_one_blank(sentence: str) -> str:
    before, *rest = re.split(f"{BLANK}+", sentence)
    if len(rest) != 1:
        raise BadRowError(f"{len(rest)} blanks, where --kind blank needs one {BLANK}")
    if not rest[0]:
        raise BadRowError("nothing after the blank to score; use --kind completion")
    return before + BLANK + rest[0]


def _read_row(
    row: Mapping[str, Any] | Unreadable, layout: Layout, kind: str | None
) -> tuple[Item, Answer]:
    """The item's gold is set later, once all the answers have been seen."""
    if isinstance(row, Unreadable):
        raise BadRowError(row.reason)
    question, answer, context, identifier, group = (
        cell_text(row.get(key)) if key else ""
        for key in (layout.question, layout.answer, layout.context, layout.id, layout.group)
    )
    if not question:
        raise BadRowError("no question")
    if kind == "blank":
        question = _with_one_blank(question)
    options, labels = _options(row, layout)
    if not answer:
        raise BadRowError("no answer")
    if sum(map(len, (question, context, *options))) > MAX_ITEM_CHARACTERS:
        raise BadRowError(f"longer than {MAX_ITEM_CHARACTERS:,} characters")
    asks_for = question.lower() if context and question.lower() in CAUSAL_QUESTIONS else ""
    question = CAUSAL_QUESTIONS.get(asks_for, question)
    item = Item(question, tuple(options), -1, context, asks_for, identifier, group)
    return item, Answer(answer, options, labels)


def _items(table: QuestionRows, settings: FileSettings) -> tuple[tuple[int, Item], ...]:
    if not table.rows:
        raise InputError("it has a header but no questions. Add one row per question.")
    faults: dict[int, str] = {}
    read: dict[int, tuple[Item, Answer]] = {}
    for index, (_, row) in enumerate(table.rows):
        try:
            read[index] = _read_row(row, table.layout, settings.kind)
        except BadRowError as fault:
            faults[index] = str(fault)
    try:
        golds = gold_positions(
            [answer for _, answer in read.values()], table.layout, settings.answers
        )
    except InputError:
        if not faults:  # otherwise the mended rows may settle it
            raise
        raise InputError(_describe(faults, table)) from None
    items = []
    for (index, (item, _)), gold in zip(read.items(), golds, strict=True):
        if isinstance(gold, str):
            faults[index] = gold
        else:
            items.append(replace(item, gold=gold))
    if faults:
        raise InputError(_describe(faults, table))
    return tuple(enumerate(items))


def _describe(faults: dict[int, str], table: QuestionRows) -> str:
    places: dict[str, list[str]] = {}
    for index, fault in sorted(faults.items()):
        places.setdefault(fault, []).append(table.rows[index][0])
    lines = [f"mend or remove {len(faults)} of its {len(table.rows)} rows."]
    for fault, where in places.items():
        more = f" and {len(where) - _PLACES_SHOWN:,} more" if len(where) > _PLACES_SHOWN else ""
        lines.append(f"  {', '.join(where[:_PLACES_SHOWN])}{more}: {fault}")
    return "\n".join(lines)
