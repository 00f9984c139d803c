"""The file of contexts and continuations that `zseval score` reads."""

import io
import json
from pathlib import Path

from zseval.errors import InputError
from zseval.files import read_text, reading
from zseval.types import Request, RequestGroup

_MOST_SHOWN = 20  # bad lines


def _request(line: str) -> Request | None:
    """Return the line's request, or None if it holds none."""
    try:
        row = json.loads(line)
    except (ValueError, RecursionError):
        return None
    match row:
        case {"context": str(context), "continuation": str(continuation)} if continuation:
            return Request(context, continuation)
    return None


def read_requests(path: Path, tokenize: str) -> list[RequestGroup]:
    """Read each line as a group of one request, with its text kept exactly."""
    groups = []
    bad_places = []
    with reading(path):
        for number, line in enumerate(io.StringIO(read_text(path), newline=None), 1):
            if request := _request(line):
                groups.append(RequestGroup((request,), tokenize))
            elif line.strip():
                bad_places.append(f"line {number}")
        if bad_places or not groups:
            where = ", ".join(bad_places[:_MOST_SHOWN]) or "it is empty"
            raise InputError(
                f"{where}: each line must be "
                '{"context": "...", "continuation": "..."}, with some continuation.'
            )
    return groups
