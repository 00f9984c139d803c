"""Work out from a table's column names which holds the question, the options and the answer."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from zseval.names import in_words
from zseval.settings import FileSettings, listed
from zseval.tasks.files.cells import column_key, holds_its_options, is_empty, is_score_map
from zseval.tasks.files.columns import (
    ANSWER_KEYS,
    CONTEXT_KEYS,
    CORRECT_KEYS,
    ID_KEYS,
    QUESTION_KEYS,
    RARER_ANSWER_KEYS,
    SCORE_MAP_KEY,
    WRONG_KEY,
    Columns,
    check_no_option_is_left,
)
from zseval.tasks.files.errors import UnfitSettingError
from zseval.types import TARGET, TEXT

_STARTS_KEY = "contextoptions"
_SHARED_END_KEY = "continuation"
# The columns of published sets, which settle what a numbered answer counts from.
_KNOWN_NUMBERINGS = {
    frozenset({"goal", "sol1", "sol2", "label"}): "from-0",
    frozenset({"context", "question", "answera", "answerb", "answerc", "label"}): "from-1",
    frozenset({"premise", "choice1", "choice2", "question", "label"}): "from-0",
    frozenset({"ctx", "endings", "label"}): "from-0",
    frozenset({_STARTS_KEY, _SHARED_END_KEY, "gold"}): "from-0",
}

CellsOf = Callable[[str], list[Any]]  # from a column's key to its cells


class Shape(Enum):
    """How a row gives its options and its right answer. shapes.py has a reader for each."""

    LISTED = auto()
    RIGHT_AND_WRONG = auto()
    SCORE_MAP = auto()
    IN_THE_QUESTION = auto()
    SENTENCE_STARTS = auto()  # each option is a sentence's start, and all share its end
    # These have no options. as_written.py reads them.
    TARGET = auto()  # `question` is the context, and `options` the continuation
    LAST_WORD = auto()  # `question` is a target's context and continuation in one
    TEXT = auto()  # `question` is the document


# The usual column keys of each role, for the shapes that have no options.
_KEYS_BY_SHAPE_AND_ROLE: dict[Shape, dict[str, tuple[str, ...]]] = {
    Shape.TARGET: {
        "context": ("context", "prompt", "ctx", "input"),
        "continuation": ("continuation", "target", "completion"),
    },
    Shape.LAST_WORD: {"text": ("text",)},
    Shape.TEXT: {"text": ("text", "document", "page", "content")},
}


@dataclass(frozen=True, kw_only=True)
class Layout:
    """Column keys by role."""

    shape: Shape
    question: str  # empty where each row is only a right sentence and wrong ones
    options: tuple[str, ...]  # beside a `correct` column, the wrong ones
    answer: str | None
    context: str | None
    id: str | None
    group: str | None
    numbering: str | None  # what its answers are, where the layout settles that
    names: Mapping[str, str]  # each key as the file spells it, in the file's order
    unused: tuple[str, ...]  # the names of the columns that have no role

    def spelt(self, *keys: str | None) -> list[str]:
        """Return the columns' names as the file spells them."""
        return [self.names[key] for key in keys if key]


def find_layout(names: Sequence[str], settings: FileSettings, cells_of: CellsOf) -> Layout:
    """Give each role its columns: those that the user named, or else those with a usual name."""
    check_roles_fit_kind(settings)
    finder = _LayoutFinder(names, settings, cells_of)
    if settings.kind in (TARGET, TEXT):
        return finder.find_without_options(settings.kind)
    return finder.find()


def check_roles_fit_kind(settings: FileSettings) -> None:
    """Refuse a role that this kind of item lacks, since its column would go unread."""
    named_roles = settings.columns or ()
    for role in named_roles:
        if settings.kind in (TARGET, TEXT):
            is_one_text = settings.kind == TEXT or "text" in named_roles
            roles = [*_KEYS_BY_SHAPE_AND_ROLE[Shape.TEXT if is_one_text else Shape.TARGET], "id"]
            if role in roles:
                continue
            message = f"a {settings.kind} has no {role}. Its roles are {in_words(roles)}."
        elif role in ("continuation", "text"):
            kind = TEXT if role == "text" else TARGET
            message = f"the role {role} belongs to another kind of item. Add --kind {kind}."
        else:
            continue
        raise UnfitSettingError(message, f"columns.{role}")


class _LayoutFinder:
    def __init__(self, names: Sequence[str], settings: FileSettings, cells_of: CellsOf) -> None:
        self._columns = Columns(names)
        self._cells_of = cells_of
        self._group_by = settings.group_by
        self._group = column_key(settings.group_by) if settings.group_by else None
        self._named = {
            role: self._columns.take_named(role, listed("columns", role_names))
            for role, role_names in (settings.columns or {}).items()
        }

    def find(self) -> Layout:
        columns = self._columns
        has_starts = _STARTS_KEY in columns.keys and _SHARED_END_KEY in columns.keys
        question = self._single("question", (_SHARED_END_KEY,) if has_starts else QUESTION_KEYS)
        if question is None and self._named.keys() >= {"correct", "wrong"}:
            question = ""
        if question is None:
            raise columns.role_not_found("question")
        if has_starts and question == _SHARED_END_KEY:
            shape = Shape.SENTENCE_STARTS
            options = self._required("options", [(_STARTS_KEY,)])
        else:
            shape, options = self._shape_and_options(question)
        answer = self._answer(shape)
        self._check_group_exists()
        context = self._single("context", self._usual_context_keys(question))
        identifier = self._single("id", ID_KEYS)

        unused = self._unused_names()
        if "options" not in self._named:
            check_no_option_is_left(options, unused)
        main_keys = frozenset(key for key in (question, *options, answer, context) if key)
        return Layout(
            shape=shape,
            question=question,
            options=options,
            answer=answer,
            context=context,
            id=identifier,
            group=self._group,
            numbering=_KNOWN_NUMBERINGS.get(main_keys),
            names=dict(zip(columns.keys, columns.names, strict=True)),
            unused=unused,
        )

    def find_without_options(self, kind: str) -> Layout:
        shape = self._shape_without_options(kind)
        keys: list[str] = []
        for role, usual_keys in _KEYS_BY_SHAPE_AND_ROLE[shape].items():
            # Beside a column that has the role's own name, the other usual names do not count.
            candidates = self._free_among([role]) or self._free_among(usual_keys)
            keys += self._required(role, candidates)
        self._check_group_exists()
        identifier = self._single("id", ID_KEYS)
        return Layout(
            shape=shape,
            question=keys[0],
            options=tuple(keys[1:]),
            answer=None,
            context=None,
            id=identifier,
            group=self._group,
            numbering=None,
            names=dict(zip(self._columns.keys, self._columns.names, strict=True)),
            unused=self._unused_names(),
        )

    def _shape_without_options(self, kind: str) -> Shape:
        if kind == TEXT:
            return Shape.TEXT
        has_text = "text" in self._named or "text" in self._columns.free
        has_parts = any(
            role in self._named or self._free_among(usual_keys)
            for role, usual_keys in _KEYS_BY_SHAPE_AND_ROLE[Shape.TARGET].items()
        )
        is_one_text = "text" in self._named or (has_text and not has_parts)
        return Shape.LAST_WORD if is_one_text else Shape.TARGET

    def _check_group_exists(self) -> None:
        if self._group_by and self._group not in self._columns.keys:
            raise self._columns.name_not_found(self._group_by, "group_by", "--group-by NAME")

    def _unused_names(self) -> tuple[str, ...]:
        columns = self._columns
        return tuple(
            name
            for name, key in zip(columns.names, columns.keys, strict=True)
            if key in columns.free and key != self._group
        )

    def _single(self, role: str, usual_keys: Sequence[str]) -> str | None:
        if role in self._named:
            return self._named[role][0]
        return self._columns.take_first_of(usual_keys)

    def _required(self, role: str, candidates: Sequence[tuple[str, ...]]) -> tuple[str, ...]:
        return self._named.get(role) or self._columns.take_only(role, candidates)

    def _free_among(self, keys: Sequence[str]) -> list[tuple[str, ...]]:
        return [(key,) for key in dict.fromkeys(self._columns.free) if key in keys]

    def _shape_and_options(self, question: str) -> tuple[Shape, tuple[str, ...]]:
        named = self._named
        wrong_keys = tuple(key for key in self._columns.free if WRONG_KEY.fullmatch(key))
        wrong_candidates = [wrong_keys] if wrong_keys else []
        if "correct" in named or "wrong" in named:
            return Shape.RIGHT_AND_WRONG, self._required("wrong", wrong_candidates)

        candidates = []
        if "options" not in named:
            candidates = self._columns.option_candidates() or self._free_among(["choice"])
        if candidates or "options" in named:
            options = self._required("options", candidates)
            return (Shape.SCORE_MAP if self._is_score_map(options) else Shape.LISTED), options
        if SCORE_MAP_KEY in self._columns.free and "answer" not in named:
            return Shape.SCORE_MAP, (self._columns.take(SCORE_MAP_KEY),)
        # A question may list statements as "A. ..." and "B. ...", beside columns of wrong answers.
        if wrong_keys:
            return Shape.RIGHT_AND_WRONG, self._required("wrong", wrong_candidates)
        if any(map(holds_its_options, self._cells_of(question))):
            return Shape.IN_THE_QUESTION, ()
        raise self._columns.role_not_found("options")

    def _is_score_map(self, options: tuple[str, ...]) -> bool:
        if len(options) > 1 or "answer" in self._named or self._answer_candidates():
            return False
        cells = self._cells_of(options[0])
        return bool(cells) and is_score_map(cells[0])

    def _answer(self, shape: Shape) -> str | None:
        if shape is Shape.SCORE_MAP:
            return None
        if shape is Shape.RIGHT_AND_WRONG and "answer" not in self._named:
            return self._required("correct", self._free_among(CORRECT_KEYS))[0]
        return self._required("answer", self._answer_candidates())[0]

    def _answer_candidates(self) -> list[tuple[str, ...]]:
        """Find the answer columns. One that is the group, or empty, counts only if it is alone."""
        keys = [key for (key,) in self._free_among(ANSWER_KEYS)]
        keys = [key for key in keys if key != self._group] or keys
        keys = [key for key in keys if not all(map(is_empty, self._cells_of(key)))] or keys
        return [(key,) for key in keys] or self._free_among(RARER_ANSWER_KEYS)

    def _usual_context_keys(self, question: str) -> Sequence[str]:
        """Leave out a column called `text` that is no passage, but the whole prompt again."""
        if not question:
            return ()
        if "text" not in self._columns.free:
            return CONTEXT_KEYS
        pairs = zip(self._cells_of("text"), self._cells_of(question), strict=True)
        repeats = [str(asked).strip() in str(text) for text, asked in pairs if not is_empty(text)]
        if 2 * sum(repeats) < len(repeats):
            return CONTEXT_KEYS
        return [key for key in CONTEXT_KEYS if key != "text"]
