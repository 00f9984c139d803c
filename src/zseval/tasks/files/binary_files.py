"""Tables from Parquet files and Excel workbooks."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from decimal import ROUND_HALF_UP, Decimal
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from zseval.errors import InputError, check_name, first_line
from zseval.settings import FileSettings
from zseval.tasks.files.cells import Unreadable
from zseval.tasks.files.layout import NoLayoutError, is_blank
from zseval.tasks.files.limits import MAX_UNPACKED_BYTES
from zseval.tasks.files.tables import QuestionRows, check_row_count, grid_table, record_table

_ESCAPE = re.compile(r"_x(00[01][0-9A-F])_")  # how a workbook holds a control character
_MOST_COLUMNS = 256
_DIGITS_FORMAT = re.compile(r"(0+)(?:\.(0+))?(%?)")


def _check_unpacked(size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise InputError(f"it unpacks to more than {MAX_UNPACKED_BYTES >> 20:,} MB. Split it.")


def _as_printed(table: pa.Table) -> pa.Table:
    """A float32 0.1 would widen to 0.10000000149. By way of its shortest text, it stays 0.1."""

    def with_leaves(kind: pa.DataType, leaf: pa.DataType) -> pa.DataType:
        if pa.types.is_list(kind) or pa.types.is_large_list(kind):
            return pa.large_list(with_leaves(kind.value_type, leaf))
        if pa.types.is_struct(kind):
            return pa.struct([(own.name, with_leaves(own.type, leaf)) for own in kind])
        return leaf if pa.types.is_float32(kind) else kind

    columns = [
        c.cast(with_leaves(c.type, pa.string())).cast(with_leaves(c.type, pa.float64()))
        for c in table.columns
    ]
    return pa.Table.from_arrays(columns, table.column_names)


def _parquet_records(file: Any) -> Iterator[tuple[str, Any]]:
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    _check_unpacked(sum(group.total_byte_size for group in groups))
    check_row_count(file.metadata.num_rows)
    size = 0  # the header's size counts a repeated text only once
    for batch in file.iter_batches(batch_size=256):
        size += batch.nbytes
        _check_unpacked(size)
    for number, record in enumerate(_as_printed(file.read()).to_pylist(), 1):
        yield f"row {number}", record


def read_parquet(path: Path, settings: FileSettings) -> QuestionRows:
    try:
        with pq.ParquetFile(path) as file:
            return record_table(_parquet_records(file), settings)
    except pa.ArrowException as error:
        raise InputError(
            f"it is not whole Parquet ({first_line(error)}). Export it again."
        ) from error


def _as_shown(cell: Any) -> Any:
    """What the cell shows in Excel, where that is certain."""
    value = cell.value
    if isinstance(value, list):  # text in runs, each with its own font
        fonts = [run.font for run in value if hasattr(run, "font")]
        if any(font.vertAlign in ("superscript", "subscript") for font in fonts):
            return Unreadable(
                f"{cell.coordinate} has raised or lowered text; write it as 10^2 or x_1"
            )
        value = str(value)
    if value is None:
        return value
    if isinstance(value, str) and cell.data_type != "e":
        return _ESCAPE.sub(lambda match: chr(int(match[1], 16)), value)
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        if cell.number_format.lower() in ("general", "@"):
            return f"{value:.15g}"
        if match := _DIGITS_FORMAT.fullmatch(cell.number_format):
            whole, decimals, percent = len(match[1]), len(match[2] or ""), match[3]
            number = Decimal(f"{value:.15g}") * (100 if percent else 1)
            rounded = number.scaleb(decimals).to_integral_value(ROUND_HALF_UP).scaleb(-decimals)
            return f"{rounded:0{whole + decimals + bool(decimals)}.{decimals}f}{percent}"
    return Unreadable(f"{cell.coordinate} holds a date, an error or a styled number; make it text")


def _sheet_rows(path: Path, sheet: Any) -> list[tuple[str, list[Any]]]:
    size = {"max_col": min(sheet.max_column, _MOST_COLUMNS), "max_row": sheet.max_row}
    rows: list[list[Any]] = []
    formulas = []
    for cells in sheet.iter_rows(**size):
        formulas += [cell for cell in cells if cell.data_type == "f"]
        rows.append([None if cell.data_type == "f" else _as_shown(cell) for cell in cells])
        check_row_count(len(rows))
    if formulas:
        with closing(_open_workbook(path, results=True)) as book:
            for cell in formulas:
                result = book[sheet.title][cell.coordinate]
                unsaved = Unreadable(f"{cell.coordinate} is a formula with no saved result")
                is_saved = result.value is not None or result.data_type == "str"
                rows[cell.row - 1][cell.column - 1] = _as_shown(result) if is_saved else unsaved
    for merged in sheet.merged_cells.ranges:  # each row that has anything else shows its value
        for row in rows[merged.min_row : merged.max_row] if merged.min_col <= _MOST_COLUMNS else ():
            if not all(map(is_blank, row)):
                row[merged.min_col - 1] = rows[merged.min_row - 1][merged.min_col - 1]
    numbered = enumerate(rows, 1)
    return [(f"row {number}", row) for number, row in numbered if not all(map(is_blank, row))]


def _open_workbook(path: Path, results: bool) -> Any:
    import openpyxl  # slow to import, and seldom needed

    with warnings.catch_warnings(action="ignore"):  # about styles, which do not matter here
        return openpyxl.load_workbook(path, data_only=results, rich_text=True)


def _only_table(path: Path, book: Any, settings: FileSettings) -> QuestionRows:
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    names = [check_name("sheet", settings.sheet, sheets)] if settings.sheet else sheets
    tables, failures = {}, []
    for name in names:
        rows = _sheet_rows(path, sheets[name])
        try:
            tables[name] = grid_table(rows, settings)
        except NoLayoutError as error:
            failures.append((len(rows), error))
    if len(tables) > 1:
        raise InputError(
            f"the sheets {', '.join(tables)} all hold questions. Pick one with --sheet."
        )
    if not tables:
        raise max(failures, key=lambda failure: failure[0])[1]
    return tables.popitem()[1]


def read_workbook(path: Path, settings: FileSettings) -> QuestionRows:
    try:
        with zipfile.ZipFile(path) as archive:
            _check_unpacked(sum(member.file_size for member in archive.infolist()))
        with closing(_open_workbook(path, results=False)) as book:
            return _only_table(path, book, settings)
    except InputError:
        raise
    except Exception as error:  # openpyxl lets the errors of its zip and XML readers through
        raise InputError(
            f"it is not a whole workbook ({first_line(error)}). Save it as .xlsx, with no password."
        ) from error
