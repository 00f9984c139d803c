"""A named set of items, and where it came from."""

import hashlib
import json
from dataclasses import dataclass, replace
from typing import Literal, Self

from zseval.tasks.examples import Examples, shuffled
from zseval.types import Item

USER_KIND = "file"
CAUSAL_QUESTIONS = {"cause": "What was the cause?", "effect": "What happened as a result?"}


@dataclass(frozen=True, kw_only=True)
class Benchmark:
    name: str
    kind: str = USER_KIND  # which of a format's `benchmarks` applies: a catalog name, or this
    item_kind: str = "question"
    source: Literal["published", "sample", "file", "records"]
    origin: str  # for people to read
    path: str | None = None  # of a user's file, as typed
    split: str | None = None
    hashes: tuple[tuple[str, str], ...] = ()  # file name and SHA-256
    is_altered: bool = False  # its items are not those that the catalog pins
    group_by: str | None = None  # what its items' groups are
    items: tuple[tuple[int, Item], ...]  # each with its position in the whole set
    examples: Examples | None = None

    def first(self, count: int) -> Self:
        return replace(self, items=self.items[:count])

    def sampled(self, count: int, seed: int) -> Self:
        drawn = shuffled(self.items, seed)[:count]
        return replace(self, items=tuple(sorted(drawn, key=lambda pair: pair[0])))


def content_hash(item: Item) -> str:
    """Identifies an item across runs, whatever its file, position or id."""
    content = json.dumps([item.context, item.question, item.options, item.gold])
    return hashlib.sha256(content.encode()).hexdigest()[:16]


def is_grouping(group_by: str | None, asked: str | None) -> bool:
    return bool(group_by and asked and group_by.casefold() == asked.casefold())
