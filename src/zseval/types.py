"""The types that every layer shares."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Any, NamedTuple

LETTERS = ascii_uppercase
MEAN = "mean"  # stands in place of a benchmark's name
ITEM_KINDS = ("question", "completion", "blank")
BLANK = "_"
TOKENISATIONS = ("joint", "separate")

Record = Mapping[str, Any]  # any record, to code that only prints it
Tokens = tuple[int, ...]
PathLike = str | os.PathLike[str]


@dataclass(frozen=True, slots=True)
class Item:
    """One multiple-choice question. `gold` counts from 0."""

    question: str
    options: tuple[str, ...]
    gold: int
    context: str = ""
    asks_for: str = ""  # "cause" or "effect", where the question is a premise
    id: str = ""
    group: str = ""


class Request(NamedTuple):
    context: str
    continuation: str


class Lead(NamedTuple):
    """What many items' contexts start with. It is kept apart, to be stored and encoded once."""

    preamble: str = ""
    examples: tuple[Request, ...] = ()

    @property
    def text(self) -> str:
        return self.preamble + "".join(f"{asked}{answer}\n\n" for asked, answer in self.examples)


class RequestGroup(NamedTuple):
    """Requests that lose the same tokens if one is too long: an item's options under one view."""

    requests: tuple[Request, ...]
    tokenize: str
    lead: Lead = Lead()


class TokenRequest(NamedTuple):
    context: Tokens
    continuation: Tokens

    @property
    def causal_input(self) -> Tokens:
        """The last token predicts nothing, so it is never an input."""
        return self.context + self.continuation[:-1]

    @property
    def input_length(self) -> int:
        return len(self.context) + len(self.continuation) - 1


class Score(NamedTuple):
    index: int  # type: ignore[assignment]  # hides tuple.index
    logprob: float
    tokens: int
    greedy: bool  # at every step, no other token was more likely
