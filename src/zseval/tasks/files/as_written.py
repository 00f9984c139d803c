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
from zseval.tasks.sentences import space_between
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


def items_as_written(table: QuestionRows) -> ReadItems:
    """Make an item of each good row, and say what is wrong with the others."""
    layout = table.layout
    items = []
    faults = {}
    written_joins = []
    for index, (_, row) in enumerate(table.rows):
        try:
            if isinstance(row, Unreadable):
                raise BadRowError(row.reason)
            if layout.shape is Shape.TEXT:
                items.append(_item(row, layout, _required(row, layout.question, "text")))
            else:
                items.append(_target(row, layout))
                written_joins.append(_written_join(row, layout))
        except BadRowError as fault:
            faults[index] = str(fault)
    if layout.shape is Shape.TEXT:
        return ReadItems(items, faults)
    joined, note = _with_joins(items, written_joins)
    return ReadItems(joined, faults, note)


def _required(row: Mapping[str, Any], key: str, role: str) -> str:
    if text := cell_text(row.get(key)):
        return text
    raise BadRowError(f"no {role}")


def _item(row: Mapping[str, Any], layout: Layout, text: str, *options: str) -> Item:
    identifier = cell_text(row.get(layout.id)) if layout.id else ""
    group = cell_text(row.get(layout.group)) if layout.group else ""
    return Item(text, options, 0, id=identifier, group=group)


def _target(row: Mapping[str, Any], layout: Layout) -> Item:
    context = _required(row, layout.question, "context")
    continuation = _required(row, layout.options[0], "continuation")
    if len(context) + len(continuation) > MAX_ITEM_CHARACTERS:
        raise BadRowError(f"longer than {MAX_ITEM_CHARACTERS:,} characters")
    return _item(row, layout, context, continuation)


def _written_join(row: Mapping[str, Any], layout: Layout) -> str:
    """Return the whitespace that the row has between its context and its continuation."""
    context = str(row[layout.question])
    continuation = str(row[layout.options[0]])
    after_context = context[len(context.rstrip()) :]
    before_continuation = continuation.removesuffix(continuation.lstrip())
    join = with_newlines(after_context + before_continuation)
    return " " if set(join) == {" "} else join  # several spaces are a table's padding


def _with_joins(targets: list[Item], written_joins: list[str]) -> tuple[list[Item], str]:
    """Put before each continuation what stands between it and its context, and give a note.

    Where most rows write their space, a row without one means it: "un" and "likely" make one word.
    In any other file, the spaces were left out or trimmed.
    """
    writes_its_spaces = 2 * sum(map(bool, written_joins)) > len(written_joins)
    joined = []
    added_count = 0
    unspaced_count = 0
    for target, join in zip(targets, written_joins, strict=True):
        (continuation,) = target.options
        if not join and (space := space_between(target.question, continuation)):
            if writes_its_spaces:
                unspaced_count += 1
            else:
                join = space
                added_count += 1
        joined.append(replace(target, options=(join + continuation,)))
    note = ""
    if added_count:
        note = "a space is put between each context and its continuation"
    elif unspaced_count:
        rows = "1 row has" if unspaced_count == 1 else f"{unspaced_count:,} rows have"
        note = f"{rows} no space before the continuation, and none is added"
    return joined, note
