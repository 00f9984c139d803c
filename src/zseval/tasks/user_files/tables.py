"""Rows of cells under a header, whatever held them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from zseval.errors import InputError
from zseval.settings import FileSettings
from zseval.tasks.user_files.cells import Unreadable
from zseval.tasks.user_files.layout import Layout, NoLayoutError, column_key, find_layout
from zseval.tasks.user_files.limits import MAX_NESTING, MAX_ROWS

HEADER_WITHIN = 30  # rows that are not empty
TOO_DEEP = f"it nests more than {MAX_NESTING} levels deep. Give one flat record per question."


class QuestionRows(NamedTuple):
    layout: Layout
    rows: list[tuple[str, Mapping[str, Any] | Unreadable]]  # each after its place, such as "line 3"


def is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def check_row_count(count: int) -> None:
    if count > MAX_ROWS:
        raise InputError(f"it has more than {MAX_ROWS:,} rows. Split it.")


def find_header(rows: Sequence[Sequence[Any]], settings: FileSettings) -> tuple[int, Layout]:
    """The first row that names the columns; a title may stand above it."""
    failures = []
    for index, cells in enumerate(rows[:HEADER_WITHIN]):
        try:
            return index, find_layout(["" if c is None else str(c) for c in cells], settings)
        except NoLayoutError as error:
            failures.append((sum(not is_blank(cell) for cell in cells), error))
    if not failures:
        raise NoLayoutError("it is empty. Give a header, then one row per question.")
    raise max(failures, key=lambda failure: failure[0])[1]


def grid_table(rows: Sequence[tuple[str, Sequence[Any]]], settings: FileSettings) -> QuestionRows:
    """`rows` holds no empty row."""
    start, layout = find_header([cells for _, cells in rows[:HEADER_WITHIN]], settings)
    keys = ["" if is_blank(cell) else column_key(str(cell)) for cell in rows[start][1]]
    while not keys[-1]:
        keys.pop()

    def record(cells: Sequence[Any]) -> Mapping[str, Any] | Unreadable:
        if not all(map(is_blank, cells[len(keys) :])):
            return Unreadable("more cells than the header has; quote text that holds the separator")
        return dict(zip(keys, cells, strict=False))

    return QuestionRows(layout, [(place, record(cells)) for place, cells in rows[start + 1 :]])


def _check_nesting(value: Any, depth: int = 1) -> None:
    if depth > MAX_NESTING:
        raise InputError(TOO_DEEP)
    for inner in value.values() if isinstance(value, Mapping) else value:
        if isinstance(inner, dict | list):
            _check_nesting(inner, depth + 1)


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
        raise InputError(f"it holds no questions{why}. Give one object per question.")
    return QuestionRows(find_layout(list(names.values()), settings), rows)
