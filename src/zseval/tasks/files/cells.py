"""Read one cell as text, or as a list of options."""

import ast
import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from typing import Any

import numpy as np

from zseval.tasks.files.errors import BadRowError

IS_RIGHT_BY_SCORE = {"0": False, "0.0": False, "false": False, "1": True, "1.0": True, "true": True}
# A line such as "(A) wool" or "B. honey". Full-width signs need no space after them.
OPTION_LINE = re.compile(
    r"\n\s*[(\uff08]?(?P<letter>[A-Z])(?:[.):][^\S\n]+|[\uff0e\uff09\uff1a\u3001])(?P<text>.+)"
)
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
_QUOTED_OR_NUMBER = re.compile(rf"({_QUOTED.pattern}|(?<![\w.])-?\d+\.?\d*(?![\w.]))")
_NUMPY_WRAPPING = re.compile(r"array|np\.\w+|,\s*dtype=\w+")
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Unreadable:
    """Stands for a value that cannot be trusted. It is a fault only if it is used."""

    reason: str


@lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    """Return the key under which `Option A`, `option_a` and `OPTIONA` are one column."""
    return re.sub(r"[\W_]+", "", name.casefold()) or name.strip()


def is_empty(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def with_newlines(text: str) -> str:
    """Write the line ends of Windows and of old Macs as newlines."""
    return text.replace("\r\n", "\n").replace("\r", "\n")


def cell_text(value: Any) -> str:
    """Return a cell's text, stripped: a stray space on the right option would give it away."""
    if isinstance(value, str):
        if not value.isascii() and _SURROGATE.search(value):
            raise BadRowError("half of a Unicode surrogate pair")
        # Exports with fields of a fixed width pad them with NUL.
        return with_newlines(value).rstrip("\0").strip()
    if isinstance(value, Unreadable):
        raise BadRowError(value.reason)
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, int | float | Decimal | np.floating):
        return str(value)
    if hasattr(value, "tolist"):
        return cell_text(value.tolist())
    raise BadRowError(f"a {type(value).__name__} where text should be")


def _check_commas(printed_list: str) -> None:
    """Refuse a list such as [1,500, 2,500], whose commas may be inside its numbers."""
    unquoted = _QUOTED.sub("''", printed_list)
    has_two_kinds = re.search(r"\d,\d", unquoted) and re.search(r"\d, ", unquoted)
    thousands = re.findall(r"(?<![\d.])\d{1,2},\d{3}\b", unquoted)
    has_leading_zero = re.search(r"\d,0\d\d\b", unquoted)
    if has_two_kinds or len(thousands) > 1 or has_leading_zero:
        raise BadRowError("a comma that may be inside a number; put each option in quotes")


def _as_python_literal(printed: str) -> str:
    """Rewrite what Python or NumPy printed so that it parses, with its numbers as text."""
    parts = _QUOTED_OR_NUMBER.split(printed)  # a gap, a value, a gap, and so on
    literal = []
    for index, part in enumerate(parts):
        if index % 2 == 1:
            literal.append(part if part[0] in "'\"" else repr(part))
            continue
        gap = _NUMPY_WRAPPING.sub("", part)
        # NumPy prints no commas, and Python would join the neighbouring strings into one.
        lacks_comma = 0 < index < len(parts) - 1 and not gap.strip()
        literal.append("," if lacks_comma else gap)
    return "".join(literal)


def _parse_printed(text: str) -> Any:
    """Parse a list or a mapping as JSON, Python or NumPy prints it. Return None for other text."""
    if not text.startswith(("[", "{", "(", "array")):
        return None
    _check_commas(text)
    try:
        return json.loads(text, parse_float=str, parse_int=str)
    except (ValueError, RecursionError):
        pass
    try:
        return ast.literal_eval(_as_python_literal(text))
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return None


def _as_list(value: Any) -> Any:
    return list(value) if isinstance(value, tuple | np.ndarray) else value


def structured(value: Any) -> Any:
    """Return a cell's list or mapping, which a text file holds in print, or else None."""
    if isinstance(value, Unreadable):
        raise BadRowError(value.reason)
    if isinstance(value, str):
        value = _parse_printed(value.strip())
    value = _as_list(value)
    return value if isinstance(value, list | Mapping) else None


def is_plain_text(value: Any) -> bool:
    """Whether a cell is text, and not a list in square brackets that was printed as text."""
    if not isinstance(value, str):
        return False
    return not value.lstrip().startswith("[") or structured(value) is None


def _by_column_key(mapping: Mapping[Any, Any]) -> dict[str, Any]:
    return {column_key(str(key)): _as_list(value) for key, value in mapping.items()}


def option_scores(value: Any) -> list[tuple[str, str]]:
    """Return each option and its score, from a map or the two lists in which the Hub keeps one."""
    mapping = structured(value)
    if not isinstance(mapping, Mapping):
        raise BadRowError('the options are not a map such as {"yes": 1, "no": 0}')
    fields = _by_column_key(mapping)
    options = fields.get("choices")
    scores = fields.get("labels")
    if isinstance(options, list) and isinstance(scores, list) and len(options) == len(scores):
        pairs = list(zip(options, scores, strict=True))
    else:
        pairs = list(mapping.items())
    return [(cell_text(option), cell_text(score)) for option, score in pairs if score is not None]


def is_score_map(value: Any) -> bool:
    try:
        return all(score.lower() in IS_RIGHT_BY_SCORE for _, score in option_scores(value))
    except BadRowError:
        return False


def holds_its_options(question: Any) -> bool:
    return isinstance(question, str) and len(OPTION_LINE.findall(question)) > 1


def _texts_and_labels(value: Any) -> tuple[Any, Any]:
    """Take apart each way of labelling options. Anything else comes back with no labels."""
    if isinstance(value, Mapping):
        fields = _by_column_key(value)
        if isinstance(fields.get("text"), list):  # {"label": ["A", ...], "text": ["wool", ...]}
            return fields["text"], fields.get("label") or []
        # {"A": "wool", ...}. Parquet gives every row every key, with null where the row had none.
        present = {label: text for label, text in value.items() if text is not None}
        return list(present.values()), list(present)
    if isinstance(value, list) and all(isinstance(entry, Mapping) for entry in value):
        entries = [_by_column_key(entry) for entry in value]  # [{"label": "A", "text": "wool"}]
        labels = [entry["label"] for entry in entries if "label" in entry]
        return [entry.get("text") for entry in entries], labels
    return value, []


def cell_options(value: Any, separator: str | None = None) -> tuple[list[str], list[str]]:
    """Return the options in one cell, and their labels if they have any."""
    if separator and is_plain_text(value):
        parts = [cell_text(part) for part in value.split(separator)]
        return [part for part in parts if part], []
    texts, labels = _texts_and_labels(structured(value))
    if not isinstance(texts, list):
        raise BadRowError('the options are not a list such as ["yes", "no"]; see --split-options')
    if not isinstance(labels, list) or (labels and len(labels) != len(texts)):
        raise BadRowError("the options' labels and texts differ in number")
    return [cell_text(text) for text in texts], [cell_text(label) for label in labels]
