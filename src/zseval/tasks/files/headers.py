"""Find the header among a grid's rows, without ever taking a question for it."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from zseval.errors import InputError
from zseval.settings import FileSettings
from zseval.tasks.files.cells import column_key, is_empty
from zseval.tasks.files.columns import QUESTION_KEYS
from zseval.tasks.files.errors import MissingColumnError, NoLayoutError
from zseval.tasks.files.layout import Layout, find_layout
from zseval.types import LETTERS

HEADER_WITHIN = 30  # rows that are not empty
_NEEDS_A_HEADER = (
    "it needs a header, since its first row reads as a question. Add a first row that names each "
    "column: question, A, B and so on for the options, answer, and any name for the others."
)
_ANSWER_LOOKS = (re.compile(r"\d{1,2}"), re.compile(r"\(?[A-Za-z][.)]?"))
# An id such as "q17", or a short phrase such as "a fork", in the first column is no question.
_ID_OR_SHORT_PHRASE = re.compile(r"[\w.:/-]*( \w+)?", re.ASCII)
_QUESTION_MARKS = ("?", "\uff1f")

Grid = Sequence[Sequence[Any]]


class Header(NamedTuple):
    names: list[str]
    layout: Layout
    first_row: int  # of the questions
    is_made_up: bool


def cell_names(cells: Sequence[Any]) -> list[str]:
    """Return the cells as stripped text, without the empty ones at the end."""
    names = ["" if is_empty(cell) else str(cell).strip() for cell in cells]
    while names and not names[-1]:
        names.pop()
    return names


def _column(rows: Grid, index: int) -> list[Any]:
    return [cells[index] if index < len(cells) else None for cells in rows]


def _most(facts: Sequence[object]) -> bool:
    return 2 * sum(map(bool, facts)) > len(facts)


def _layout(names: Sequence[str], body: Grid, settings: FileSettings) -> Layout:
    keys = [column_key(name) for name in names]
    return find_layout(names, settings, lambda key: _column(body, keys.index(key)))


def _first_wide_row(rows: Grid) -> int:
    """Return the index of the first row with several cells. Those above it are a title."""
    for index, cells in enumerate(rows):
        if len(cell_names(cells)) > 1:
            return index
    return len(rows)


def _made_up_names(rows: Grid) -> list[str] | None:
    """Name the columns of rows that are a question, its options and a letter, as in MMLU."""
    body = [cell_names(cells) for cells in rows]
    option_count = len(body[0]) - 2 if body else 0
    if not 2 <= option_count <= len(LETTERS):
        return None
    letters = list(LETTERS[:option_count])
    if body[0][-1].upper() not in letters:
        return None

    def fits(cells: list[str]) -> bool:
        if len(cells) != option_count + 2 or cells[-1].upper() not in letters:
            return False
        return not _ID_OR_SHORT_PHRASE.fullmatch(cells[0])

    def count_question_marks(index: int) -> int:
        return sum(str(cell).endswith(_QUESTION_MARKS) for cell in _column(body, index))

    # A subject or a passage before the question would move every answer by one. There are two
    # signs of that: the question marks are in the second column, or the last letter is never right.
    if count_question_marks(0) < count_question_marks(1):
        return None
    answers = {cells[-1].upper() for cells in body if cells}
    if len(body) >= 6 * option_count and letters[-1] not in answers:
        return None
    return ["question", *letters, "answer"] if _most([fits(cells) for cells in body]) else None


def _reads_as_a_question(rows: Grid) -> bool:
    """Whether the first row holds a sentence, and is built like the rows below it."""
    first, *body = [cell_names(cells) for cells in rows[:HEADER_WITHIN]]
    sentences = [cell for cell in first if len(cell.split()) > 2 or cell.endswith(_QUESTION_MARKS)]
    if not body or all(column_key(cell) in QUESTION_KEYS for cell in sentences):
        return False
    for index, cell in enumerate(first):
        below = [text or "" for text in _column(body, index)]
        for look in _ANSWER_LOOKS:
            if look.fullmatch(cell) and _most([look.fullmatch(text) for text in below]):
                return True
        is_question = cell.endswith(_QUESTION_MARKS) and column_key(cell) not in QUESTION_KEYS
        if is_question and _most([text.endswith(_QUESTION_MARKS) for text in below]):
            return True
    # A row whose answer is given as text holds that text twice, which a header would not.
    has_repeat = [len(set(cells)) < len(cells) and "" not in cells for cells in (first, *body)]
    return has_repeat[0] and _most(has_repeat)


def _search(rows: Grid, within: int, settings: FileSettings) -> Header:
    """Return the first row that names the columns, or raise what the likeliest one lacks."""
    failures = []
    for index, cells in enumerate(rows[:within]):
        names = cell_names(cells)
        try:
            return Header(names, _layout(names, rows[index + 1 :], settings), index + 1, False)
        except NoLayoutError as error:
            # The likeliest header is the fullest row. The first row may lack an index's name.
            likelihood = sum(map(bool, names)) + (1 if index == 0 else 0)
            failures.append((likelihood, error))
    if not failures:
        raise NoLayoutError("it is empty. Give a header, then one row per question.")
    _, likeliest_error = max(failures, key=lambda failure: failure[0])
    raise likeliest_error


def find_header(rows: Grid, settings: FileSettings) -> Header:
    """Find the row that names the columns; a title may stand above it. Or make a header up."""
    start = _first_wide_row(rows)
    made_up = None if settings.columns else _made_up_names(rows[start:])
    try:
        # Below a row that reads as a question, none is a header.
        header = _search(rows, start + 1 if made_up else HEADER_WITHIN, settings)
    except NoLayoutError as error:
        if made_up:
            layout = replace(_layout(made_up, rows[start:], settings), numbering="letter")
            return Header(made_up, layout, start, True)
        is_named = isinstance(error, MissingColumnError)
        if not is_named and start < len(rows) and _reads_as_a_question(rows[start:]):
            raise NoLayoutError(_NEEDS_A_HEADER) from error
        raise
    # With --column, the user may have named the cells of the first question.
    has_usual_name = header.layout.question in QUESTION_KEYS
    if not has_usual_name and _reads_as_a_question(rows[header.first_row - 1 :]):
        raise InputError(_NEEDS_A_HEADER)
    return header


def is_question_row(cells: Sequence[Any], header: Header) -> bool:
    """Whether a row above the header has a question and an answer, as one may after sorting."""
    row = dict(zip(map(column_key, header.names), cell_names(cells), strict=False))
    layout = header.layout
    answer = row.get(layout.answer or "")
    options = [row[key] for key in layout.options if row.get(key)]
    if not row.get(layout.question) or not answer or len(options) < min(2, len(layout.options)):
        return False
    return answer in options or any(look.fullmatch(answer) for look in _ANSWER_LOOKS)
