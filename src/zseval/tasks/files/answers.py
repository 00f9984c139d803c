"""Decide what a file's answers mean. Where two readings fit and differ, refuse."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from zseval.errors import InputError
from zseval.settings import ANSWER_KINDS
from zseval.tasks.files.cells import column_key
from zseval.tasks.files.layout import Layout
from zseval.types import LETTERS

_LETTER = re.compile(r"\(?([A-Za-z])[.)]?")
_POSITION = re.compile(r"([0-9]{1,2})(?:[.,]0+)?")  # pandas writes 1 as 1.0 in a column with gaps
_MEANINGS = {
    "letter": "letters",
    "text": "option texts",
    "from-0": "positions from 0",
    "from-1": "positions from 1",
}


class Answer(NamedTuple):
    text: str
    options: Sequence[str]
    labels: Sequence[str]  # the options' own labels, if the file gives any


def _matching(candidates: Sequence[str], text: str) -> list[int]:
    exact = [place for place, candidate in enumerate(candidates) if candidate == text]
    folded = text.casefold()
    return exact or [place for place, other in enumerate(candidates) if other.casefold() == folded]


def _by_letter(answer: Answer, layout: Layout) -> list[int]:
    letter = _LETTER.fullmatch(answer.text)
    if answer.labels:
        return _matching(answer.labels, letter[1] if letter else answer.text)
    if letter:
        return _matching(LETTERS[: len(answer.options)], letter[1].upper())
    if answer.text[:1].isalpha():  # the column's name, such as "choice2"
        return _matching(layout.options[: len(answer.options)], column_key(answer.text))
    return []


def _by_text(answer: Answer, layout: Layout) -> list[int]:
    number = _POSITION.fullmatch(answer.text)
    return _matching(answer.options, answer.text) or _matching(
        answer.options, number[1] if number else ""
    )


def _by_position(first: int) -> Callable[[Answer, Layout], list[int]]:
    def read(answer: Answer, layout: Layout) -> list[int]:
        number = _POSITION.fullmatch(answer.text)
        place = int(number[1]) - first if number else -1
        return [place] if 0 <= place < len(answer.options) else []

    return read


_READERS: dict[str, Callable[[Answer, Layout], list[int]]] = {
    "letter": _by_letter,
    "text": _by_text,
    "from-0": _by_position(0),
    "from-1": _by_position(1),
}


def _possible_kinds(answers: Sequence[Answer], layout: Layout) -> Sequence[str]:
    if all(answer.labels and _by_letter(answer, layout) for answer in answers):
        return ["letter"]
    if layout.numbering == "letter":
        return ["letter"]
    if layout.numbering and all(_POSITION.fullmatch(answer.text) for answer in answers):
        return [layout.numbering]
    return ANSWER_KINDS


def gold_positions(answers: Sequence[Answer], layout: Layout, kind: str | None) -> list[int | str]:
    """Each row's gold position, or a phrase that says why it has none."""
    kinds = [kind] if kind else _possible_kinds(answers, layout)
    readings = {name: [_READERS[name](answer, layout) for answer in answers] for name in kinds}
    fitting = [name for name, places in readings.items() if all(places)]
    # One typo in a file of answers given as text must not turn them all into positions.
    if (
        fitting
        and "text" not in fitting
        and 2 * sum(map(bool, readings.get("text", []))) > len(answers)
    ):
        fitting.append("text")
    if any(readings[name] != readings[fitting[0]] for name in fitting):
        raise InputError(
            f"the answers could be {' or '.join(_MEANINGS[name] for name in fitting)}. "
            f"Say which: {' or '.join(f'--answers {name}' for name in fitting)}."
        )
    best = max(readings, key=lambda name: sum(map(bool, readings[name])))
    meaning = f"answers read as {_MEANINGS[best]}; see --answers"

    def position(answer: Answer, places: list[int]) -> int | str:
        if len(places) > 1:
            return f"the answer {answer.text[:40]!r} matches {len(places)} options; give a letter"
        if places:
            return places[0]
        shown = answer.text if _LETTER.fullmatch(answer.text) else repr(answer.text[:40])
        return f"no option {shown} ({meaning})"

    return list(map(position, answers, readings[best]))
