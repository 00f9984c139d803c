"""A named set of items, and where it came from."""

import hashlib
import json
import random
from dataclasses import dataclass, replace
from typing import Literal, Self

from zseval.types import Item

USER_KIND = "file"
CAUSAL_QUESTIONS = {"cause": "What was the cause?", "effect": "What happened as a result?"}


@dataclass(frozen=True)
class Benchmark:
    name: str
    kind: str  # which of a format's overrides applies: one of the five, or USER_KIND
    source: Literal["published", "sample", "file", "records"]
    origin: str  # for people to read
    split: str | None
    hashes: tuple[tuple[str, str], ...]  # file name and SHA-256
    items: tuple[tuple[int, Item], ...]  # each with its position in the whole set

    def first(self, count: int) -> Self:
        return replace(self, items=self.items[:count])

    def sampled(self, count: int, seed: int) -> Self:
        # Unlike random.sample, random() gives the same values in every Python version.
        generator = random.Random(seed)
        shuffled = sorted(self.items, key=lambda _: generator.random())
        return replace(self, items=tuple(sorted(shuffled[:count], key=lambda pair: pair[0])))


def content_hash(item: Item) -> str:
    """Identifies an item across runs, whatever its file, position or id."""
    content = json.dumps([item.context, item.question, item.options, item.gold])
    return hashlib.sha256(content.encode()).hexdigest()[:16]
