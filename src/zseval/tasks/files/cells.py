"""Read one cell as text, or as a list of options."""

import ast
import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from typing import Any

import numpy as np

_STRING = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
_ATOM = re.compile(rf"({_STRING.pattern}|(?<![\w.])-?\d+\.?\d*(?![\w.]))")
_NUMPY_WRAPPING = re.compile(r"array|np\.\w+|,\s*dtype=\w+")
SCORES = {"0": False, "0.0": False, "false": False, "1": True, "1.0": True, "true": True}
OPTION_LINE = re.compile(r"\n *\(?([A-Z])[.)] +(.+)")
_SURROGATE = re.compile("[\ud800-\udfff]")


class BadRowError(Exception):
    """What is wrong with one row, as a phrase."""


@dataclass(frozen=True)
class Unreadable:
    """Stands for a value that cannot be trusted. It is a fault only if it is used."""

    reason: str


@lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    """`Option A`, `option_a` and `OPTIONA` are one column."""
    return re.sub(r"[\W_]+", "", name.casefold()) or name.strip()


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
    if isinstance(value, int | float | Decimal | np.floating):
        return str(value)
    if hasattr(value, "tolist"):
        return cell_text(value.tolist())
    raise BadRowError(f"a {type(value).__name__} where text should be")


def _parse_list(text: str) -> Any:
    """A list or mapping as JSON, Python or NumPy prints it."""
    unquoted = _STRING.sub("''", text)
    is_mixed = re.search(r"\d,\d", unquoted) and re.search(r"\d, ", unquoted)
    thousands = re.findall(r"(?<![\d.])\d{1,2},\d{3}\b", unquoted)
    if is_mixed or len(thousands) > 1 or re.search(r"\d,0\d\d\b", unquoted):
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
    return list(value) if isinstance(value, tuple | np.ndarray) else value


def structured(value: Any) -> Any:
    """A cell's list or mapping, which a text file holds in print. None if it has neither."""
    if isinstance(value, Unreadable):
        raise BadRowError(value.reason)
    if isinstance(value, str):
        value = (
            _parse_list(value.strip())
            if value.lstrip().startswith(("[", "{", "(", "array"))
            else None
        )
    return own if isinstance(own := _as_list(value), list | Mapping) else None


def _keyed(mapping: Mapping[Any, Any]) -> dict[str, Any]:
    return {column_key(str(key)): _as_list(value) for key, value in mapping.items()}


def option_scores(value: Any) -> list[tuple[str, str]]:
    """From a map of option to score, or the two lists in which the Hub keeps one."""
    if not isinstance(value := structured(value), Mapping):
        raise BadRowError('the options are not a map such as {"yes": 1, "no": 0}')
    pairs, lists = list(value.items()), [_keyed(value).get(key) for key in ("choices", "labels")]
    if isinstance(lists[0], list) and isinstance(lists[1], list) and len(lists[0]) == len(lists[1]):
        pairs = list(zip(lists[0], lists[1], strict=True))
    return [(cell_text(option), cell_text(score)) for option, score in pairs if score is not None]


def is_score_map(value: Any) -> bool:
    with suppress(BadRowError):
        return all(score.lower() in SCORES for _, score in option_scores(value))
    return False


def holds_its_options(question: Any) -> bool:
    return isinstance(question, str) and len(OPTION_LINE.findall(question)) > 1


def cell_options(value: Any, separator: str | None = None) -> tuple[list[str], list[str]]:
    """The options in one cell, and their own labels if they have any."""
    if separator and isinstance(value, str):
        return [part for part in map(cell_text, value.split(separator)) if part], []
    value = structured(value)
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
        raise BadRowError('the options are not a list such as ["yes", "no"]; see --split-options')
    if not isinstance(labels, list) or (labels and len(labels) != len(value)):
        raise BadRowError("the options' labels and texts differ in number")
    return [cell_text(text) for text in value], [cell_text(label) for label in labels]
