"""Tables from Parquet files and Excel workbooks."""

import gzip
import re
import tempfile
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from decimal import ROUND_HALF_UP, Decimal
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from zseval.errors import InputError, check_name, first_line
from zseval.files import GZIP_SUFFIX
from zseval.settings import FileSettings
from zseval.tasks.files.cells import Unreadable, is_empty
from zseval.tasks.files.errors import NoLayoutError
from zseval.tasks.files.limits import MAX_FILE_BYTES, MAX_UNPACKED_BYTES
from zseval.tasks.files.tables import QuestionRows, check_row_count, grid_table, record_table

_ESCAPE = re.compile(r"_x(00[01][0-9A-F])_")  # how a workbook holds a control character
_MOST_COLUMNS = 256
_DIGITS_FORMAT = re.compile(r"(0+)(?:\.(0+))?(%?)")


def _check_unpacked(size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise InputError(f"it unpacks to more than {MAX_UNPACKED_BYTES >> 20:,} MB. Split it.")


@contextmanager
def unpacked(path: Path) -> Iterator[Path]:
    """Yield the file itself, or for NAME.gz, a file called NAME that holds its content."""
    if path.suffix.lower() != GZIP_SUFFIX:
        yield path
        return
    try:
        with gzip.open(path) as packed:
            content = packed.read(MAX_FILE_BYTES + 1)  # enough to show that it is too large
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError("it is not a whole gzip file. Download or pack it again.") from error
    with tempfile.TemporaryDirectory() as folder:
        inner = Path(folder, path.stem)
        inner.write_bytes(content)
        yield inner


def _with_float32_as(replacement: pa.DataType, data_type: pa.DataType) -> pa.DataType:
    """Return the type with each float32 in it replaced, also inside lists and structs."""
    if pa.types.is_list(data_type) or pa.types.is_large_list(data_type):
        return pa.large_list(_with_float32_as(replacement, data_type.value_type))
    if pa.types.is_struct(data_type):
        fields = [(field.name, _with_float32_as(replacement, field.type)) for field in data_type]
        return pa.struct(fields)
    return replacement if pa.types.is_float32(data_type) else data_type


def _as_printed(table: pa.Table) -> pa.Table:
    """Widen each float32 by way of its shortest text, so that 0.1 does not become 0.10000000149."""
    columns = []
    for column in table.columns:
        as_text = column.cast(_with_float32_as(pa.string(), column.type))
        columns.append(as_text.cast(_with_float32_as(pa.float64(), column.type)))
    return pa.Table.from_arrays(columns, table.column_names)


def _parquet_records(file: Any) -> Iterator[tuple[str, Any]]:
    row_groups = map(file.metadata.row_group, range(file.num_row_groups))
    _check_unpacked(sum(group.total_byte_size for group in row_groups))
    check_row_count(file.metadata.num_rows)
    # The size that the file states counts a repeated text only once, so measure it too.
    size = 0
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


def _number_as_shown(number: float, number_format: str) -> str | None:
    """Return a number as Excel shows it under a format such as 0.00, 000 or 0%, or else None."""
    general = f"{number:.15g}"  # Excel keeps 15 digits
    if number_format.lower() in ("general", "@"):
        return general
    match = _DIGITS_FORMAT.fullmatch(number_format)
    if not match:
        return None
    decimals = len(match[2] or "")
    percent_sign = match[3]
    width = len(number_format.removesuffix("%"))
    exact = Decimal(general) * (100 if percent_sign else 1)
    rounded = exact.scaleb(decimals).to_integral_value(ROUND_HALF_UP).scaleb(-decimals)
    return f"{rounded:0{width}.{decimals}f}{percent_sign}"


def _as_shown(cell: Any) -> Any:
    """Return what the cell shows in Excel, or Unreadable where that is not certain."""
    value = cell.value
    if value is None:
        return None
    if isinstance(value, list):  # text in runs, each with its font
        fonts = [run.font for run in value if hasattr(run, "font")]
        if any(font.vertAlign in ("superscript", "subscript") for font in fonts):
            fault = "has raised or lowered text; write it as 10^2 or x_1"
            return Unreadable(f"{cell.coordinate} {fault}")
        value = str(value)
    is_error = cell.data_type == "e"
    if isinstance(value, str) and not is_error:
        return _ESCAPE.sub(lambda match: chr(int(match[1], 16)), value)
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float) and (shown := _number_as_shown(value, cell.number_format)):
        return shown
    return Unreadable(f"{cell.coordinate} holds a date, an error or a styled number; make it text")


def _fill_in_formulas(rows: list[list[Any]], formulas: list[Any], path: Path, title: str) -> None:
    """Put in the results that Excel saved. openpyxl reads those only in place of the formulas."""
    with closing(_open_workbook(path, results=True)) as book:
        for cell in formulas:
            result = book[title][cell.coordinate]
            if result.value is not None or result.data_type == "str":
                shown = _as_shown(result)
            else:
                shown = Unreadable(f"{cell.coordinate} is a formula with no saved result")
            rows[cell.row - 1][cell.column - 1] = shown


def _fill_in_merged_cells(rows: list[list[Any]], sheet: Any) -> None:
    """Give a merged cell's value to each of its rows that holds anything else."""
    for merged in sheet.merged_cells.ranges:
        if merged.min_col > _MOST_COLUMNS:
            continue
        top = merged.min_row - 1
        column = merged.min_col - 1
        for row in rows[top + 1 : merged.max_row]:
            if not all(map(is_empty, row)):
                row[column] = rows[top][column]


def _sheet_rows(path: Path, sheet: Any) -> list[tuple[str, list[Any]]]:
    """Return the place and the cells of each row that is not empty."""
    column_count = min(sheet.max_column, _MOST_COLUMNS)
    rows: list[list[Any]] = []
    formulas = []
    for cells in sheet.iter_rows(max_col=column_count, max_row=sheet.max_row):
        formulas += [cell for cell in cells if cell.data_type == "f"]
        rows.append([None if cell.data_type == "f" else _as_shown(cell) for cell in cells])
        check_row_count(len(rows))
    if formulas:
        _fill_in_formulas(rows, formulas, path, sheet.title)
    _fill_in_merged_cells(rows, sheet)
    numbered = enumerate(rows, 1)
    return [(f"row {number}", row) for number, row in numbered if not all(map(is_empty, row))]


def _with_hidden_rows_noted(table: QuestionRows, sheet: Any) -> QuestionRows:
    hidden = {f"row {number}" for number, row in sheet.row_dimensions.items() if row.hidden}
    places = [place for place, _ in table.rows if place in hidden]
    if not places:
        return table
    note = f"hidden rows, such as {places[0]}, are scored too; delete them to leave them out"
    return table._replace(note=f"{table.note}, and {note}" if table.note else note)


def _open_workbook(path: Path, results: bool) -> Any:
    import openpyxl  # slow to import, and seldom needed

    with warnings.catch_warnings():  # about styles, which do not matter here
        warnings.simplefilter("ignore")
        return openpyxl.load_workbook(path, data_only=results, rich_text=True)


def _only_table(path: Path, book: Any, settings: FileSettings) -> QuestionRows:
    """Read the sheet that was named, or else the only one that holds questions."""
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    names = [check_name("sheet", settings.sheet, sheets)] if settings.sheet else sheets
    tables = {}
    failures = []
    for name in names:
        rows = _sheet_rows(path, sheets[name])
        try:
            tables[name] = _with_hidden_rows_noted(grid_table(rows, settings), sheets[name])
        except NoLayoutError as error:
            failures.append((len(rows), error))
    if len(tables) > 1:
        raise InputError(
            f"the sheets {', '.join(tables)} all hold questions. Pick one with --sheet."
        )
    if not tables:
        _, error_of_longest = max(failures, key=lambda failure: failure[0])
        raise error_of_longest
    (table,) = tables.values()
    return table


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
