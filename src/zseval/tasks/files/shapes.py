"""The ways in which a row gives its options and its gold, each read by one function."""

import json
import re
from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

from zseval.errors import InputError
from zseval.files import sha256
from zseval.names import in_words
from zseval.settings import FileSettings
from zseval.tasks.files.cells import (
    OPTION_LINE,
    SCORES,
    BadRowError,
    cell_options,
    cell_text,
    option_scores,
    structured,
)
from zseval.tasks.files.layout import Layout
from zseval.types import LETTERS, Record

NO_SPLIT = "none"
_LABELS = (r"\({}\)", r"\[{}\]", r"{} ?\)", r"{}[.:] ", r"(?!\d){}[.:]")


class Choices(NamedTuple):
    options: list[str]
    gold: int | str  # a position, or an answer whose meaning the whole file settles
    labels: Sequence[str] = ()  # the options' own
    question: str | None = None  # where it is not just its cell


def _separator(settings: FileSettings) -> str | None:
    given = settings.split_options
    return None if given in (None, NO_SPLIT) else str(given).replace("\\n", "\n")


def _answer(cell: Any, options: Sequence[str]) -> str:
    """It may stand in a list of one."""
    is_text = isinstance(cell, str) and (
        cell.strip() in options or not cell.lstrip().startswith("[")
    )
    if not is_text and isinstance(several := structured(cell), list):
        if len(several) > 1:
            raise BadRowError(f"{len(several)} right answers, where one is needed")
        cell = several[0] if several else None
    if not (answer := cell_text(cell)):
        raise BadRowError("no answer")
    return answer


def _in_hash_order(question: str, correct: str, wrong: Sequence[str]) -> Choices:
    """The file's order would tell the gold. This one tells nothing, and never changes."""
    options = [correct, *wrong]
    content = json.dumps([question, sorted(options)])
    order = sorted(range(len(options)), key=lambda at: sha256(f"{content}{options[at]}".encode()))
    return Choices([options[at] for at in order], order.index(0))


def _listed(row: Record, layout: Layout, settings: FileSettings) -> Choices:
    if len(layout.options) == 1:
        options, labels = cell_options(row.get(layout.options[0]), _separator(settings))
    else:
        options, labels = [cell_text(row.get(key)) for key in layout.options], []
        while options and not options[-1]:
            options.pop()
    return Choices(options, _answer(row.get(str(layout.answer)), options), labels)


def _is_list(cell: Any) -> bool:
    """An option such as (3, 4) is one option."""
    return not (isinstance(cell, str) and cell.lstrip().startswith(("(", "{"))) and bool(
        structured(cell)
    )


def _correct_and_wrong(row: Record, layout: Layout, settings: FileSettings) -> Choices:
    wrong = []
    for cell in map(row.get, layout.options):
        is_several = len(layout.options) == 1 and (_separator(settings) or _is_list(cell))
        wrong += cell_options(cell, _separator(settings))[0] if is_several else [cell_text(cell)]
    cell = row.get(str(layout.answer))
    correct = _answer(cell, [cell.strip()] if isinstance(cell, str) and layout.options[1:] else ())
    return _in_hash_order(cell_text(row.get(layout.question)), correct, list(filter(None, wrong)))


def _score_map(row: Record, layout: Layout, settings: FileSettings) -> Choices:
    sides: dict[bool, list[str]] = {True: [], False: []}
    for option, score in option_scores(row.get(layout.options[0])):
        if score.lower() not in SCORES:
            raise BadRowError(f"the score {score[:20]!r} is neither 0 nor 1")
        sides[SCORES[score.lower()]].append(option)
    if len(sides[True]) != 1:
        named = in_words(repr(option[:30]) for option in sides[True][:4]) if sides[True] else "none"
        raise BadRowError(f"one option must score 1, and {named} do")
    return _in_hash_order(cell_text(row.get(layout.question)), sides[True][0], sides[False])


def _in_the_question(row: Record, layout: Layout, settings: FileSettings) -> Choices:
    """As in BIG-Bench Hard: the question's last lines are (A) ..., (B) ..."""
    text = cell_text(row.get(layout.question))
    lines = list(OPTION_LINE.finditer(text))
    is_whole = lines and "".join(line[0] for line in lines) == text[lines[0].start() :]
    if not is_whole or "".join(line[1] for line in lines) != LETTERS[: len(lines)]:
        raise BadRowError("the question does not end in options on lines (A), (B) and so on")
    options, question = [line[2].strip() for line in lines], text[: lines[0].start()].strip()
    answer = _answer(row.get(str(layout.answer)), options)
    return Choices(options, answer, question=question.removesuffix("Options:").strip())


SHAPES = {
    "listed": _listed,
    "correct and wrong": _correct_and_wrong,
    "score map": _score_map,
    "in the question": _in_the_question,
}


def check_wrong_cells_are_single(
    rows: Sequence[Record], layout: Layout, settings: FileSettings
) -> None:
    if layout.shape != "correct and wrong" or layout.options[1:] or settings.split_options:
        return

    def share(key: str | None, mark: str) -> float:
        cells = [cell for row in rows if isinstance(cell := row.get(str(key)), str)]
        return sum(mark in cell.strip() and cell.lstrip()[0] != "[" for cell in cells) / len(rows)

    for mark, typed in ((";", ";"), ("|", "|"), ("\n", "\\n"), (",", ",")):
        if rows and share(layout.options[0], mark) - share(layout.answer, mark) >= 0.5:
            raise InputError(
                f"the cells of {layout.options[0]!r} seem to hold several options. Part them with "
                f"--split-options '{typed}', or keep them whole with --split-options {NO_SPLIT}."
            )


def without_labels(read: Sequence[Choices]) -> list[Choices] | None:
    """Only if every option of every item has its own successive label, in one style."""
    numbers = [str(number) for number in range(1, len(LETTERS) + 1)]
    for style, marks in product(_LABELS, (LETTERS, LETTERS.lower(), numbers)):
        patterns = [re.compile(style.format(mark) + r"\s*(?=\S)") for mark in marks]
        if read and all(
            p.match(o) for own in read for p, o in zip(patterns, own.options, strict=False)
        ):
            return [_stripped(own, patterns) for own in read]
    return None


def _stripped(choices: Choices, patterns: Sequence[re.Pattern[str]]) -> Choices:
    options = [
        p.sub("", option, count=1) for p, option in zip(patterns, choices.options, strict=False)
    ]
    is_quoted = choices.gold in choices.options  # the answer is an option's text, label and all
    return choices._replace(
        options=options,
        gold=choices.options.index(str(choices.gold)) if is_quoted else choices.gold,
    )
