"""The types that every layer shares."""

import difflib
import importlib
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count
from string import ascii_uppercase
from types import ModuleType
from typing import Any, NamedTuple, Protocol

LETTERS = ascii_uppercase
MEAN = "mean"  # stands in place of a benchmark's name
TOKENISATIONS = ("joint", "separate")

Record = dict[str, Any]
PathLike = str | os.PathLike[str]


class ZsevalError(Exception):
    """A failure whose message names the cause and the fix."""

    exit_code = 1


class InputError(ZsevalError, ValueError):
    """Bad usage or bad input."""

    exit_code = 2


@dataclass(frozen=True, slots=True)
class Item:
    """One multiple-choice question. `gold` counts from 0."""

    question: str
    options: tuple[str, ...]
    gold: int
    context: str = ""
    asks_for: str = ""  # "cause" or "effect", where the question is a premise
    id: str = ""
    group: str = ""


class RequestGroup(NamedTuple):
    """One item's options under one view. Each continuation makes one request."""

    context: str
    continuations: tuple[str, ...]
    tokenize: str


class Score(NamedTuple):
    index: int  # type: ignore[assignment]  # hides tuple.index
    logprob: float
    tokens: int
    greedy: bool  # at every step, no other token was more likely


class Scorer(Protocol):
    def score(self, groups: Sequence[RequestGroup]) -> Iterator[Score]:
        """Score each request, in any order. An index counts through all groups' continuations."""

    def describe(self) -> Record:
        """Say which model gave the scores, and how."""


def check_name(kind: str, name: str, known: Iterable[str]) -> str:
    """Return `name` if it is known; otherwise refuse it and offer the nearest."""
    names = list(known)
    if name in names:
        return name
    nearest = difflib.get_close_matches(name.lower(), names, n=1, cutoff=0.4)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    raise InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(names)}.")


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"This needs {module}, which did not import ({error}). "
            f"In your copy of zseval, run: pip install '.[{extra}]'"
        ) from error


def first_line(error: BaseException) -> str:
    """A library's error, short enough to quote in one of ours."""
    return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")


def unique_names(names: Iterable[str]) -> list[str]:
    """Number the repeats: a, a-2, a-3."""
    taken: list[str] = []
    for name in names:
        numbered = chain([name], (f"{name}-{number}" for number in count(2)))
        taken.append(next(candidate for candidate in numbered if candidate not in taken))
    return taken
