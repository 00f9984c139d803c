"""Names and counts of things, as messages and folders spell them."""

import re
from collections.abc import Iterable
from itertools import chain, count


def unique_names(names: Iterable[str]) -> list[str]:
    """Number the repeats: a, a-2, a-3."""
    taken: list[str] = []
    for name in names:
        numbered = chain([name], (f"{name}-{number}" for number in count(2)))
        taken.append(next(candidate for candidate in numbered if candidate not in taken))
    return taken


def slug(label: str) -> str:
    return re.sub(r"[^\w.-]+", "-", label).strip(".-")[-80:] or "model"


def in_words(names: Iterable[str]) -> str:
    """a, b and c."""
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last


def counted(count: int, noun: str) -> str:
    """Write "1 item" or "1,200 items"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
