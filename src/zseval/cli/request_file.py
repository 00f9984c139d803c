"""The file of contexts and continuations that `zseval score` reads."""

import io
import json
from pathlib import Path

from zseval.errors import InputError
from zseval.files import read_text, reading
from zseval.types import Request, RequestGroup


def _request(line: str, tokenize: str) -> RequestGroup | None:
    try:
        row = json.loads(line)
    except (ValueError, RecursionError):
        return None
    match row:
        case {"context": str(context), "continuation": str(continuation)} if continuation:
            return RequestGroup((Request(context, continuation),), tokenize)
    return None


def read_requests(path: Path, tokenize: str) -> list[RequestGroup]:
    """Each line is a group of its own, and its text is kept exactly."""
    with reading(path):
        lines = enumerate(io.StringIO(read_text(path), newline=None), 1)
        groups = {number: _request(line, tokenize) for number, line in lines if line.strip()}
        bad = [f"line {number}" for number, group in groups.items() if group is None]
        if bad or not groups:
            raise InputError(
                f"{', '.join(bad[:20]) or 'it is empty'}: each line must be "
                '{"context": "...", "continuation": "..."}, with some continuation.'
            )
    return [group for group in groups.values() if group]
