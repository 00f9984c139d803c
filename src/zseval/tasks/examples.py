"""The solved examples that stand before an item."""

import random
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import TypeVar

from zseval.types import Item

Drawn = TypeVar("Drawn")


def shuffled(things: Iterable[Drawn], seed: int | str) -> list[Drawn]:
    # Unlike random.shuffle, random() gives the same values in every Python version.
    generator = random.Random(seed)
    return sorted(things, key=lambda _: generator.random())


def _are_twins(first: Item, second: Item) -> bool:
    return (first.question, first.options, first.context) == (
        second.question,
        second.options,
        second.context,
    )


@dataclass(frozen=True)
class Examples:
    shots: int
    pool: tuple[Item, ...]  # in the order of their use
    by_group: bool = False  # each group has its own, and keeps them whatever they hold

    @cached_property
    def _groups(self) -> dict[str, list[Item]]:
        groups = defaultdict(list)
        for example in self.pool:
            groups[example.group].append(example)
        return groups

    def available_to(self, item: Item) -> int:
        return len(self._groups[item.group] if self.by_group else self.pool)

    def before(self, item: Item) -> tuple[Item, ...]:
        """The next unused row stands in for the item itself, or else its place stays empty."""
        if self.by_group:
            return tuple(self._groups[item.group][: self.shots])
        spares = (row for row in islice(self.pool, self.shots, None) if not _are_twins(row, item))
        places = (
            next(spares, None) if _are_twins(row, item) else row for row in self.pool[: self.shots]
        )
        return tuple(filter(None, places))
