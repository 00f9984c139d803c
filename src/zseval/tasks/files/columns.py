"""A table's column names: the usual ones for each role, and which have no role yet."""

import re
import shlex
from collections import defaultdict
from collections.abc import Sequence

from zseval.errors import InputError
from zseval.settings import ROLES_OF_SEVERAL_COLUMNS
from zseval.tasks.files.cells import column_key
from zseval.tasks.files.errors import MissingColumnError, NoLayoutError
from zseval.types import LETTERS

# These are all column keys. For the question, the context and the id, the first one found wins.
QUESTION_KEYS = (
    *("question", "questionstem", "questiontext", "stem", "goal", "prompt", "query", "ctx", "q"),
    *("sentence", "input", "problem"),
)
CONTEXT_KEYS = (
    *("context", "passage", "premise", "ctx", "paragraph", "story", "article", "scenario"),
    *("florespassage", "text"),
)
ID_KEYS = ("id", "questionid", "qid", "idx", "ind")
# Of these a table must have just one, since the wrong one would give a wrong accuracy.
ANSWER_KEYS = (
    *("answer", "answerkey", "answerindex", "answeridx", "label", "gold", "goldlabel", "target"),
    *("correct", "correctanswer", "correctoption", "correctchoice", "rightanswer", "key"),
)
RARER_ANSWER_KEYS = (
    *("correctanswers", "answerkeys", "goldindex", "goldidx", "correctanswernum", "solution"),
)
CORRECT_KEYS = ("correctanswer", "correct", "rightanswer", "correctoption", "answer")
WRONG_KEY = re.compile(r"(distractor|(incorrect|wrong)(answer|option|choice)?)(s|\d+|[a-e])?")
SCORE_MAP_KEY = "targetscores"
OPTION_LIST_KEYS = ("choices", "options", "endings", "answers", "alternatives", "answerchoices")
# A prefix, which may be empty, and a mark: "option1", "answerb" or "c".
_OPTION_KEY = re.compile(
    r"(option|opt|op|choice|answer|mcanswer|solution|sol|ending|alternative|)([a-z]|\d+)"
)
_LONGEST_NAME = 200  # a first row with longer cells is not a header


def column_flags(role: str, names: Sequence[str]) -> str:
    """Return the flags that give these columns a role, as they are typed in a shell."""
    has_comma = any("," in name for name in names)
    values = list(names) if has_comma else [",".join(names)]
    return " ".join(f"--column {shlex.quote(f'{role}={value}')}" for value in values)


def _mark_number(mark: str) -> int:
    return int(mark) if mark.isdigit() else LETTERS.index(mark.upper())


class Columns:
    """Hands out a table's columns, each to one role."""

    def __init__(self, names: Sequence[str]) -> None:
        # A line break in a name would be hard to type, and does not count in its key.
        self.names = [" ".join(name.split()) for name in names if name.strip()]
        self.keys = [column_key(name) for name in self.names]
        self.free = list(self.keys)

    def spelt(self, keys: Sequence[str]) -> list[str]:
        """Return the columns' names as the file spells them."""
        return [self.names[self.keys.index(key)] for key in keys]

    def _none_found(self, what: str, flags: str) -> str:
        if any(len(name) > _LONGEST_NAME for name in self.names):
            return f"found no {what}, and no header. Add a first row such as question,A,B,answer."
        shown = ", ".join(f"'{name}'" for name in self.names)
        return f"found no {what} among the columns {shown}. Name it with {flags}."

    def role_not_found(self, role: str) -> NoLayoutError:
        flags = f"--column {role}=NAME"
        if role == "options":
            flags += ",NAME, or with --column correct=NAME and --column wrong=NAME"
        if role in ("question", "options") and "continuation" in self.keys:
            flags += ". To score a context and its continuation, give --kind target"
        elif role == "options" and (target_flags := self._flags_for_targets()):
            flags += f". To score its answers as they are written, give {target_flags}"
        elif role == "question" and "text" in self.keys:
            flags += ". For the perplexity of documents, give --kind text"
        return NoLayoutError(self._none_found(role, flags))

    def _flags_for_targets(self) -> str | None:
        """Return the flags that read each question and its written answer as a target."""
        questions = [key for key in QUESTION_KEYS if key in self.keys]
        answers = [key for key in ANSWER_KEYS if key in self.keys]
        if not questions or not answers:
            return None
        context = column_flags("context", self.spelt(questions[:1]))
        continuation = column_flags("continuation", self.spelt(answers[:1]))
        return f"--kind target {context} {continuation}"

    def name_not_found(self, name: str, setting: str, flags: str) -> MissingColumnError:
        return MissingColumnError(self._none_found(f"'{name}'", flags), setting, name)

    def take(self, key: str) -> str:
        if self.free.count(key) > 1:
            first, second, *_ = (name for name in self.names if column_key(name) == key)
            raise InputError(
                f"two columns, '{first}' and '{second}', have the same name but for case, spaces "
                "and punctuation. Rename or remove one."
            )
        self.free.remove(key)
        return key

    def take_named(self, role: str, names: Sequence[str]) -> tuple[str, ...]:
        """Take the columns that the user named. "A,B" means two, unless one has that name."""
        single_names = []
        for name in names:
            is_one_column = column_key(name) in self.keys and (
                "," not in name or any("," in spelt for spelt in self.spelt([column_key(name)]))
            )
            if role in ROLES_OF_SEVERAL_COLUMNS and not is_one_column:
                single_names += name.split(",")
            else:
                single_names.append(name)
        taken = []
        for name in single_names:
            key = column_key(name)
            if key not in self.keys:
                raise self.name_not_found(name, f"columns.{role}", f"--column {role}=NAME")
            if key not in self.free:
                raise InputError(f"the column '{name}' is given two roles. Give it one.")
            taken.append(self.take(key))
        return tuple(taken)

    def take_first_of(self, keys: Sequence[str]) -> str | None:
        for key in keys:
            if key in self.free:
                return self.take(key)
        return None

    def take_only(self, role: str, candidates: Sequence[tuple[str, ...]]) -> tuple[str, ...]:
        """Take the one candidate for a role, each candidate being one or more columns."""
        if not candidates:
            raise self.role_not_found(role)
        if len(candidates) > 1:
            ways = " or ".join(column_flags(role, self.spelt(keys)) for keys in candidates)
            raise InputError(f"more than one column could be the {role}. Say which: {ways}.")
        return tuple(self.take(key) for key in candidates[0])

    def option_candidates(self) -> list[tuple[str, ...]]:
        """Find each column that may list the options, and each series such as A, B, C."""
        candidates: list[tuple[str, ...]] = []
        marks_by_series = defaultdict(list)
        for key in self.free:
            if key in OPTION_LIST_KEYS:
                candidates.append((key,))
            elif match := _OPTION_KEY.fullmatch(key):
                prefix, mark = match.groups()
                marks_by_series[prefix, mark.isdigit()].append(mark)
        for (prefix, _), marks in marks_by_series.items():
            marks.sort(key=_mark_number)
            if len(marks) < 2 or not (marks[0] == "a" or marks[0].lstrip("0") in ("", "1")):
                continue
            keys = tuple(prefix + mark for mark in marks)
            numbers = [_mark_number(mark) for mark in marks]
            if numbers != list(range(numbers[0], numbers[0] + len(marks))):
                raise InputError(
                    f"the option columns {', '.join(self.spelt(keys))} skip or repeat one. Rename "
                    "them, or list them with --column options=NAME,NAME."
                )
            candidates.append(keys)
        return candidates


def check_no_option_is_left(option_keys: Sequence[str], unused_names: Sequence[str]) -> None:
    """Refuse a column such as "D (optional)" after A, B and C, which would be dropped."""
    last = _OPTION_KEY.fullmatch(option_keys[-1]) if len(option_keys) > 1 else None
    if not last:
        return
    prefix, mark = last.groups()
    if mark == "z" and f"{prefix}aa" in map(column_key, unused_names):
        raise InputError(
            f"it has more than {len(LETTERS)} option columns, which is the limit. Remove some."
        )
    next_mark = str(int(mark) + 1) if mark.isdigit() else chr(ord(mark) + 1)
    for name in unused_names:
        if re.match(rf"{prefix}[\W_]*{re.escape(next_mark)}[\W_]", name.casefold()):
            raise InputError(
                f"the column '{name}' may be one more option. Rename it, or list the options with "
                "--column options=NAME,NAME."
            )
