"""The solved examples that stand before an item."""

import random
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from zseval.tasks.repeats import QuestionKey, keys_as_example, keys_as_scored
from zseval.types import Item

Drawn = TypeVar("Drawn")


def shuffled(things: Iterable[Drawn], seed: int | str) -> list[Drawn]:
    """Return the things in an order that the seed fixes.

    Unlike random.shuffle, random() gives the same values in every Python version.
    """
    generator = random.Random(seed)
    return sorted(things, key=lambda _: generator.random())


@dataclass(frozen=True)
class Examples:
    shots: int
    pool: tuple[Item, ...]  # in the order of their use
    by_group: bool = False  # each group has its examples, and keeps them whatever they hold
    file: str | None = None  # the user's file that they came from

    @cached_property
    def _pool_by_group(self) -> dict[str, list[Item]]:
        groups = defaultdict(list)
        for example in self.pool:
            groups[example.group].append(example)
        return groups

    @cached_property
    def _first_keys(self) -> list[set[QuestionKey]]:
        return [keys_as_example(example) for example in self.pool[: self.shots]]

    def available_to(self, item: Item) -> int:
        """Count the rows that this item's examples are taken from."""
        return len(self._pool_by_group[item.group] if self.by_group else self.pool)

    def for_item(self, position: int, item: Item) -> tuple[Item, ...]:
        """Return the examples of the item that has this position in its whole set."""
        return self.before(item)

    def before(self, item: Item) -> tuple[Item, ...]:
        """Return the item's examples, none of which is the same question as the item.

        The next unused row takes the place of such an example. With none left, it stays empty.
        """
        if self.by_group:
            return tuple(self._pool_by_group[item.group][: self.shots])
        item_keys = keys_as_scored(item)
        spares = self._spares(item_keys)
        chosen = []
        for example, example_keys in zip(self.pool, self._first_keys, strict=False):
            if item_keys.isdisjoint(example_keys):
                chosen.append(example)
            elif spare := next(spares, None):
                chosen.append(spare)
        return tuple(chosen)

    def _spares(self, item_keys: set[QuestionKey]) -> Iterator[Item]:
        for example in self.pool[self.shots :]:
            if item_keys.isdisjoint(keys_as_example(example)):
                yield example
