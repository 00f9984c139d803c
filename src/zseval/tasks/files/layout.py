"""Work out from a table's column names which holds the question, the options and the answer."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from zseval.errors import InputError
from zseval.settings import FileSettings
from zseval.tasks.files.cells import column_key, holds_its_options, is_score_map
from zseval.types import LETTERS

# The first name that a table has wins.
_QUESTION = (
    "question",
    "questionstem",
    "questiontext",
    "stem",
    "goal",
    "prompt",
    "query",
    "ctx",
    "q",
    "sentence",
    "input",
    "problem",
)
_CONTEXT = (
    "context",
    "passage",
    "premise",
    "ctx",
    "paragraph",
    "story",
    "article",
    "scenario",
    "florespassage",
    "text",
)
_ID = ("id", "questionid", "qid", "idx", "ind")
# Of these a table must have just one, since the wrong one would give a wrong accuracy.
_ANSWER = (
    *("answer", "answerkey", "answerindex", "answeridx", "label", "gold", "goldlabel", "target"),
    *("correct", "correctanswer", "correctoption", "correctchoice", "rightanswer", "key"),
)
_OTHER_ANSWER = (
    "correctanswers",
    "answerkeys",
    "goldindex",
    "goldidx",
    "correctanswernum",
    "solution",
)  # failing those
_CORRECT = ("correctanswer", "correct", "rightanswer", "correctoption", "answer")
_WRONG = re.compile(r"(distractor|(incorrect|wrong)(answer|option|choice)?)(s|\d+|[a-e])?")
_SCORE_MAPS = ("targetscores",)
OPTION_LISTS = ("choices", "options", "endings", "answers", "alternatives", "answerchoices")
_OPTION_COLUMN = re.compile(
    r"(option|opt|op|choice|answer|mcanswer|solution|sol|ending|alternative|)([a-z]|\d+)"
)
# Hub exports whose columns settle what a numbered answer counts from.
_KNOWN_LAYOUTS = {
    frozenset({"goal", "sol1", "sol2", "label"}): "from-0",
    frozenset({"context", "question", "answera", "answerb", "answerc", "label"}): "from-1",
    frozenset({"premise", "choice1", "choice2", "question", "label"}): "from-0",
    frozenset({"ctx", "endings", "label"}): "from-0",
}


class NoLayoutError(InputError):
    """These names are not a header of questions."""


class MissingColumnError(NoLayoutError):
    """A column that the user named is not there."""

    def __init__(self, message: str, role: str) -> None:
        super().__init__(message)
        self.role = role


Column = Callable[[str], list[Any]]  # a key's cells


@dataclass(frozen=True)
class Layout:
    """Column keys by role."""

    shape: str  # how a row gives its options and its gold: a reader in shapes.py
    question: str
    options: tuple[str, ...]  # beside a `correct` column, the wrong ones
    answer: str | None
    context: str | None
    id: str | None
    group: str | None
    numbering: str | None
    unused: tuple[str, ...]  # the names of the other columns


class _Header:
    def __init__(self, names: Sequence[str]) -> None:
        self.names = [name.strip() for name in names if name.strip()]
        self.free = [column_key(name) for name in self.names]

    def missing(self, what: str, flag: str, named_role: str | None = None) -> NoLayoutError:
        shown = ", ".join(repr(name[:30]) for name in self.names[:30])
        message = f"found no {what} among the columns {shown}. Name it with {flag}."
        return MissingColumnError(message, named_role) if named_role else NoLayoutError(message)

    def take(self, key: str) -> str:
        if self.free.count(key) > 1:
            raise InputError(f"two columns are called {key!r}. Rename or remove one.")
        self.free.remove(key)
        return key

    def named(self, name: str, role: str) -> str:
        if column_key(name) not in self.free and column_key(name) in map(column_key, self.names):
            raise InputError(f"the column {name!r} is given two roles. Give each its own column.")
        if column_key(name) not in self.free:
            raise self.missing(repr(name), f"--column {role}=NAME", role)
        return self.take(column_key(name))

    def first_of(self, keys: Sequence[str]) -> str | None:
        return next((self.take(key) for key in keys if key in self.free), None)

    def option_candidates(self) -> list[tuple[str, ...]]:
        families = defaultdict(list)
        for key in self.free:
            if key not in OPTION_LISTS and (match := _OPTION_COLUMN.fullmatch(key)):
                families[match[1], match[2].isdigit()].append(match[2])
        found: list[tuple[str, ...]] = [(key,) for key in self.free if key in OPTION_LISTS]
        for (prefix, numbered), marks in families.items():
            marks.sort(key=lambda mark: (len(mark), mark))
            start = int(marks[0]) if numbered else LETTERS.index(marks[0].upper())
            if len(marks) < 2 or start > numbered:
                continue
            places = [int(mark) if numbered else LETTERS.index(mark.upper()) for mark in marks]
            if places != list(range(start, start + len(marks))):
                raise InputError(
                    f"the option columns {', '.join(prefix + mark for mark in marks)} skip or "
                    "repeat one. Rename them, or list them with --column options=NAME,NAME."
                )
            found.append(tuple(prefix + mark for mark in marks))
        return found


def _only(candidates: Sequence[tuple[str, ...]], role: str, header: _Header) -> tuple[str, ...]:
    if not candidates:
        ways = ",NAME, or with --column correct=NAME and --column wrong=NAME" * (role == "options")
        raise header.missing(role, f"--column {role}=NAME{ways}")
    if len(candidates) > 1:
        choices = " or ".join(f"--column {role}={','.join(keys)}" for keys in candidates)
        raise InputError(f"more than one column could be the {role}. Say which: {choices}.")
    return tuple(map(header.take, candidates[0]))


def _check_no_option_is_left(keys: Sequence[str], unused: Sequence[str]) -> None:
    """After A, B and C, a column "D (optional)" would otherwise be dropped without a word."""
    if len(keys) < 2 or not (last := _OPTION_COLUMN.fullmatch(keys[-1])):
        return
    prefix, mark = last.groups()
    if mark == "z" and f"{prefix}aa" in map(column_key, unused):
        raise InputError(
            f"it has more than {len(LETTERS)} option columns, which is the limit. Remove some."
        )
    following = str(int(mark) + 1) if mark.isdigit() else chr(ord(mark) + 1)
    for name in unused:
        if re.match(rf"{prefix}[\W_]*{re.escape(following)}[\W_]", name.casefold()):
            raise InputError(
                f"the column {name!r} may be one more option. Rename it, or list the options with "
                "--column options=NAME,NAME."
            )


def is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def _answer(header: _Header, group: str | None, column: Column) -> list[tuple[str, ...]]:
    """One that is empty, or is the group, counts only if there is no other."""
    keys = [key for key in dict.fromkeys(header.free) if key in _ANSWER]
    keys = [key for key in keys if key != group] or keys
    keys = [key for key in keys if not all(map(is_blank, column(key)))] or keys
    return [(key,) for key in keys or header.free if keys or key in _OTHER_ANSWER]


def _choices(
    header: _Header,
    given: Mapping[str, tuple[str, ...]],
    question: str,
    group: str | None,
    column: Column,
) -> tuple[str, tuple[str, ...], str | None]:
    """The shape, and the keys of the options and of the answer."""

    def found(role: str, candidates: Sequence[tuple[str, ...]]) -> tuple[str, ...]:
        return given.get(role) or _only(candidates, role, header)

    if not given.keys() & {"correct", "wrong"}:
        is_listed = "options" in given or "answer" in given
        maps = [(key,) for key in header.free if key in _SCORE_MAPS and not is_listed]
        candidates = [] if "options" in given else header.option_candidates()
        candidates = candidates or [(key,) for key in header.free if key == "choice"]
        if maps and not candidates:
            return "score map", found("options", maps), None
        if candidates or "options" in given:
            options = found("options", candidates)
            cells = column(options[0])
            if (
                "answer" not in given
                and len(options) == 1
                and cells
                and is_score_map(cells[0])
                and not _answer(header, group, column)
            ):
                return "score map", options, None
            return "listed", options, found("answer", _answer(header, group, column))[0]
        if any(map(holds_its_options, column(question))):
            return "in the question", (), found("answer", _answer(header, group, column))[0]
    wrong = tuple(key for key in header.free if _WRONG.fullmatch(key))
    if not wrong and not given.keys() & {"correct", "wrong"}:
        _only([], "options", header)
    wrong = found("wrong", [wrong] if wrong else [])
    correct = given.get("answer") or found(
        "correct", [(key,) for key in header.free if key in _CORRECT]
    )
    return "correct and wrong", wrong, correct[0]


def _holds_the_question(context: str, question: str, column: Column) -> bool:
    """A column called `text` may be a passage, or the whole prompt again."""
    pairs = zip(column(context), column(question), strict=True)
    holds = [str(asked).strip() in str(text) for text, asked in pairs if not is_blank(text)]
    return context == "text" and 2 * sum(holds) >= len(holds)


def find_layout(names: Sequence[str], settings: FileSettings, column: Column) -> Layout:
    header = _Header(names)
    keys = set(header.free)
    given: dict[str, tuple[str, ...]] = {}
    for role, value in (settings.columns or {}).items():
        is_several = (
            isinstance(value, str)
            and role in ("options", "wrong")
            and column_key(value) not in keys
        )
        listed = (value.split(",") if is_several else [value]) if isinstance(value, str) else value
        given[role] = tuple(header.named(name, role) for name in listed)

    def single(role: str, usual: Sequence[str]) -> str | None:
        return given[role][0] if role in given else header.first_of(usual)

    question = single("question", _QUESTION)
    if question is None:
        raise header.missing("question", "--column question=NAME")
    group = column_key(settings.group_by) if settings.group_by else None
    shape, options, answer = _choices(header, given, question, group, column)
    if group and group not in keys:
        raise header.missing(repr(settings.group_by), "--group-by NAME", "group")
    usual = [
        key
        for key in _CONTEXT
        if not (key in header.free and _holds_the_question(key, question, column))
    ]
    context, identifier = single("context", usual), single("id", _ID)
    unused = tuple(name for name in header.names if column_key(name) in set(header.free) - {group})
    if "options" not in given:
        _check_no_option_is_left(options, unused)
    numbering = _KNOWN_LAYOUTS.get(frozenset({question, *options, answer, context} - {None}))  # type: ignore[arg-type]
    return Layout(shape, question, options, answer, context, identifier, group, numbering, unused)
