"""Turn a table's rows into items, and report every bad row at once."""

import json
import logging
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any
from unicodedata import normalize

from zseval.errors import InputError
from zseval.files import reading, sha256
from zseval.names import counted
from zseval.settings import FileSettings
from zseval.tasks.benchmark import CAUSAL_QUESTIONS, Benchmark
from zseval.tasks.files import repairs
from zseval.tasks.files.answers import Answer, gold_positions
from zseval.tasks.files.as_written import items_as_written, read_document
from zseval.tasks.files.binary_files import read_parquet, read_workbook, unpacked
from zseval.tasks.files.cells import Unreadable
from zseval.tasks.files.errors import BadRowError, UnfitSettingError
from zseval.tasks.files.layout import Layout, Shape
from zseval.tasks.files.limits import MAX_FILE_BYTES, MAX_ITEM_CHARACTERS
from zseval.tasks.files.notes import item_notes, layout_notes
from zseval.tasks.files.shapes import Draft, check_separator, read_draft, separator_of
from zseval.tasks.files.tables import QuestionRows, Row, record_table
from zseval.tasks.files.text_files import read_delimited, read_json
from zseval.types import BLANK, LETTERS, TARGET, TEXT, Item, PathLike

log = logging.getLogger(__name__)

_TEXT_READERS = {
    **dict.fromkeys((".csv", ".tsv", ".txt"), read_delimited),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), read_json),
}
_READERS = {**_TEXT_READERS, ".parquet": read_parquet, ".xlsx": read_workbook}
_PLAIN_TEXT_SUFFIXES = ("", ".txt", ".text", ".md", ".rst", ".raw")
_SHAPES_WITH_THE_RIGHT_OPTION_FIRST = (Shape.RIGHT_AND_WRONG, Shape.SCORE_MAP)
_MOST_SHOWN = 10  # faults, and places of each


def read_file(
    name: str, typed_path: PathLike, settings: FileSettings, shown_as: str | None = None
) -> Benchmark:
    """Read a user's file of questions. Messages call it `shown_as`, if that is given."""
    given_path = Path(typed_path).expanduser()
    with reading(shown_as or given_path), unpacked(given_path) as path:
        suffix = path.suffix.lower()
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"it is larger than {MAX_FILE_BYTES >> 20} MB. Split it.")
        if settings.kind == TEXT and suffix in _PLAIN_TEXT_SUFFIXES:
            read = read_document
        elif suffix in _READERS:
            read = _READERS[suffix]
        else:
            raise InputError(f"save the questions as one of {', '.join(_READERS)}.")
        _check_fits_container(settings, suffix)
        return _benchmark(
            read(path, settings),
            settings,
            name=name,
            source="file",
            origin=f"your file {given_path.name}",
            path=shown_as or os.fspath(typed_path),
            hashes=((given_path.name, sha256(given_path.read_bytes())),),
        )


def read_records(name: str, records: Iterable[Any], settings: FileSettings) -> Benchmark:
    """Read questions that were passed in Python, each as a mapping."""
    with reading(name):
        _check_fits_container(settings, suffix=None)
        placed = ((f"record {number}", record) for number, record in enumerate(records, 1))
        table = record_table(placed, settings)
        origin = "records passed in Python"
        return _benchmark(table, settings, name=name, source="records", origin=origin)


def _check_fits_container(settings: FileSettings, suffix: str | None) -> None:
    if settings.sheet and suffix != ".xlsx":
        raise UnfitSettingError("it is not a workbook, so it has no sheets. Drop --sheet.", "sheet")
    if settings.encoding and suffix not in (*_TEXT_READERS, *_PLAIN_TEXT_SUFFIXES):
        message = "it is not a text file, so it has no encoding to choose. Drop --encoding."
        raise UnfitSettingError(message, "encoding")


def _item_kind(layout: Layout, settings: FileSettings) -> str:
    if layout.shape is Shape.SENTENCE_STARTS:
        kind, rows = "blank", "sentences with a blank"
    elif not layout.question:
        kind, rows = "completion", "whole sentences with no question"
    else:
        return settings.kind or "question"
    if settings.kind not in (None, kind):
        raise InputError(
            f"its rows are {rows}, so they cannot be of the kind {settings.kind}. Drop --kind, or "
            "give another file."
        )
    return kind


def _benchmark(table: QuestionRows, settings: FileSettings, **facts: Any) -> Benchmark:
    layout = table.layout
    if not table.rows:
        raise InputError("it has a header but no questions. Add one row per question.")
    if settings.answers and layout.shape in _SHAPES_WITH_THE_RIGHT_OPTION_FIRST:
        message = "it gives the right option itself, so it has no answers to read. Drop --answers."
        raise UnfitSettingError(message, "answers")
    if settings.delimiter is not None and layout.shape is not Shape.TARGET:
        message = (
            "it has no context and continuation to join, as --kind target has. Drop --delimiter."
        )
        raise UnfitSettingError(message, "delimiter")
    item_kind = _item_kind(layout, settings)
    has_options = item_kind not in (TARGET, TEXT)
    if has_options:
        check_separator(table, settings.split_options)
    shown_name = facts.get("path", facts["name"])

    def say(notes: Iterable[str]) -> None:
        for note in filter(None, notes):
            log.info("%s: %s.", shown_name, note)

    say([table.note, *layout_notes(layout)])
    if has_options:
        items, notes = _items(table, item_kind, settings)
        if layout.shape is not Shape.SENTENCE_STARTS:
            notes += item_notes(items, layout, settings.kind)
    else:
        items, notes = _items_without_options(table, settings)
    say(notes)
    if has_options:
        _warn_of_repeated_answers(items, shown_name)
    return Benchmark(
        item_kind=item_kind,
        group_by=settings.group_by,
        items=tuple(enumerate(items)),
        places=tuple(place for place, _ in table.rows),
        **facts,
    )


def _warn_of_repeated_answers(items: Sequence[Item], shown_name: str) -> None:
    if repeat_count := sum(item.options.count(item.options[item.gold]) > 1 for item in items):
        message = "%s: in %s a wrong option has the same text as the right one."
        log.warning(message, shown_name, counted(repeat_count, "item"))


def _items_without_options(
    table: QuestionRows, settings: FileSettings
) -> tuple[list[Item], list[str]]:
    for setting in ("answers", "split_options"):
        if getattr(settings, setting):
            flag = "--" + setting.replace("_", "-")
            raise UnfitSettingError(f"a {settings.kind} has no options. Drop {flag}.", setting)
    items, faults, note = items_as_written(table, settings.delimiter)
    if faults:
        raise _faults_error(faults, table)
    return items, [note]


def _items(
    table: QuestionRows, item_kind: str, settings: FileSettings
) -> tuple[list[Item], list[str]]:
    """Return an item for each row, and notes on what was changed. Any bad row is an error."""
    layout = table.layout
    separator = separator_of(settings.split_options)
    faults: dict[int, str] = {}  # by the row's index
    drafts_by_row: dict[int, Draft] = {}
    for index, (_, row) in enumerate(table.rows):
        try:
            drafts_by_row[index] = _checked_draft(row, layout, separator)
        except BadRowError as fault:
            faults[index] = str(fault)

    drafts, notes = _repaired(list(drafts_by_row.values()), item_kind)
    if layout.shape in _SHAPES_WITH_THE_RIGHT_OPTION_FIRST:
        drafts = [_in_hash_order(draft) for draft in drafts]
    try:
        golds = _golds(drafts, layout, settings.answers)
    except InputError:
        if not faults:
            raise
        # Once the bad rows are mended, they may settle what the answers mean.
        raise _faults_error(faults, table) from None
    # This comes after the answers are read, or a number among the new options might pass for one.
    if item_kind == "question" and (
        repaired := repairs.with_the_options_that_letters_stand_for(drafts)
    ):
        drafts = repaired.drafts
        notes.append(repaired.note)

    items = []
    for index, draft, gold in zip(drafts_by_row, drafts, golds, strict=True):
        try:
            items.append(_item(draft, gold, item_kind))
        except BadRowError as fault:
            faults[index] = str(fault)
    if faults:
        raise _faults_error(faults, table)
    return items, notes


def _checked_draft(row: Row, layout: Layout, separator: str | None) -> Draft:
    if isinstance(row, Unreadable):
        raise BadRowError(row.reason)
    draft = read_draft(row, layout, separator)
    count = len(draft.options)
    if not 2 <= count <= len(LETTERS):
        raise BadRowError(f"{counted(count, 'option')}, where 2 to {len(LETTERS)} are needed")
    if "" in draft.options:
        raise BadRowError(f"option {LETTERS[draft.options.index('')]} is empty")
    if sum(map(len, (draft.question, draft.context, *draft.options))) > MAX_ITEM_CHARACTERS:
        raise BadRowError(f"longer than {MAX_ITEM_CHARACTERS:,} characters")
    return draft


def _repaired(drafts: list[Draft], item_kind: str) -> tuple[list[Draft], list[str]]:
    repairs.check_not_base64(drafts)
    steps = [
        repairs.without_percent_escapes,
        repairs.without_html_entities,
        repairs.with_plain_spaces,
        repairs.without_option_labels,
    ]
    if item_kind == "question":  # the other kinds get no labels from a format
        steps.append(repairs.without_prompt_labels)
    notes = []
    for step in steps:
        if repaired := step(drafts):
            drafts = repaired.drafts
            notes.append(repaired.note)
    return drafts, notes


def _in_hash_order(draft: Draft) -> Draft:
    """Reorder options whose first is the right one. The new order tells nothing, and is stable."""
    # An accent may be stored with its letter or after it, which must not change the order.
    question, *options = (normalize("NFC", text) for text in (draft.question, *draft.options))
    content = json.dumps([question, sorted(options)])
    hashes = [sha256(f"{content}{option}".encode()) for option in options]
    order = sorted(range(len(hashes)), key=hashes.__getitem__)
    return replace(draft, options=[draft.options[index] for index in order], answer=order.index(0))


def _golds(drafts: Sequence[Draft], layout: Layout, answer_kind: str | None) -> list[int | str]:
    """Return the position of each draft's right option, or a phrase that says why it has none."""
    written = {
        index: Answer(draft.answer, draft.options, draft.labels)
        for index, draft in enumerate(drafts)
        if isinstance(draft.answer, str)
    }
    positions = gold_positions(list(written.values()), layout, answer_kind)
    settled = dict(zip(written, positions, strict=True))
    return [settled.get(index, draft.answer) for index, draft in enumerate(drafts)]


def _item(draft: Draft, gold: int | str, item_kind: str) -> Item:
    question = draft.question
    if not question and item_kind != "completion":
        raise BadRowError("no question")
    if item_kind == "blank":
        question = re.sub(f"{BLANK}+", BLANK, question)
        if (count := question.count(BLANK)) != 1:
            raise BadRowError(f"{count} blanks, where --kind blank needs one {BLANK}")
        if BLANK in draft.context:
            raise BadRowError(f"a {BLANK} in the context, which would be taken for the blank")
    if isinstance(gold, str):
        raise BadRowError(gold)
    # In COPA's layout the question is only the word "cause" or "effect".
    asks_for = ""
    if draft.context and question.lower() in CAUSAL_QUESTIONS:
        asks_for = question.lower()
        question = CAUSAL_QUESTIONS[asks_for]
    options = tuple(draft.options)
    return Item(question, options, gold, draft.context, asks_for, draft.id, draft.group)


def _faults_error(faults: dict[int, str], table: QuestionRows) -> InputError:
    """Make one error of all the bad rows, with those that have the same fault on one line."""
    places_by_fault: dict[str, list[str]] = {}
    for index, fault in sorted(faults.items()):
        place, _ = table.rows[index]
        places_by_fault.setdefault(fault, []).append(place)
    rows = (
        "its one row"
        if len(table.rows) == 1
        else f"{len(faults):,} of its {len(table.rows):,} rows"
    )
    lines = [f"mend or remove {rows}."]
    for fault, places in islice(places_by_fault.items(), _MOST_SHOWN):
        shown = ", ".join(places[:_MOST_SHOWN])
        if len(places) > _MOST_SHOWN:
            shown += f" and {len(places) - _MOST_SHOWN:,} more"
        lines.append(f"  {shown}: {fault}")
    other_count = len(places_by_fault) - _MOST_SHOWN
    if other_count > 0:
        lines.append(f"  and {counted(other_count, 'other fault')}")
    return InputError("\n".join(lines))
