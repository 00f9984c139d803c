"""The file of contexts and continuations that `zseval score` reads."""

from pathlib import Path

from zseval.benchmarks.user.items import reading
from zseval.benchmarks.user.text_files import json_lines, read_text
from zseval.core import InputError, RequestGroup


def read_requests(path: Path, tokenize: str) -> list[RequestGroup]:
    """Each line is a group of its own, and its text is kept exactly."""
    groups, bad_places = [], []
    with reading(path):
        for place, row in json_lines(read_text(path)):
            match row:
                case {"context": str(context), "continuation": str(continuation)} if continuation:
                    groups.append(RequestGroup(context, (continuation,), tokenize))
                case _:
                    bad_places.append(place)
        if bad_places or not groups:
            raise InputError(
                f"{', '.join(bad_places[:20]) or 'it is empty'}: each line must be "
                '{"context": "...", "continuation": "..."}, with some continuation.'
            )
    return groups
