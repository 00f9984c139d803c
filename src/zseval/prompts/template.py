"""Render one item under each view: with its question, without it, and as rules need it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from zseval.prompts.sandbox import Snippet
from zseval.tasks.joining import (
    cut_for_scoring,
    ends_in_blank,
    space_after_passage,
    space_between,
)
from zseval.types import BLANK, LETTERS, Item, Lead, Request

FILLERS = ("N/A", "", "[MASK]")
FILLED_VARIABLES = frozenset({"filled_start", "filled_rest"})  # a blank's sentence, with the option
OPTION_VARIABLES = FILLED_VARIABLES | {"option", "letter"}  # these differ between the options
_QUESTION_VARIABLES = frozenset({"question", "before", "filled_start"})  # and these between views


class Prompt(NamedTuple):
    view: str
    variant: str  # the filler or the rotation; otherwise empty
    requests: tuple[Request, ...]  # by the options' original positions


@dataclass(frozen=True)
class Template:
    """A format's strings for one benchmark."""

    tokenize: str
    context: Snippet
    continuation: Snippet
    domain: Snippet | None = None
    question: Snippet | None = None
    option: Snippet | None = None
    preamble: Snippet | None = None

    def traits(self, items: Iterable[Item]) -> list[str]:
        """Return the facts that decide which rules apply to these items under this template."""
        scored = self.continuation.variables
        traits = []
        if "option" in scored or (
            "filled_rest" in scored and all(ends_in_blank(item.question) for item in items)
        ):
            traits.append("scores-text")
        if "letter" in scored:
            traits.append("scores-letter")
        if "options" in self.context.variables:
            traits.append("lists-options")
        return traits

    @property
    def variables(self) -> frozenset[str]:
        """The variables that a request with the question uses."""
        return self.context.variables | self.continuation.variables

    @property
    def shows_question(self) -> bool:
        return bool(self.variables & _QUESTION_VARIABLES)

    def drops(self, field: str) -> bool:
        """Whether the prepared question leaves out an item's "context" or its "question"."""
        return self.question is not None and field not in self.question.variables

    @property
    def strings(self) -> dict[str, str]:
        """The source of each string, by its key in a template file."""
        return {key: part.source for key, part in vars(self).items() if isinstance(part, Snippet)}

    def prepare(self, item: Item) -> tuple[str, list[str]]:
        """Return the question and the options as the other strings see them."""
        fields = {"question": item.question, "context": item.context, "asks_for": item.asks_for}
        if self.question:
            space = space_after_passage(item.context, item.question)
            question = self.question.render({**fields, "space": space})
        else:
            passage = item.context.strip()
            asked = item.question.strip()
            question = (passage + space_after_passage(passage, asked) + asked).strip()
        if self.option:
            options = [self.option.render({**fields, "option": text}) for text in item.options]
        else:
            options = [text.strip() for text in item.options]
        return question, options

    def solved(self, item: Item) -> Request:
        """Return the item's request with its question and its right answer."""
        question, options = self.prepare(item)
        renderer = _ItemRenderer(self.continuation, question, options, item.asks_for)
        return renderer.requests(self.context, question)[item.gold]

    def lead(self, group: str, examples: Iterable[Item]) -> Lead:
        """Return what stands before an item's context: the preamble and the solved examples."""
        preamble = self.preamble.render({"group": group}) if self.preamble else ""
        return Lead(preamble, tuple(self.solved(example) for example in examples))

    def prompts(
        self, question: str, options: list[str], asks_for: str, views: Sequence[str]
    ) -> Iterator[Prompt]:
        """Render a prepared item under each of the views."""
        renderer = _ItemRenderer(self.continuation, question, options, asks_for)
        if "question" in views:
            yield Prompt("question", "", renderer.requests(self.context, question))
        if "domain" in views:
            yield Prompt("domain", "", renderer.requests(self.domain or self.context, ""))
        if "empty" in views:
            yield Prompt("empty", "", renderer.requests(None, question))
        if "filler" in views:
            for filler in FILLERS:
                yield Prompt("filler", filler, renderer.requests(self.context, filler))
        if "rotation" in views:
            for turn in range(1, len(options)):  # the question view is rotation 0
                yield Prompt("rotation", str(turn), renderer.requests(self.context, question, turn))


class _ItemRenderer:
    """Renders one item's requests. Most views share their continuations, so those are kept."""

    def __init__(
        self, continuation: Snippet, question: str, options: list[str], asks_for: str
    ) -> None:
        self._continuation = continuation
        self._question = question
        self._options = options
        self._asks_for = asks_for
        self._continuations: dict[tuple[str, int], list[str]] = {}

    def requests(self, context: Snippet | None, shown: str, turn: int = 0) -> tuple[Request, ...]:
        """Render one request per option.

        `shown` stands in the question's place, and the list of options is rotated by `turn`.
        """
        used = self._continuation.variables | (context.variables if context else frozenset())
        values = [self._values(index, shown, turn, used) for index in range(len(self._options))]

        depends_on_question = bool(self._continuation.variables & _QUESTION_VARIABLES)
        key = (shown if depends_on_question else "", turn)
        if key not in self._continuations:
            self._continuations[key] = list(map(self._continuation.render, values))

        if context is None:
            contexts = [""] * len(values)
        elif context.variables & OPTION_VARIABLES:
            contexts = list(map(context.render, values))
        else:
            contexts = [context.render(values[0])] * len(values)
        return tuple(map(Request, contexts, self._continuations[key]))

    def _values(self, index: int, shown: str, turn: int, used: frozenset[str]) -> dict[str, Any]:
        """Return the variables for the option at `index`."""
        option = self._options[index]
        letters = list(LETTERS[: len(self._options)])
        before, _, after = self._question.partition(BLANK)
        if shown != self._question:
            # A filler replaces only the text before a blank, as the rest is what gets scored.
            # With "N/A", "The _ barked." becomes "N/A _ barked.".
            before = f"{shown} " if shown else ""
        values = {
            "question": shown,
            "options": self._options[turn:] + self._options[:turn],
            "letters": letters,
            "asks_for": self._asks_for,
            "option": option,
            "letter": letters[index - turn],
            "before": before,
            "after": after,
        }
        if "space" in used:
            values["space"] = space_between(self._question, option)
        if used & FILLED_VARIABLES:
            start, rest = cut_for_scoring(self._question, option, before)
            values |= {"filled_start": start, "filled_rest": rest}
        return values
