"""Read one cell as text, or as a list of options."""

import ast
import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from zseval.tasks.user_files.layout import column_key

_STRING = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
_ATOM = re.compile(rf"({_STRING.pattern}|(?<![\w.])-?\d+\.?\d*(?![\w.]))")
_NUMPY_WRAPPING = re.compile(r"array|np\.\w+|,\s*dtype=\w+")
_SURROGATE = re.compile("[\ud800-\udfff]")


class BadRowError(Exception):
    """What is wrong with one row, as a phrase."""


@dataclass(frozen=True)
class Unreadable:
    """Stands for a value that cannot be trusted. It is a fault only if it is used."""

    reason: str


def cell_text(value: Any) -> str:
    """Stripped, since a stray space on the gold option would give the answer away."""
    if isinstance(value, str):
        if not value.isascii() and _SURROGATE.search(value):
            raise BadRowError("half of a Unicode surrogate pair")
        return value.replace("\r\n", "\n").strip()
    if isinstance(value, Unreadable):
        raise BadRowError(value.reason)
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, int | float | Decimal):
        return str(value)
    if hasattr(value, "tolist"):
        return cell_text(value.tolist())
    raise BadRowError(f"a {type(value).__name__} where text should be")


def _parse_list(text: str) -> Any:
    """A list or mapping as JSON, Python or NumPy prints it."""
    unquoted = _STRING.sub("''", text)
    if re.search(r"\d,\d{3}\b", unquoted) and ", " in unquoted:
        raise BadRowError("a comma that may be inside a number; put each option in quotes")
    try:
        return json.loads(text, parse_float=str, parse_int=str)
    except (ValueError, RecursionError):
        pass
    parts = _ATOM.split(text)
    parts[1::2] = [atom if atom[0] in "'\"" else repr(atom) for atom in parts[1::2]]
    parts[::2] = [_NUMPY_WRAPPING.sub("", gap) for gap in parts[::2]]
    # NumPy prints no commas, and Python would join the neighbouring strings into one.
    parts[2:-1:2] = [gap if gap.strip() else "," for gap in parts[2:-1:2]]
    try:
        return ast.literal_eval("".join(parts))
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return None


def _as_list(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(value) if isinstance(value, tuple) else value


def _keyed(mapping: Mapping[Any, Any]) -> dict[str, Any]:
    return {column_key(str(key)): _as_list(value) for key, value in mapping.items()}


def cell_options(value: Any) -> tuple[list[str], list[str]]:
    """The options in one cell, and their own labels if they have any."""
    if isinstance(value, Unreadable):
        raise BadRowError(value.reason)
    value = _as_list(_parse_list(value.strip()) if isinstance(value, str) else value)
    labels: Any = []
    if isinstance(value, Mapping):
        if isinstance(_keyed(value).get("text"), list):
            labels, value = _keyed(value).get("label") or [], _keyed(value)["text"]
        else:
            # Parquet gives every row every key, with null where the row had none.
            present = {key: text for key, text in value.items() if text is not None}
            labels, value = list(present), list(present.values())
    elif isinstance(value, list) and value and all(isinstance(one, Mapping) for one in value):
        entries = [_keyed(one) for one in value]
        labels = [entry["label"] for entry in entries if "label" in entry]
        value = [entry.get("text") for entry in entries]
    if not isinstance(value, list):
        raise BadRowError('the options are not a list such as ["yes", "no"]')
    if not isinstance(labels, list) or (labels and len(labels) != len(value)):
        raise BadRowError("the options' labels and texts differ in number")
    return [cell_text(text) for text in value], [cell_text(label) for label in labels]
