"""Rows of cells under a header, whatever held them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from zseval.errors import InputError
from zseval.settings import FileSettings
from zseval.tasks.files.cells import Unreadable, column_key, is_empty
from zseval.tasks.files.headers import cell_names, find_header, is_question_row
from zseval.tasks.files.layout import Layout, find_layout
from zseval.tasks.files.limits import MAX_NESTING, MAX_ROWS

TOO_DEEP = f"it nests more than {MAX_NESTING} levels deep. Give one flat record per question."

Row = Mapping[str, Any] | Unreadable  # cells by their column's key


class QuestionRows(NamedTuple):
    layout: Layout
    rows: list[tuple[str, Row]]  # each after its place, such as "line 3"
    note: str = ""  # on how it was read
    keeps_whitespace: bool = False  # as records do. A grid may pad its cells.

    def cells(self, key: str | None) -> list[Any]:
        """Return a column's cells, of the rows that could be read."""
        return [row.get(key or "") for _, row in self.rows if isinstance(row, Mapping)]


def check_row_count(count: int) -> None:
    if count > MAX_ROWS:
        raise InputError(f"it has more than {MAX_ROWS:,} rows. Split it.")


def grid_table(rows: Sequence[tuple[str, Sequence[Any]]], settings: FileSettings) -> QuestionRows:
    """Make a table of rows that are each a place and some cells. None of them is empty."""
    header = find_header([cells for _, cells in rows], settings)
    keys = [column_key(name) for name in header.names]
    table_rows: list[tuple[str, Row]] = []
    for place, cells in rows[: header.first_row]:
        if is_question_row(cells, header):
            table_rows.append((place, Unreadable("a question above the header; move it below")))
    for place, cells in rows[header.first_row :]:
        row: Row
        if not all(map(is_empty, cells[len(keys) :])):
            row = Unreadable("more cells than the header has; quote text that holds the separator")
        elif not header.is_made_up and cell_names(cells) == header.names:
            continue  # files that were joined repeat their header
        else:
            row = dict(zip(keys, cells, strict=False))
        table_rows.append((place, row))
    if not header.is_made_up:
        return QuestionRows(header.layout, table_rows)
    parts = f"a question, {len(header.layout.options)} options and a letter"
    note = f"it has no header, so each row is read as {parts}"
    return QuestionRows(header.layout, table_rows, note)


def _check_nesting(value: Any, depth: int = 1) -> None:
    if depth > MAX_NESTING:
        raise InputError(TOO_DEEP)
    inner_values = value.values() if isinstance(value, Mapping) else value
    for inner in inner_values:
        if isinstance(inner, dict | list):
            _check_nesting(inner, depth + 1)


def _restore_integers(rows: Sequence[dict[str, Any]], key: str) -> None:
    """Undo what pandas does to a column of whole numbers with a gap: it makes them floats."""
    cells = [row.get(key) for row in rows]
    if not all(isinstance(cell, float | None) for cell in cells):
        return
    numbers = [cell for cell in cells if cell is not None and not math.isnan(cell)]
    has_gap = 0 < len(numbers) < len(cells)
    if has_gap and all(number.is_integer() for number in numbers):
        for row, cell in zip(rows, cells, strict=True):
            row[key] = None if cell is None or math.isnan(cell) else int(cell)


def _flattened(record: Mapping[Any, Any]) -> Mapping[Any, Any]:
    """Lift the fields of {"question": {"stem": ..., "choices": ...}}, as in ARC's own files."""
    if not isinstance(record.get("question"), Mapping):
        return record
    outer = {name: value for name, value in record.items() if name != "question"}
    return {**outer, **record["question"]}


def _no_questions_error(rows: Sequence[tuple[str, Row]]) -> InputError:
    reason = ""
    if rows:
        place, first_row = rows[0]
        assert isinstance(first_row, Unreadable)
        reason = f" ({place}: {first_row.reason})"
    return InputError(
        f"it holds no questions{reason}. Give one flat object per question, such as "
        '{"context": "...", "question": "...", "choices": ["...", "..."], "answer": "A"}.'
    )


def record_table(records: Iterable[tuple[str, Any]], settings: FileSettings) -> QuestionRows:
    """Make a table of records that are each a place and a mapping of fields."""
    names_by_key: dict[str, str] = {}
    rows: list[tuple[str, Row]] = []
    for place, record in records:
        check_row_count(len(rows) + 1)
        if isinstance(record, Unreadable):
            rows.append((place, record))
            continue
        if not isinstance(record, Mapping):
            rows.append((place, Unreadable("not an object with fields")))
            continue
        _check_nesting(record)
        row = {}
        for name, value in _flattened(record).items():
            key = column_key(str(name))
            names_by_key.setdefault(key, str(name))
            row[key] = Unreadable(f"two fields are called '{name}'") if key in row else value
        if not all(map(is_empty, row.values())):
            rows.append((place, row))
    if not names_by_key:
        raise _no_questions_error(rows)

    readable = [row for _, row in rows if isinstance(row, dict)]
    for key in names_by_key:
        _restore_integers(readable, key)

    def cells_of(key: str) -> list[Any]:
        return [row.get(key) for row in readable]

    layout = find_layout(list(names_by_key.values()), settings, cells_of)
    return QuestionRows(layout, rows, keeps_whitespace=True)
