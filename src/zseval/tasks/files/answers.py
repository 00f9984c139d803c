"""Decide what a file's answers mean. Where two readings fit and differ, refuse."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from zseval.errors import InputError
from zseval.settings import ANSWER_KINDS
from zseval.tasks.files.cells import column_key
from zseval.tasks.files.columns import CORRECT_KEYS, column_flags
from zseval.tasks.files.layout import Layout, Shape
from zseval.types import LETTERS

_LETTER = re.compile(r"\(?([A-Za-z])[.)]?")
_POSITION = re.compile(r"([0-9]{1,2})(?:[.,]0+)?")  # pandas writes 1 as 1.0 in a column with gaps
_NUMBER = re.compile(r"[-\u2212]?[0-9][0-9.,/]*")
_MEANINGS = {
    "letter": "letters",
    "text": "option texts",
    "from-0": "positions from 0",
    "from-1": "positions from 1",
}

Matches = list[int]  # the positions of the options that one answer could mean
Readings = dict[str, list[Matches]]  # each row's matches, by kind of answer


class Answer(NamedTuple):
    text: str
    options: Sequence[str]
    labels: Sequence[str]  # of the options, if the file gives any


def _matching(candidates: Sequence[str], text: str) -> Matches:
    """Find the text among the candidates. Case is ignored only if nothing matches exactly."""
    if text in candidates:
        return [index for index, candidate in enumerate(candidates) if candidate == text]
    folded = text.casefold()
    return [index for index, candidate in enumerate(candidates) if candidate.casefold() == folded]


def _by_letter(answer: Answer, layout: Layout) -> Matches:
    letter = _LETTER.fullmatch(answer.text)
    if answer.labels:
        return _matching(answer.labels, letter[1] if letter else answer.text)
    if letter:
        return _matching(list(LETTERS[: len(answer.options)]), letter[1].upper())
    if answer.text[:1].isalpha():  # the column's name, such as "choice2"
        return _matching(layout.options[: len(answer.options)], column_key(answer.text))
    return []


def _by_text(answer: Answer, layout: Layout) -> Matches:
    matches = _matching(answer.options, answer.text)
    if not matches and (number := _POSITION.fullmatch(answer.text)):
        return _matching(answer.options, number[1])
    return matches


def _by_position(answer: Answer, layout: Layout, first: int) -> Matches:
    number = _POSITION.fullmatch(answer.text)
    if not number:
        return []
    position = int(number[1]) - first
    return [position] if 0 <= position < len(answer.options) else []


_READERS: dict[str, Callable[[Answer, Layout], Matches]] = {
    "letter": _by_letter,
    "text": _by_text,
    "from-0": partial(_by_position, first=0),
    "from-1": partial(_by_position, first=1),
}


def _possible_kinds(answers: Sequence[Answer], layout: Layout) -> Sequence[str]:
    are_labels = all(answer.labels and _by_letter(answer, layout) for answer in answers)
    if are_labels or layout.numbering == "letter":
        return ["letter"]
    if layout.numbering and all(_POSITION.fullmatch(answer.text) for answer in answers):
        return [layout.numbering]
    return ANSWER_KINDS


def _count_matched(rows: Sequence[Matches]) -> int:
    return sum(1 for matches in rows if matches)


def _either(kinds: Sequence[str]) -> tuple[str, str]:
    """Return the kinds of answer in words, and as flags."""
    meanings = " or ".join(_MEANINGS[kind] for kind in kinds)
    return meanings, " or ".join(f"--answers {kind}" for kind in kinds)


def _looks_like_its_options(answer: Answer) -> bool:
    """Whether the answer and the options are all numbers, or all single letters of one case."""
    texts = [answer.text, *answer.options]
    if all(map(_LETTER.fullmatch, texts)):
        return len({text.isupper() for text in texts}) == 1
    return all(map(_NUMBER.fullmatch, texts))


def _may_hold_the_right_option(layout: Layout) -> bool:
    """Whether the answer column is called `correct` or the like, or stands before the options."""
    if layout.shape is not Shape.LISTED or layout.answer not in CORRECT_KEYS:
        return False
    keys = list(layout.names)
    stands_first = keys.index(str(layout.answer)) < keys.index(layout.options[0])
    return layout.answer != "answer" or (stands_first and len(layout.options) > 1)


def _check_not_beside_wrong_options(
    answers: Sequence[Answer], layout: Layout, readings: Readings, fitting: Sequence[str]
) -> None:
    """Refuse answers that are never among their options, and may each be one more option."""
    if "text" not in readings or any(readings["text"]) or not _may_hold_the_right_option(layout):
        return
    (answer_name,) = layout.spelt(layout.answer)
    right_flag = column_flags("correct", [answer_name])
    wrong_flag = column_flags("wrong", layout.spelt(*layout.options))
    if all(2 * _count_matched(rows) <= len(answers) for rows in readings.values()):
        raise InputError(
            f"no answer in '{answer_name}' is among its options. If that column holds the right "
            f"option and the others are wrong, give {right_flag} {wrong_flag}. Otherwise write "
            "each answer as a letter."
        )
    if fitting and 2 * sum(map(_looks_like_its_options, answers)) > len(answers):
        meanings, flags = _either(fitting)
        raise InputError(
            f"the answers in '{answer_name}' could be {meanings}, or the right options beside "
            f"wrong ones. Say which: {flags}, or {right_flag} {wrong_flag}."
        )


def _position_or_fault(answer: Answer, matches: Matches, advice: str) -> int | str:
    if len(matches) == 1:
        return matches[0]
    if matches:
        return f"the answer {answer.text[:40]!r} matches {len(matches)} options; give a letter"
    shown = answer.text if _LETTER.fullmatch(answer.text) else repr(answer.text[:40])
    return f"no option {shown} ({advice})"


def gold_positions(answers: Sequence[Answer], layout: Layout, kind: str | None) -> list[int | str]:
    """Return the position of each row's right option, or a phrase that says why it has none."""
    readings: Readings = {}
    for name in [kind] if kind else _possible_kinds(answers, layout):
        readings[name] = [_READERS[name](answer, layout) for answer in answers]
    fitting = [name for name, rows in readings.items() if all(rows)]
    if not kind:
        _check_not_beside_wrong_options(answers, layout, readings, fitting)

    # One typo in a file of answers given as text must not turn them all into positions.
    are_mostly_text = 2 * _count_matched(readings.get("text", [])) > len(answers)
    if fitting and "text" not in fitting and are_mostly_text:
        fitting.append("text")
    if any(readings[name] != readings[fitting[0]] for name in fitting):
        meanings, flags = _either(fitting)
        raise InputError(f"the answers could be {meanings}. Say which: {flags}.")

    best = max(readings, key=lambda name: _count_matched(readings[name]))
    if kind or any(readings[best]):
        advice = f"answers read as {_MEANINGS[best]}; see --answers"
    else:
        advice = "an answer is an option's letter, position or text"
    pairs = zip(answers, readings[best], strict=True)
    return [_position_or_fault(answer, matches, advice) for answer, matches in pairs]
