"""Failures whose messages name the cause and the fix."""

import difflib
from collections.abc import Iterable
from typing import Any


class ZsevalError(Exception):
    """A failure whose message names the cause and the fix."""

    exit_code = 1


class InputError(ZsevalError, ValueError):
    """Bad usage or bad input."""

    exit_code = 2


class OutOfMemoryError(ZsevalError):
    """Not even one request fits in the device's memory."""

    def __str__(self) -> str:
        return (
            "Out of memory even on the smallest batch. Use --dtype bfloat16, --device auto or a "
            "device with more memory. For texts, a lower --max-length makes the windows shorter."
        )


class DownloadError(ZsevalError):
    """A benchmark's file could not be fetched."""


class TaskDataError(DownloadError, InputError):
    """lm-eval could not load a task's data, which may be the fault of the task's definition."""

    exit_code = 2


class CheckFailedError(ZsevalError):
    """A model failed `--check`, or left it undecided. After `check=True`, `run` is its Run."""

    exit_code = 3

    def __init__(self, message: str, run: Any = None) -> None:
        super().__init__(message)
        self.run = run


def check_name(kind: str, name: str, known: Iterable[str]) -> str:
    """Return `name` if it is known; otherwise refuse it and offer the nearest."""
    names = list(known)
    if name in names:
        return name
    nearest = difflib.get_close_matches(name.lower(), names, n=1, cutoff=0.4)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    raise InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(names)}.")


def first_line(error: BaseException) -> str:
    """A library's error, short enough to quote in one of ours."""
    return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
