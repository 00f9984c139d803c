"""Render one item under each view."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from zseval.prompts.sandbox import Snippet
from zseval.types import BLANK, LETTERS, Item, Lead, Request

FILLERS = ("N/A", "", "[MASK]")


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

    @property
    def traits(self) -> list[str]:
        """What decides which rules apply."""
        found = {
            "scores-text": "option" in self.continuation.variables,
            "scores-letter": "letter" in self.continuation.variables,
            "lists-options": "options" in self.context.variables,
        }
        return [trait for trait, holds in found.items() if holds]

    @property
    def shows_question(self) -> bool:
        return bool({"question", "before"} & (self.context.variables | self.continuation.variables))

    @property
    def drops_context(self) -> bool:
        return self.question is not None and "context" not in self.question.variables

    @property
    def strings(self) -> dict[str, str]:
        return {key: part.source for key, part in vars(self).items() if isinstance(part, Snippet)}

    def prepare(self, item: Item) -> tuple[str, list[str]]:
        """The question and the options as the other strings see them."""
        fields = {"question": item.question, "context": item.context, "asks_for": item.asks_for}
        if self.question:
            question = self.question.render(fields)
        else:
            question = f"{item.context.strip()} {item.question.strip()}".strip()
        if self.option:
            return question, [self.option.render({**fields, "option": o}) for o in item.options]
        return question, [option.strip() for option in item.options]

    def lead(self, group: str, examples: Iterable[Item]) -> Lead:
        """An example is its own question view and gold continuation."""
        solved = (
            next(self.prompts(*self.prepare(item), item.asks_for, ["question"])).requests[item.gold]
            for item in examples
        )
        return Lead(self.preamble.render({"group": group}) if self.preamble else "", tuple(solved))

    def prompts(
        self, question: str, options: list[str], asks_for: str, views: Sequence[str]
    ) -> Iterator[Prompt]:
        letters = list(LETTERS[: len(options)])
        before, _, after = question.partition(BLANK)
        rendered: dict[tuple[str, int], list[str]] = {}

        def render(snippet: Snippet | None, asked: str, turn: int = 0) -> tuple[Request, ...]:
            values = {
                "question": asked,
                "options": options[turn:] + options[:turn],
                "letters": letters,
                "asks_for": asks_for,
                # What stands in for a sentence with a blank replaces its start; its end is scored.
                "before": before if asked == question else asked and f"{asked} ",
                "after": after,
            }
            each = [
                {**values, "option": option, "letter": letters[at - turn]}
                for at, option in enumerate(options)
            ]
            key = (asked if {"question", "before"} & self.continuation.variables else "", turn)
            if key not in rendered:
                rendered[key] = list(map(self.continuation.render, each))
            if snippet and "option" in snippet.variables:
                contexts = list(map(snippet.render, each))
            else:
                contexts = [snippet.render(values) if snippet else ""] * len(options)
            return tuple(map(Request, contexts, rendered[key]))

        if "question" in views:
            yield Prompt("question", "", render(self.context, question))
        if "domain" in views:
            yield Prompt("domain", "", render(self.domain or self.context, ""))
        if "empty" in views:
            yield Prompt("empty", "", render(None, question))
        for filler in FILLERS if "filler" in views else ():
            yield Prompt("filler", filler, render(self.context, filler))
        # The question view is rotation 0.
        for turn in range(1, len(options)) if "rotation" in views else ():
            yield Prompt("rotation", str(turn), render(self.context, question, turn))
