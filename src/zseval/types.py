"""The types that every layer shares."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

LETTERS = ascii_uppercase
MEAN = "mean"  # stands in place of a benchmark's name
CHOICE_KINDS = ("question", "completion", "blank")  # of items that have options to choose from
TARGET, TEXT = "target", "text"
ITEM_KINDS = (*CHOICE_KINDS, TARGET, TEXT)
GENERATED = "generated"  # an answer that lm-eval had a model write, and judged
OWN_METRIC = "own-metric"  # the kind of an item that only its task's code in lm-eval can judge
NO_ANSWER = -1  # the `gold` of such an item
BLANK = "_"
TOKENISATIONS = ("joint", "separate")
# A text's tokenisations; see scoring/encode/windows.py
ROLLING, FIXED, CHUNKS = WINDOW_CUTS = ("rolling", "fixed", "chunks")
SAMPLED_CUTS = (FIXED, CHUNKS)  # those whose windows `--limit` and `--sample` count
HARNESS = "harness"  # the format whose requests are lm-eval's
CORE = "core"  # the name of its suite, its format and its figure
# CORE's tokenisations, named for the tokens that they score; see scoring/encode/core_tokens.py
AFTER_SHARED_START = "after-shared-start"
SHARED_END = "shared-end"
AFTER_PROMPT = "after-prompt"
CORE_TOKENISATIONS = (AFTER_SHARED_START, SHARED_END, AFTER_PROMPT)

Record = Mapping[str, Any]  # any record, to code that only prints it
Tokens = tuple[int, ...]
Floats = NDArray[np.float64]
Counts = NDArray[np.int64]
PathLike = str | os.PathLike[str]


@dataclass(frozen=True, slots=True)
class Item:
    """One question, with its options. `gold` counts from 0.

    A target's `question` is its context, and its only option is the continuation, with any space
    before it. A text's `question` is the document, and it has no options.
    """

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


class Turn(NamedTuple):
    """One message of a chat."""

    role: str
    content: str


class Lead(NamedTuple):
    """What many items' contexts start with. It is kept apart, to be stored and encoded once."""

    preamble: str = ""
    examples: tuple[Request, ...] = ()

    @property
    def text(self) -> str:
        return self.preamble + "".join(f"{asked}{answer}\n\n" for asked, answer in self.examples)

    @property
    def lengths(self) -> list[int]:
        """The lengths of the preamble, and then of each example's two parts."""
        return [len(self.preamble), *(len(part) for example in self.examples for part in example)]

    @classmethod
    def from_text(cls, text: str, lengths: Sequence[int]) -> "Lead":
        """Rebuild a lead from its `text` and its `lengths`."""
        start = lengths[0]
        examples = []
        for asked_length, answer_length in zip(lengths[1::2], lengths[2::2], strict=True):
            middle = start + asked_length
            end = middle + answer_length
            examples.append(Request(text[start:middle], text[middle:end]))
            start = end + len("\n\n")
        return cls(text[: lengths[0]], tuple(examples))


@dataclass(frozen=True, eq=False)
class BaseSketch:
    """A base model's next-token distributions on the texts, in brief. See scoring/sketch.py."""

    label: str
    by_window: Mapping[str, bytes]  # under the hash of all of the window's tokens


class WindowOptions(NamedTuple):
    """Which of a text's windows are scored, and what is asked of them besides their scores."""

    limit: int | None = None
    sample: int | None = None  # of those within the limit
    seed: int = 0
    kl: bool = False
    base: BaseSketch | None = None  # under `kl`; without one, the model is itself the base

    def count(self, available: int) -> int:
        return min(available, self.limit or available, self.sample or available)


class RequestGroup(NamedTuple):
    """Requests that lose the same tokens if one is too long: an item's options under one view."""

    requests: tuple[Request, ...]
    tokenize: str
    lead: Lead = Lead()
    needs_greedy: bool = False  # a figure rests on `Score.greedy`
    is_lm_evals: bool = False  # lm-eval built the requests, so they are sent in its way
    chats: tuple[tuple[Turn, ...], ...] = ()  # under --chat, lm-eval's messages for each request
    windows: WindowOptions | None = None  # of a text
    max_length: int | None = None  # that a suite sets for its benchmark
    benchmark: str = ""  # its name, or none for requests that a caller has built


class Sketching(NamedTuple):
    """Asks how far a model is from a base at each token, or else for the model's own sketch."""

    base: bytes | None


class TokenRequest(NamedTuple):
    context: Tokens
    continuation: Tokens
    sketching: Sketching | None = None

    @property
    def tokens(self) -> Tokens:
        return self.context + self.continuation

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
    greedy: bool  # each token was the most likely one, and the lowest id among any that tie
    by_token: bytes = b""  # what its request's `sketching` asked for
