"""The ways in which a row gives its options and its right answer, each read by one function."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from zseval.errors import InputError
from zseval.names import in_words
from zseval.tasks.files.cells import (
    IS_RIGHT_BY_SCORE,
    OPTION_LINE,
    cell_options,
    cell_text,
    is_plain_text,
    option_scores,
    structured,
)
from zseval.tasks.files.errors import BadRowError, UnfitSettingError
from zseval.tasks.files.layout import Layout, Shape
from zseval.tasks.files.tables import QuestionRows
from zseval.tasks.joining import space_between
from zseval.types import BLANK, LETTERS, Record

NO_SPLIT = "none"
# Each likely separator of options in one cell, and how it is typed.
_SEPARATORS = {";": ";", "|": "|", "\n": "\\n", ",": ","}
_ANSWER_PROMPT = re.compile(r"\n\s*Answer:$")


@dataclass(frozen=True)
class Draft:
    """One row's texts, before the whole file has settled how they are to be read."""

    question: str
    options: Sequence[str]
    answer: int | str  # the right option's position, or the answer as it is written
    labels: Sequence[str] = ()  # of the options, where the file gives them apart
    context: str = ""
    id: str = ""
    group: str = ""


def separator_of(split_options: str | None) -> str | None:
    """Return the text that parts the options in one cell."""
    if split_options is None or split_options == NO_SPLIT:
        return None
    return split_options.replace("\\n", "\n")


def _answer(cell: Any, options: Sequence[str]) -> str:
    """Read an answer, which may stand in a list of one."""
    is_an_option = isinstance(cell, str) and cell.strip() in options
    if not is_an_option and not is_plain_text(cell):
        answers = structured(cell)
        if isinstance(answers, list):
            if len(answers) > 1:
                raise BadRowError(f"{len(answers)} right answers, where one is needed")
            cell = answers[0] if answers else None
    answer = cell_text(cell)
    if not answer:
        raise BadRowError("no answer")
    return answer


def _listed(question: str, row: Record, layout: Layout, separator: str | None) -> Draft:
    if len(layout.options) == 1:
        options, labels = cell_options(row.get(layout.options[0]), separator)
    else:
        options, labels = [cell_text(row.get(key)) for key in layout.options], []
        while options and not options[-1]:  # this item has fewer options than others
            options.pop()
    return Draft(question, options, _answer(row.get(str(layout.answer)), options), labels)


def _right_and_wrong(question: str, row: Record, layout: Layout, separator: str | None) -> Draft:
    right_cell = row.get(str(layout.answer))
    wrong_cells = [row.get(key) for key in layout.options]
    if len(wrong_cells) > 1:
        # Each cell is one option, even if it looks like a list.
        wrong = [cell_text(cell) for cell in wrong_cells]
        right = _answer(right_cell, [right_cell.strip()] if isinstance(right_cell, str) else [])
    else:
        (cell,) = wrong_cells
        is_several = separator if is_plain_text(cell) else structured(cell) is not None
        wrong = cell_options(cell, separator)[0] if is_several else [cell_text(cell)]
        right = _answer(right_cell, [])
    return Draft(question, [right, *filter(None, wrong)], 0)


def _score_map(question: str, row: Record, layout: Layout, separator: str | None) -> Draft:
    right, wrong = [], []
    for option, score in option_scores(row.get(layout.options[0])):
        if score.lower() not in IS_RIGHT_BY_SCORE:
            raise BadRowError(f"the score {score[:20]!r} is neither 0 nor 1")
        if IS_RIGHT_BY_SCORE[score.lower()]:
            right.append(option)
        else:
            wrong.append(option)
    if not right:
        raise BadRowError("one option must score 1, and none does")
    if len(right) > 1:
        named = in_words(repr(option[:30]) for option in right[:4])
        raise BadRowError(f"one option must score 1, and {named} do")
    return Draft(question, right + wrong, 0)


def split_off_options(text: str) -> tuple[str, list[str]]:
    """Part a question from the options on its last lines, (A) ..., (B) ..., if it has those."""
    listing = _ANSWER_PROMPT.sub("", text)
    lines = list(OPTION_LINE.finditer(listing))
    are_in_order = "".join(line["letter"] for line in lines) == LETTERS[: len(lines)]
    if not lines or not are_in_order or not listing.endswith("".join(line[0] for line in lines)):
        return text, []
    question = listing[: lines[0].start()].strip().removesuffix("Options:").strip()
    return question, [line["text"].strip() for line in lines]


def _in_the_question(text: str, row: Record, layout: Layout, separator: str | None) -> Draft:
    """Read a question that lists its own options, as in BIG-Bench Hard."""
    question, options = split_off_options(text)
    if not options:
        raise BadRowError("the question does not end in options on lines (A), (B) and so on")
    return Draft(question, options, _answer(row.get(str(layout.answer)), options))


def _shared_words(starts: Sequence[str]) -> str:
    """Return the whole words with which all the texts begin, leaving each text at least one."""
    shared = min(starts, key=len, default="")[:-1]
    while shared:
        is_between_words = shared[-1].isspace() or not space_between(shared, shared[-1])
        if is_between_words and all(start.startswith(shared) for start in starts):
            break
        shared = shared[:-1]
    return shared


def _sentence_starts(end: str, row: Record, layout: Layout, separator: str | None) -> Draft:
    """Read starts that differ in their last words, and their shared end, as one blank.

    "It hit the jar", "It hit the rug" and "hard." become "It hit the _ hard.", with jar and rug.
    """
    listed = _listed(end, row, layout, separator)
    if not all(listed.options):
        return listed  # the caller refuses an empty option
    shared = _shared_words(listed.options)
    options = [start.removeprefix(shared) for start in listed.options]
    space = space_between(options[0], end) if options and end[0].isalnum() else ""
    return replace(listed, question=f"{shared}{BLANK}{space}{end}", options=options)


_READERS: dict[Shape, Callable[[str, Record, Layout, str | None], Draft]] = {
    Shape.LISTED: _listed,
    Shape.RIGHT_AND_WRONG: _right_and_wrong,
    Shape.SCORE_MAP: _score_map,
    Shape.IN_THE_QUESTION: _in_the_question,
    Shape.SENTENCE_STARTS: _sentence_starts,
}


def read_draft(row: Record, layout: Layout, separator: str | None) -> Draft:
    """Read one row, or raise BadRowError."""

    def text_of(key: str | None) -> str:
        return cell_text(row.get(key)) if key else ""

    question = text_of(layout.question)
    if layout.question and not question:
        raise BadRowError("no question")
    draft = _READERS[layout.shape](question, row, layout, separator)
    return replace(
        draft, context=text_of(layout.context), id=text_of(layout.id), group=text_of(layout.group)
    )


def _unbracketed_texts(cells: Sequence[Any]) -> list[str]:
    return [cell.strip() for cell in cells if isinstance(cell, str) and cell.lstrip()[:1] != "["]


def check_separator(table: QuestionRows, split_options: str | None) -> None:
    """Refuse a --split-options that parts nothing, and its absence where cells seem to need it."""
    layout = table.layout
    has_one_cell = len(layout.options) == 1 and layout.shape is not Shape.SCORE_MAP
    cells = table.cells(layout.options[0]) if has_one_cell else []
    texts = _unbracketed_texts(cells)
    separator = separator_of(split_options)
    if separator and not any(separator in text for text in texts):
        raise UnfitSettingError(
            f"no cell holds several options with {split_options!r} between them, so "
            "--split-options has nothing to part. Drop it, or give the separator that they have.",
            "split_options",
        )
    if split_options or layout.shape is not Shape.RIGHT_AND_WRONG or not cells:
        return
    # A sign that is far more common among the wrong answers than the right ones parts them.
    right_texts = _unbracketed_texts(table.cells(layout.answer))
    for sign, typed in _SEPARATORS.items():
        surplus = sum(sign in text for text in texts) - sum(sign in text for text in right_texts)
        if 2 * surplus >= len(cells):
            raise InputError(
                f"the cells of '{layout.names[layout.options[0]]}' seem to hold several options. "
                f"Part them with --split-options '{typed}', or keep them whole with "
                f"--split-options {NO_SPLIT}."
            )
