"""Read targets and texts. They are scored as they are written, so nothing in them is repaired."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from zseval.errors import InputError
from zseval.files import read_text
from zseval.settings import FileSettings
from zseval.tasks.files.cells import Unreadable, cell_text, with_newlines
from zseval.tasks.files.errors import BadRowError, UnfitSettingError
from zseval.tasks.files.layout import Layout, Shape, check_roles_fit_kind
from zseval.tasks.files.limits import MAX_ITEM_CHARACTERS
from zseval.tasks.files.tables import QuestionRows, record_table
from zseval.tasks.joining import space_between
from zseval.types import Item


class ReadItems(NamedTuple):
    items: list[Item]
    faults: dict[int, str]  # by the row's index
    note: str = ""


def read_document(path: Path, settings: FileSettings) -> QuestionRows:
    """Read a plain text file as a table of one document."""
    check_roles_fit_kind(settings)
    given = [f"columns.{role}" for role in settings.columns or ()]
    if settings.group_by:
        given.append("group_by")
    if given:
        message = "it is read as one document, so it has no columns. Drop --column and --group-by."
        raise UnfitSettingError(message, given[0])
    text = read_text(path, settings.encoding)
    if not text.strip():
        raise InputError("it is empty. Give a file that holds some text.")
    return record_table([("line 1", {"text": text})], settings)


class _Target(NamedTuple):
    item: Item  # with no whitespace between its context and its continuation
    join: str  # the whitespace that the row has there


def items_as_written(table: QuestionRows, delimiter: str | None) -> ReadItems:
    """Make an item of each good row, and say what is wrong with the others."""
    layout = table.layout
    keeps_whitespace = table.keeps_whitespace or delimiter == ""
    documents = []
    targets = []
    faults = {}
    for index, (_, row) in enumerate(table.rows):
        try:
            if isinstance(row, Unreadable):
                raise BadRowError(row.reason)
            if layout.shape is Shape.TEXT:
                documents.append(_item(row, layout, _required(row, layout.question, "text")))
            else:
                targets.append(_target(row, layout, keeps_whitespace))
        except BadRowError as fault:
            faults[index] = str(fault)
    if layout.shape is Shape.TEXT:
        return ReadItems(documents, faults)
    if delimiter is None:
        items, note = _with_usual_joins(targets)
        return ReadItems(items, faults, note)
    delimiter = delimiter.replace("\\n", "\n")
    items = [
        _joined(item, join + delimiter if keeps_whitespace else delimiter) for item, join in targets
    ]
    return ReadItems(items, faults)


def _required(row: Mapping[str, Any], key: str, role: str) -> str:
    if text := cell_text(row.get(key)):
        return text
    raise BadRowError(f"no {role}")


def _item(row: Mapping[str, Any], layout: Layout, text: str, *options: str) -> Item:
    identifier = cell_text(row.get(layout.id)) if layout.id else ""
    group = cell_text(row.get(layout.group)) if layout.group else ""
    return Item(text, options, 0, id=identifier, group=group)


def _written(row: Mapping[str, Any], key: str, role: str) -> str:
    """Give a cell's text with the whitespace around it."""
    stripped = _required(row, key, role)
    cell = row[key]
    return cell if isinstance(cell, str) and "\0" not in cell else stripped


def _context_and_continuation(row: Mapping[str, Any], layout: Layout) -> tuple[str, str]:
    if layout.shape is Shape.TARGET:
        context = _written(row, layout.question, "context")
        return context, _written(row, layout.options[0], "continuation")
    context, space, last_word = _written(row, layout.question, "text").rstrip().rpartition(" ")
    if not context.strip():
        raise BadRowError("no space at which to cut off its last word")
    return context, space + last_word


def _target(row: Mapping[str, Any], layout: Layout, keeps_whitespace: bool) -> _Target:
    context, continuation = _context_and_continuation(row, layout)
    if len(context) + len(continuation) > MAX_ITEM_CHARACTERS:
        raise BadRowError(f"longer than {MAX_ITEM_CHARACTERS:,} characters")
    after_context = context.removeprefix(context.rstrip())
    before_continuation = continuation.removesuffix(continuation.lstrip())
    join = after_context + before_continuation
    if keeps_whitespace:
        return _Target(_item(row, layout, context.rstrip(), continuation.lstrip()), join)
    # In a table, spaces around a cell are padding.
    item = _item(row, layout, cell_text(context), cell_text(continuation))
    return _Target(item, " " if set(join) == {" "} else with_newlines(join))


def _joined(target: Item, join: str) -> Item:
    (continuation,) = target.options
    return replace(target, options=(join + continuation,))


def _with_usual_joins(targets: list[_Target]) -> tuple[list[Item], str]:
    """Put before each continuation what stands between it and its context, and give a note.

    Where most rows write their space, a row without one means it: "un" and "likely" make one word.
    In any other file, the spaces were left out or trimmed.
    """
    writes_its_spaces = 2 * sum(bool(target.join) for target in targets) > len(targets)
    items = []
    added_count = 0
    unspaced_count = 0
    for item, join in targets:
        if not join and (space := space_between(item.question, item.options[0])):
            if writes_its_spaces:
                unspaced_count += 1
            else:
                join = space
                added_count += 1
        items.append(_joined(item, join))
    note = ""
    if added_count:
        note = "a space is put between each context and its continuation; --delimiter changes that"
    elif unspaced_count:
        rows = "1 row has" if unspaced_count == 1 else f"{unspaced_count:,} rows have"
        note = f"{rows} no space before the continuation, and none is added"
    return items, note
