"""Tables from Moodle's Aiken format: a question, its options on lettered lines, and `ANSWER: B`."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any

from zseval.settings import FileSettings
from zseval.tasks.files.cells import OPTION_LINE, Unreadable
from zseval.tasks.files.tables import QuestionRows, record_table

_ANSWER_LINE = re.compile(r"\s*ANSWER ?:\s*(\S.*?)\s*", re.IGNORECASE)


def _lines(text: str) -> list[str]:
    return re.split(r"\r\n|\r|\n", text)


def is_aiken(text: str) -> bool:
    """Whether some line that gives an answer follows a line that gives an option."""
    filled = [line for line in _lines(text) if line.strip()]
    return any(
        _ANSWER_LINE.fullmatch(line) and OPTION_LINE.fullmatch(f"\n{previous}")
        for previous, line in pairwise(filled)
    )


def _record(lines: list[str], answer: str) -> Any:
    text = "\n".join(lines).strip()
    first_option = OPTION_LINE.search(text)
    question = text[: first_option.start()] if first_option else ""
    if re.search(r"\n\s*\n", question):  # its first part may be a title, or a passage
        return Unreadable("an empty line inside a question; remove the line, or the text above it")
    return {"question": text, "answer": answer}


def _records(text: str) -> Iterator[tuple[str, Any]]:
    """Yield the place and the fields of each question."""
    lines: list[str] = []
    place = ""
    for number, line in enumerate(_lines(text), 1):
        if not lines and not line.strip():
            continue
        if not lines:
            place = f"line {number}"
        if answer := _ANSWER_LINE.fullmatch(line):
            yield place, _record(lines, answer[1])
            lines = []
        else:
            lines.append(line)
    if lines:
        yield place, Unreadable("no line such as ANSWER: A follows")


def aiken_table(text: str, settings: FileSettings) -> QuestionRows:
    table = record_table(_records(text), settings)
    layout = replace(table.layout, numbering="letter")
    return QuestionRows(layout, table.rows, "read it as a quiz in Moodle's Aiken format")
