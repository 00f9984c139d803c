"""A named set of items, and where it came from."""

import hashlib
import json
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Final

from typing_extensions import Self

from zseval.tasks.examples import Examples, shuffled
from zseval.tasks.lm_eval.asked import AskedByLmEval
from zseval.types import Item

USER_KIND = "file"
LM_EVAL: Final = "lm-eval"  # the source of its tasks and of its logs
CAUSAL_QUESTIONS = {"cause": "What was the cause?", "effect": "What happened as a result?"}


@dataclass(frozen=True, kw_only=True)
class Benchmark:
    name: str
    kind: str = USER_KIND  # whose wording a format gives it: a catalog name, or USER_KIND
    item_kind: str = "question"
    source: str  # "published", "sample", "file", "records" or "lm-eval"
    origin: str  # for people to read
    path: str | None = None  # of a user's file, as typed
    revision: str | None = None  # the commit, where that file is on the Hub
    split: str | None = None
    hashes: tuple[tuple[str, str], ...] = ()  # file name and SHA-256
    is_altered: bool = False  # its items are not those that the catalog pins
    group_by: str | None = None  # what its items' groups are
    items: tuple[tuple[int, Item], ...]  # each with its position in the whole set
    # Where each item of a user's file stands, such as "line 3", by its position in the whole set.
    places: tuple[str, ...] = ()
    examples: Examples | None = None
    lm_eval: AskedByLmEval | None = None  # its requests, if lm-eval built them

    @property
    def shots(self) -> int:
        if self.lm_eval:
            return self.lm_eval.shots
        return self.examples.shots if self.examples else 0

    def item_hash(self, position: int, item: Item) -> str:
        """Identify an item across runs."""
        return self.lm_eval.item_hashes[position] if self.lm_eval else content_hash(item)

    def first(self, count: int) -> Self:
        """Keep the first `count` items."""
        return replace(self, items=self.items[:count])

    def sampled(self, count: int, seed: int) -> Self:
        """Keep `count` random items, in their order. A larger count holds a smaller one's items."""
        drawn = shuffled(self.items, seed)[:count]
        return self.take({position for position, _ in drawn})

    def take(self, positions: Collection[int]) -> Self:
        """Keep the items that have these positions in the whole set."""
        wanted = set(positions)
        kept = tuple((position, item) for position, item in self.items if position in wanted)
        return replace(self, items=kept)


def content_hash(item: Item) -> str:
    """Identify an item across runs, whatever its file, position or id."""
    content = json.dumps([item.context, item.question, item.options, item.gold])
    return hashlib.sha256(content.encode()).hexdigest()[:16]


def is_grouping(group_by: str | None, asked: str | None) -> bool:
    """Whether a benchmark's groups are the ones that the user asked to see."""
    if not group_by or not asked:
        return False
    return group_by.casefold() == asked.casefold()
