"""Tables from CSV, TSV, JSON and JSON Lines."""

import csv
import io
import json
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from zseval.errors import InputError
from zseval.files import read_text
from zseval.settings import FileSettings
from zseval.tasks.files.aiken import aiken_table, is_aiken
from zseval.tasks.files.cells import Unreadable, column_key
from zseval.tasks.files.columns import CONTEXT_KEYS, OPTION_LIST_KEYS
from zseval.tasks.files.errors import NoLayoutError
from zseval.tasks.files.headers import HEADER_WITHIN, find_header
from zseval.tasks.files.limits import MAX_FILE_BYTES, MAX_ITEM_CHARACTERS
from zseval.tasks.files.tables import (
    TOO_DEEP,
    QuestionRows,
    check_row_count,
    grid_table,
    record_table,
)
from zseval.types import TEXT

SEPARATORS = ",;\t|"
_QUOTED_TSV_CELL = re.compile(r'(?<![^\t\r\n]) *"[^"]*(?:""[^"]*)*"(?![^\t\r\n])')
_JSON_STARTS = ('{"', "[{", "{\n", "[\n", "{\r\n", "[\r\n")


def _split(text: str, separator: str, strict: bool) -> Iterator[tuple[str, list[str]]]:
    """Yield the place and the cells of each row that is not empty."""
    lines = io.StringIO(text, newline="")
    # Much TSV has no quoting. Where no cell is wrapped in quotes, a quote is just a character.
    is_unquoted = separator == "\t" and not _QUOTED_TSV_CELL.search(text)
    quoting: Any = csv.QUOTE_NONE if is_unquoted else csv.QUOTE_MINIMAL
    reader = csv.reader(
        lines, delimiter=separator, skipinitialspace=True, strict=strict, quoting=quoting
    )
    line = 1  # on which the next row starts; a quoted cell may span several
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield f"line {line}", cells
            line = reader.line_num + 1
            check_row_count(line)
    except csv.Error as error:
        if "field limit" in str(error):
            fault = f"is over {MAX_ITEM_CHARACTERS:,} characters. Shorten it, or close its quote."
        else:
            fault = 'has a stray quote. Put the cell in quotes, and write each " inside it twice.'
        raise NoLayoutError(f"a cell on line {line} {fault}") from error


def read_delimited(path: Path, settings: FileSettings) -> QuestionRows:
    """Read a table of text. A document's cell may be as long as its file."""
    usual_limit = csv.field_size_limit()
    try:
        if settings.kind == TEXT:
            csv.field_size_limit(MAX_FILE_BYTES)
        return _delimited_table(path, settings)
    finally:
        csv.field_size_limit(usual_limit)  # it holds for the whole process


def _delimited_table(path: Path, settings: FileSettings) -> QuestionRows:
    """Read the file with the separator under which a row reads as a header."""
    text = read_text(path, settings.encoding)
    if text.lstrip().startswith(_JSON_STARTS):  # JSON under another name
        return _json_table(text, settings)
    first_lines = "\n".join(text.split("\n", HEADER_WITHIN)[:HEADER_WITHIN])
    failures = []
    for separator in sorted(SEPARATORS, key=first_lines.count, reverse=True):
        try:
            first_rows = islice(_split(text, separator, strict=False), HEADER_WITHIN)
            find_header([cells for _, cells in first_rows], settings)
        except NoLayoutError as error:
            failures.append(error)
        else:
            return grid_table(list(_split(text, separator, strict=True)), settings)
    if path.suffix.lower() == ".txt" and is_aiken(text):
        return aiken_table(text, settings)
    raise failures[0]  # under the commonest separator


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Make a JSON object in which a repeated name is a fault, and does not hide the first."""
    fields: dict[str, Any] = {}
    for name, value in pairs:
        fields[name] = Unreadable(f"two fields are called '{name}'") if name in fields else value
    return fields


# Numbers stay as they were written: 1.50 is not 1.5 to a language model.
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, object_pairs_hook=_object)


def _parse(text: str) -> Any:
    try:
        return _DECODER.decode(text)
    except RecursionError as error:
        raise InputError(TOO_DEEP) from error
    except json.JSONDecodeError as error:
        where = f"column {error.colno}"
        if "\n" in text:
            where = f"line {error.lineno}, {where}"
        return Unreadable(f"not valid JSON ({where}: {error.msg})")


def _json_lines(text: str) -> Iterator[tuple[str, Any]]:
    """Yield each line's place and value. Only a newline ends one: U+2028 may stand in a string."""
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if line.strip():
            yield f"line {number}", _parse(line.rstrip())


def _from_table_of_objects(document: dict[str, Any]) -> list[Any] | None:
    """Read {id: record}, or {column: {row number: cell}} as pandas writes by default."""
    values = list(document.values())
    if not all(isinstance(value, dict) and value.keys() == values[0].keys() for value in values):
        return None
    if not values or not all(key.isdigit() for key in values[0]):
        return values
    records = []
    for row_number in values[0]:
        records.append({name: column[row_number] for name, column in document.items()})
    return records


def _from_columns(document: dict[str, Any]) -> list[Any] | None:
    """Read {column: [cell, ...]}."""
    columns = list(document.values())
    if not all(isinstance(column, list) and len(column) == len(columns[0]) for column in columns):
        return None
    rows = list(zip(*columns, strict=True))
    if all(_holds_only_objects(row) for row in rows):  # these are lists of records
        return None
    return [dict(zip(document, row, strict=True)) for row in rows]


def _holds_only_objects(values: tuple[Any, ...]) -> bool:
    return all(isinstance(value, dict) for value in values)


def _from_inner_list(document: dict[str, Any]) -> list[Any] | None:
    """Read {"data": [record, ...]}. A passage beside the list belongs to each of its records."""
    lists = {}
    for name, value in document.items():
        holds_records = isinstance(value, list) and value and isinstance(value[0], dict)
        if holds_records and column_key(name) not in OPTION_LIST_KEYS:
            lists[name] = value
    if not lists:
        return None
    if len(lists) > 1:
        raise InputError(f"it holds several lists ({', '.join(lists)}). Save one list per file.")
    (records,) = lists.values()
    passages = {
        name: value
        for name, value in document.items()
        if isinstance(value, str) and column_key(name) in CONTEXT_KEYS
    }
    return [passages | record if isinstance(record, dict) else record for record in records]


def _records_in(document: Any) -> list[Any]:
    """Return the records of a JSON document, which may be just one."""
    if isinstance(document, list):
        return document
    if isinstance(document, dict):
        for read in (_from_table_of_objects, _from_columns, _from_inner_list):
            if (records := read(document)) is not None:
                return records
    return [document]


def read_json(path: Path, settings: FileSettings) -> QuestionRows:
    return _json_table(read_text(path, settings.encoding), settings)


def _json_table(text: str, settings: FileSettings) -> QuestionRows:
    """Read one document or one per line, whatever the suffix: `datasets` writes lines to .json."""
    document = _parse(text)
    if not isinstance(document, Unreadable):
        records = enumerate(_records_in(document), 1)
        return record_table(((f"record {number}", record) for number, record in records), settings)
    first_line = text.lstrip().partition("\n")[0].strip()
    is_one_document = first_line.startswith("[") or first_line == "{"
    if is_one_document:
        raise InputError(f"it is {document.reason}. Mend it there.")
    lines = list(_json_lines(text))
    try:
        return record_table(lines, settings)
    except NoLayoutError:
        # A comment or a code fence around one document makes it look like lines of JSON.
        _, first_value = lines[0]
        if isinstance(first_value, Unreadable):
            raise InputError(f"it is {document.reason}. Mend it there.") from None
        raise
