"""Turn a table's rows into items, and report every bad row at once."""

import logging
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from zseval.errors import InputError
from zseval.files import reading, sha256
from zseval.settings import FileSettings
from zseval.tasks.benchmark import CAUSAL_QUESTIONS, Benchmark
from zseval.tasks.catalog import CATALOG
from zseval.tasks.files.answers import Answer, gold_positions
from zseval.tasks.files.binary_files import read_parquet, read_workbook
from zseval.tasks.files.cells import (
    BadRowError,
    Unreadable,
    cell_text,
    column_key,
)
from zseval.tasks.files.layout import Layout
from zseval.tasks.files.limits import MAX_FILE_BYTES, MAX_ITEM_CHARACTERS
from zseval.tasks.files.shapes import (
    SHAPES,
    Choices,
    check_wrong_cells_are_single,
    without_labels,
)
from zseval.tasks.files.tables import QuestionRows, record_table
from zseval.tasks.files.text_files import read_delimited, read_json
from zseval.types import BLANK, LETTERS, Item, PathLike, Record

log = logging.getLogger(__name__)

_READERS = {
    **dict.fromkeys((".csv", ".tsv", ".txt"), read_delimited),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), read_json),
    ".parquet": read_parquet,
    ".xlsx": read_workbook,
}
_SHOWN = 10  # faults, and places of each


def _say_how_it_was_read(name: object, table: QuestionRows) -> None:
    layout = table.layout
    shuffled = "and ordered the options by a hash, so that position tells nothing"
    notes = {
        "correct and wrong": (
            f"read {layout.answer} as right and {', '.join(layout.options)} as wrong, {shuffled}"
        ),
        "score map": f"read the option that scores 1 as right, {shuffled}",
        "in the question": "read the options from the question's last lines",
    }
    keys = {layout.question, layout.answer, *layout.options, *map(column_key, layout.unused)}
    standard = [
        name
        for name, entry in CATALOG.items()
        if entry.telltale and keys >= set(map(column_key, entry.telltale))
    ]
    for note in (
        table.note,
        notes.get(layout.shape),
        layout.context == "text" and "read the column text as a passage before the question",
        layout.unused and f"not using the columns {', '.join(layout.unused)}",
        *(
            f"it has {CATALOG[own].title}'s columns; -b {own} gives the standard prompt"
            for own in standard
        ),
    ):
        if note:
            log.info("%s: %s.", name, note)


def _benchmark(name: str, table: QuestionRows, settings: FileSettings, **facts: Any) -> Benchmark:
    shown = facts.get("path", name)
    _say_how_it_was_read(shown, table)
    kind, group_by = settings.kind or "question", table.layout.group and settings.group_by
    return Benchmark(
        name=name, item_kind=kind, group_by=group_by, items=_items(shown, table, settings), **facts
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
        return _benchmark(
            name,
            table,
            settings,
            source="file",
            origin=f"your file {path.name}",
            path=os.fspath(typed),
            hashes=hashes,
        )


def read_records(name: str, records: Iterable[Any], settings: FileSettings) -> Benchmark:
    if hasattr(records, "itertuples"):  # a pandas DataFrame iterates over its column names
        records = records.to_dict("records")  # type: ignore[attr-defined]
    with reading(name):
        placed = ((f"record {number}", record) for number, record in enumerate(records, 1))
        table = record_table(placed, settings)
        return _benchmark(
            name, table, settings, source="records", origin="records passed in Python"
        )


def _with_one_blank(sentence: str) -> str:
    before, *rest = re.split(f"{BLANK}+", sentence)
    if len(rest) != 1:
        raise BadRowError(f"{len(rest)} blanks, where --kind blank needs one {BLANK}")
    if not rest[0]:
        raise BadRowError("nothing after the blank to score; use --kind completion")
    return before + BLANK + rest[0]


def _read_row(
    row: Record | Unreadable, layout: Layout, settings: FileSettings
) -> tuple[Item, Choices]:
    """The item's options and gold are set later, once all the rows have been seen."""
    if isinstance(row, Unreadable):
        raise BadRowError(row.reason)
    question, context, identifier, group = (
        cell_text(row.get(key)) if key else ""
        for key in (layout.question, layout.context, layout.id, layout.group)
    )
    if not question:
        raise BadRowError("no question")
    choices = SHAPES[layout.shape](row, layout, settings)
    question, options = choices.question or question, choices.options
    if not 2 <= len(options) <= len(LETTERS):
        raise BadRowError(f"{len(options)} options, where 2 to {len(LETTERS)} are needed")
    if "" in options:
        raise BadRowError(f"option {LETTERS[options.index('')]} is empty")
    if sum(map(len, (question, context, *options))) > MAX_ITEM_CHARACTERS:
        raise BadRowError(f"longer than {MAX_ITEM_CHARACTERS:,} characters")
    if settings.kind == "blank":
        question = _with_one_blank(question)
        if BLANK in context:
            raise BadRowError(f"a {BLANK} in the context, which would be taken for the blank")
    asks_for = question.lower() if context and question.lower() in CAUSAL_QUESTIONS else ""
    question = CAUSAL_QUESTIONS.get(asks_for, question)
    return Item(question, (), -1, context, asks_for, identifier, group), choices


def _golds(choices: Sequence[Choices], layout: Layout, kind: str | None) -> list[int | str]:
    """Each row's gold position, or a phrase that says why it has none."""
    answers = [
        Answer(own.gold, own.options, own.labels) for own in choices if isinstance(own.gold, str)
    ]
    settled = iter(gold_positions(answers, layout, kind))
    return [next(settled) if isinstance(own.gold, str) else own.gold for own in choices]


def _items(
    name: object, table: QuestionRows, settings: FileSettings
) -> tuple[tuple[int, Item], ...]:
    if not table.rows:
        raise InputError("it has a header but no questions. Add one row per question.")
    check_wrong_cells_are_single(
        [r for _, r in table.rows if isinstance(r, Mapping)], table.layout, settings
    )
    faults: dict[int, str] = {}
    read: dict[int, tuple[Item, Choices]] = {}
    for index, (_, row) in enumerate(table.rows):
        try:
            read[index] = _read_row(row, table.layout, settings)
        except BadRowError as fault:
            faults[index] = str(fault)
    labelled = [own for _, own in read.values()]
    choices = without_labels(labelled) or labelled
    try:
        golds = _golds(choices, table.layout, settings.answers)
    except InputError:
        if not faults:  # otherwise the mended rows may settle it
            raise
        raise InputError(_describe(faults, table)) from None
    items = []
    for (index, (item, _)), own, gold in zip(read.items(), choices, golds, strict=True):
        if isinstance(gold, str):
            faults[index] = gold
        else:
            items.append(replace(item, options=tuple(own.options), gold=gold))
    if faults:
        raise InputError(_describe(faults, table))
    if choices is not labelled:
        message = "%s: took the labels off the options, so that %r reads %r."
        log.info(message, name, labelled[0].options[0][:30], choices[0].options[0][:30])
    if twins := sum(item.options.count(item.options[item.gold]) > 1 for item in items):
        log.warning(
            "%s: in %d items the gold option has a twin. The first of them wins.", name, twins
        )
    return tuple(enumerate(items))


def _describe(faults: dict[int, str], table: QuestionRows) -> str:
    places: dict[str, list[str]] = {}
    for index, fault in sorted(faults.items()):
        places.setdefault(fault, []).append(table.rows[index][0])
    lines = [f"mend or remove {len(faults):,} of its {len(table.rows):,} rows."]
    for fault, where in islice(places.items(), _SHOWN):
        more = f" and {len(where) - _SHOWN:,} more" if len(where) > _SHOWN else ""
        lines.append(f"  {', '.join(where[:_SHOWN])}{more}: {fault}")
    return "\n".join(
        lines + [f"  and {len(places) - _SHOWN:,} other faults"] * (len(places) > _SHOWN)
    )
