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
from zseval.tasks.files.cells import Unreadable, column_key
from zseval.tasks.files.layout import OPTION_LISTS, NoLayoutError
from zseval.tasks.files.limits import MAX_ITEM_CHARACTERS
from zseval.tasks.files.tables import (
    HEADER_WITHIN,
    TOO_DEEP,
    QuestionRows,
    check_row_count,
    find_header,
    grid_table,
    record_table,
)

SEPARATORS = ",;\t|"
_QUOTED_TSV_CELL = re.compile(r'(?<![^\t\r\n]) *"(?:[^"]|"")*+"(?![^\t\r\n])')


def _split(text: str, separator: str, strict: bool) -> Iterator[tuple[str, list[str]]]:
    lines = io.StringIO(text, newline="")
    # Much TSV has no quoting. Where no cell is wrapped in quotes, a quote is just a character.
    is_unquoted = separator == "\t" and not _QUOTED_TSV_CELL.search(text)
    quoting: Any = csv.QUOTE_NONE if is_unquoted else csv.QUOTE_MINIMAL
    reader = csv.reader(
        lines, delimiter=separator, skipinitialspace=True, strict=strict, quoting=quoting
    )
    line = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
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
    """The separator is the one under which a row reads as a header."""
    text = read_text(path, settings.encoding)
    if text.lstrip().startswith(('{"', "[{", "{\n", "[\n")):  # JSON under another name
        return _json_table(text, settings)
    first_lines = "\n".join(text.split("\n", HEADER_WITHIN)[:HEADER_WITHIN])
    failures = []
    for separator in sorted(SEPARATORS, key=first_lines.count, reverse=True):
        try:
            top = islice(_split(text, separator, strict=False), HEADER_WITHIN)
            find_header([cells for _, cells in top], settings)
        except NoLayoutError as error:
            failures.append(error)
        else:
            return grid_table(list(_split(text, separator, strict=True)), settings)
    raise failures[0]


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        fields[key] = Unreadable(f"two fields are called {key!r}") if key in fields else value
    return fields


# Numbers stay as they were written: 1.50 is not 1.5 to a language model.
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, object_pairs_hook=_object)


def _parse(text: str) -> Any:
    try:
        return _DECODER.decode(text)
    except RecursionError as error:
        raise InputError(TOO_DEEP) from error
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, " * ("\n" in text)
        return Unreadable(f"not valid JSON ({where}column {error.colno}: {error.msg})")


def _json_lines(text: str) -> Iterator[tuple[str, Any]]:
    """Each line's place and value. Only a newline ends a line: U+2028 may stand in a string."""
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if line.strip():
            yield f"line {number}", _parse(line.rstrip())


def _unwrapped(document: Any) -> list[Any]:
    """The records in a list, under a key such as "data", or by column as pandas writes them."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    values = list(document.values())
    if all(isinstance(value, dict) and value.keys() == values[0].keys() for value in values):
        if not values or not all(key.isdigit() for key in values[0]):
            return values
        return [{name: column[key] for name, column in document.items()} for key in values[0]]
    are_columns = all(isinstance(value, list) and len(value) == len(values[0]) for value in values)
    if are_columns and not all(isinstance(row, dict) for value in values for row in value):
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    lists = {
        name: value
        for name, value in document.items()
        if isinstance(value, list)
        and value
        and isinstance(value[0], dict)
        and column_key(name) not in OPTION_LISTS
    }
    if len(lists) > 1:
        raise InputError(f"it holds several lists ({', '.join(lists)}). Save one list per file.")
    return next(iter(lists.values()), [document])


def read_json(path: Path, settings: FileSettings) -> QuestionRows:
    return _json_table(read_text(path, settings.encoding), settings)


def _json_table(text: str, settings: FileSettings) -> QuestionRows:
    """One document or one per line, whatever the suffix: `datasets` writes lines to .json."""
    document = _parse(text)
    if not isinstance(document, Unreadable):
        records = enumerate(_unwrapped(document), 1)
        return record_table(((f"record {number}", record) for number, record in records), settings)
    if text.lstrip().startswith("[") or text.lstrip().partition("\n")[0].strip() == "{":
        raise InputError(f"it is {document.reason}. Mend it there.")
    return record_table(_json_lines(text), settings)
