"""Rows of cells under a header, whatever held them."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from zseval.errors import InputError
from zseval.settings import FileSettings
from zseval.tasks.files.cells import Unreadable, column_key
from zseval.tasks.files.layout import Layout, NoLayoutError, find_layout, is_blank
from zseval.tasks.files.limits import MAX_NESTING, MAX_ROWS
from zseval.types import LETTERS

HEADER_WITHIN = 30  # rows that are not empty
TOO_DEEP = f"it nests more than {MAX_NESTING} levels deep. Give one flat record per question."


class QuestionRows(NamedTuple):
    layout: Layout
    rows: list[tuple[str, Mapping[str, Any] | Unreadable]]  # each after its place, such as "line 3"
    note: str = ""  # on how it was read


def check_row_count(count: int) -> None:
    if count > MAX_ROWS:
        raise InputError(f"it has more than {MAX_ROWS:,} rows. Split it.")


def _names(cells: Sequence[Any]) -> list[str]:
    names = ["" if is_blank(cell) else str(cell) for cell in cells]
    while names and not names[-1]:
        names.pop()
    return names


def _layout(names: Sequence[str], body: Sequence[Sequence[Any]], settings: FileSettings) -> Layout:
    def column(key: str) -> list[Any]:
        at = list(map(column_key, names)).index(key)
        return [cells[at] if at < len(cells) else None for cells in body]

    return find_layout(names, settings, column)


def _made_up_header(rows: Sequence[Sequence[Any]]) -> tuple[int, list[str]] | None:
    """For a table with none, as MMLU's own: a question, its options, and the answer's letter."""
    start = next((at for at, cells in enumerate(rows) if len(_names(cells)) > 1), len(rows))
    body = list(map(_names, rows[start:]))
    count = len(body[0]) - 2 if body else 0
    # A first cell with no space in it is more likely an id, which would pass for the question.
    fits = [
        len(cells) == count + 2
        and cells[-1].strip().upper() in set(LETTERS[:count])
        and not re.fullmatch(r"[\w.:/-]*", cells[0].strip(), re.ASCII)
        for cells in body
    ]
    if not 2 <= count <= len(LETTERS) or body[0][-1].strip().upper() not in set(LETTERS[:count]):
        return None
    # A subject or a passage before the question would move every gold by one.
    asking = [sum(c[at].rstrip().endswith("?") for c in body if c[at:]) for at in (0, 1)]
    golds = {cells[-1].strip().upper() for cells in body if cells}
    is_question = asking[0] >= asking[1] and (len(body) < 6 * count or LETTERS[count - 1] in golds)
    return (
        (start, ["question", *LETTERS[:count], "answer"])
        if is_question and 2 * sum(fits) > len(fits)
        else None
    )


class Header(NamedTuple):
    names: list[str]
    layout: Layout
    first_row: int  # of the questions
    is_made_up: bool


def find_header(rows: Sequence[Sequence[Any]], settings: FileSettings) -> Header:
    """The first row that names the columns; a title may stand above it."""
    failures, made_up = [], None if settings.columns else _made_up_header(rows)
    # Below a row that reads as a question, none is a header.
    for index, cells in enumerate(rows[: made_up[0] + 1 if made_up else HEADER_WITHIN]):
        try:
            return Header(
                _names(cells), _layout(_names(cells), rows[index + 1 :], settings), index + 1, False
            )
        except NoLayoutError as error:
            failures.append((sum(not is_blank(cell) for cell in cells) + (not index), error))
    if made_up:
        start, names = made_up
        return Header(
            names, replace(_layout(names, rows[start:], settings), numbering="letter"), start, True
        )
    if not failures:
        raise NoLayoutError("it is empty. Give a header, then one row per question.")
    raise max(failures, key=lambda failure: failure[0])[1]


def grid_table(rows: Sequence[tuple[str, Sequence[Any]]], settings: FileSettings) -> QuestionRows:
    """`rows` holds no empty row."""
    header = find_header([cells for _, cells in rows], settings)
    keys = list(map(column_key, header.names))

    def record(cells: Sequence[Any]) -> Mapping[str, Any] | Unreadable:
        if not all(map(is_blank, cells[len(keys) :])):
            return Unreadable("more cells than the header has; quote text that holds the separator")
        return dict(zip(keys, cells, strict=False))

    note = (
        f"it has no header, so each row is read as a question, {len(keys) - 2} options and a letter"
    )
    return QuestionRows(
        header.layout,
        [(place, record(cells)) for place, cells in rows[header.first_row :]],
        note * header.is_made_up,
    )


def _check_nesting(value: Any, depth: int = 1) -> None:
    if depth > MAX_NESTING:
        raise InputError(TOO_DEEP)
    for inner in value.values() if isinstance(value, Mapping) else value:
        if isinstance(inner, dict | list):
            _check_nesting(inner, depth + 1)


def _restore_integers(rows: Sequence[dict[str, Any]], key: str) -> None:
    """pandas turns a column of whole numbers into floats if it has a gap."""
    cells = [row.get(key) for row in rows]
    filled = (
        [cell for cell in cells if cell is not None and not math.isnan(cell)]
        if all(isinstance(c, float | None) for c in cells)
        else []
    )
    if 0 < len(filled) < len(cells) and all(cell.is_integer() for cell in filled):
        for row, cell in zip(rows, cells, strict=True):
            row[key] = None if cell is None or math.isnan(cell) else int(cell)


def record_table(records: Iterable[tuple[str, Any]], settings: FileSettings) -> QuestionRows:
    names: dict[str, str] = {}
    rows: list[tuple[str, Mapping[str, Any] | Unreadable]] = []
    for place, record in records:
        check_row_count(len(rows) + 1)
        if not isinstance(record, Mapping):
            is_explained = isinstance(record, Unreadable)
            rows.append(
                (place, record if is_explained else Unreadable("not an object with fields"))
            )
            continue
        _check_nesting(record)
        if isinstance(record.get("question"), Mapping):  # as in CommonsenseQA's and ARC's own files
            record = {**record, **record["question"]}
            if isinstance(record["question"], Mapping):
                del record["question"]
        row = {}
        for name, value in record.items():
            key = column_key(str(name))
            names.setdefault(key, str(name))
            row[key] = Unreadable(f"two fields are called {key!r}") if key in row else value
        if not all(map(is_blank, row.values())):
            rows.append((place, row))
    if not names:
        why = f" ({rows[0][0]}: {rows[0][1].reason})" if rows else ""  # type: ignore[union-attr]
        raise InputError(
            f"it holds no questions{why}. Give one flat object per question, such as "
            '{"context": "...", "question": "...", "choices": ["...", "..."], "answer": "A"}.'
        )
    whole = [row for _, row in rows if isinstance(row, dict)]
    for key in names:
        _restore_integers(whole, key)
    return QuestionRows(
        find_layout(list(names.values()), settings, lambda key: [row.get(key) for row in whole]),
        rows,
    )
