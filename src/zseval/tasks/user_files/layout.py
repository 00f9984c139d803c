"""Work out from a table's column names which holds the question, the options and the answer."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from zseval.errors import InputError
from zseval.settings import FileSettings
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
)
_CONTEXT = ("context", "passage", "premise", "ctx", "paragraph", "story", "article", "scenario")
_ID = ("id", "questionid", "qid", "idx", "ind")
# Of these a table must have just one, since the wrong one would give a wrong accuracy.
_ANSWER = (
    *("answer", "answerkey", "answerindex", "answeridx", "label", "gold", "goldlabel", "target"),
    *("correct", "correctanswer", "correctoption", "correctchoice", "rightanswer", "key"),
)
OPTION_LISTS = ("choices", "options", "endings", "answers", "alternatives", "answerchoices")
_OPTION_COLUMN = re.compile(
    r"(option|opt|choice|answer|solution|sol|ending|alternative|)([a-z]|\d+)"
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


@dataclass(frozen=True)
class Layout:
    """Column keys by role. One `options` key means that its cells hold lists."""

    question: str
    options: tuple[str, ...]
    answer: str
    context: str | None
    id: str | None
    group: str | None
    numbering: str | None
    unused: tuple[str, ...]  # the names of the other columns


@lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    """`Option A`, `option_a` and `OPTIONA` are one column."""
    return re.sub(r"[\W_]+", "", name.casefold()) or name.strip()


class _Header:
    def __init__(self, names: Sequence[str]) -> None:
        self.names = [name.strip() for name in names if name.strip()]
        self.free = [column_key(name) for name in self.names]

    def missing(self, what: str, flag: str) -> NoLayoutError:
        shown = ", ".join(repr(name[:30]) for name in self.names[:30])
        return NoLayoutError(f"found no {what} among the columns {shown}. Name it with {flag}.")

    def take(self, key: str) -> str:
        if self.free.count(key) > 1:
            raise InputError(f"two columns are called {key!r}. Rename or remove one.")
        self.free.remove(key)
        return key

    def named(self, name: str, flag: str) -> str:
        if column_key(name) not in self.free and column_key(name) in map(column_key, self.names):
            raise InputError(f"the column {name!r} is given two roles. Give each its own column.")
        if column_key(name) not in self.free:
            raise self.missing(repr(name), flag)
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


def _only(candidates: list[tuple[str, ...]], role: str, header: _Header) -> tuple[str, ...]:
    if not candidates:
        several = ",NAME" * (role == "options")
        raise header.missing(role, f"--column {role}=NAME{several}")
    if len(candidates) > 1:
        choices = " or ".join(f"--column {role}={','.join(keys)}" for keys in candidates)
        raise InputError(f"more than one column could be the {role}. Say which: {choices}.")
    return tuple(map(header.take, candidates[0]))


def _check_no_option_is_left(keys: Sequence[str], unused: Sequence[str]) -> None:
    """After A, B and C, a column "D (optional)" would otherwise be dropped without a word."""
    if len(keys) < 2 or not (last := _OPTION_COLUMN.fullmatch(keys[-1])):
        return
    prefix, mark = last.groups()
    following = str(int(mark) + 1) if mark.isdigit() else chr(ord(mark) + 1)
    for name in unused:
        if re.match(rf"{prefix}[\W_]*{re.escape(following)}[\W_]", name.casefold()):
            raise InputError(
                f"the column {name!r} may be one more option. Rename it, or list the options with "
                "--column options=NAME,NAME."
            )


def find_layout(names: Sequence[str], settings: FileSettings) -> Layout:
    header = _Header(names)
    keys = set(header.free)
    given: dict[str, tuple[str, ...]] = {}
    for role, value in (settings.columns or {}).items():
        is_several = isinstance(value, str) and role == "options" and column_key(value) not in keys
        listed = (value.split(",") if is_several else [value]) if isinstance(value, str) else value
        given[role] = tuple(header.named(name, f"--column {role}=NAME") for name in listed)

    def single(role: str, usual: Sequence[str]) -> str | None:
        return given[role][0] if role in given else header.first_of(usual)

    question = single("question", _QUESTION)
    if question is None:
        raise header.missing("question", "--column question=NAME")
    option_keys = given.get("options") or _only(header.option_candidates(), "options", header)
    group = column_key(settings.group_by) if settings.group_by else None
    answers = [key for key in dict.fromkeys(header.free) if key in _ANSWER]
    answers = [key for key in answers if key != group] or answers
    (answer, *_) = given.get("answer") or _only([(key,) for key in answers], "answer", header)
    if group and group not in keys:
        raise header.missing(repr(settings.group_by), "--group-by NAME")
    context, identifier = single("context", _CONTEXT), single("id", _ID)
    unused = tuple(name for name in header.names if column_key(name) in set(header.free) - {group})
    if "options" not in given:
        _check_no_option_is_left(option_keys, unused)
    numbering = _KNOWN_LAYOUTS.get(frozenset({question, *option_keys, answer, context} - {None}))  # type: ignore[arg-type]
    return Layout(question, option_keys, answer, context, identifier, group, numbering, unused)
