"""The path for models that a tree would leak through, such as recurrent and hybrid ones.

What is shared runs once, with the model's own cache. Each branch then gets a copy of that cache.
Padding would enter a recurrent state, so only the last part, whose state is not used, is padded.
"""

import copy
import inspect
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from torch import Tensor

from zseval.backends.local.forks import by_depth, by_trunk, stems
from zseval.backends.local.packing import Batch, longest_first, pack_batches
from zseval.backends.local.paths.path import Computed, ScoringPath
from zseval.scoring.sharing import Reading
from zseval.types import TokenRequest, Tokens

_CACHE_NAMES = ("cache", "past_key_values", "cache_params")
_CACHED_PER_BUDGET = 8  # tokens that a batch's copies of the cache may hold, per token of budget
_PADDING_SHARE = 0.05  # of the budget; more padding costs more than another forward pass


class ForkPath(ScoringPath):
    name = "fork"

    @cached_property
    def _cache_name(self) -> str | None:
        """A forward pass swallows a keyword that it does not know."""
        known = inspect.signature(self.model.forward).parameters
        return next((name for name in _CACHE_NAMES if name in known), None)

    def objection(self) -> str | None:
        return None if self._cache_name else "it takes no cache"

    def accepts(self, request: TokenRequest, rope_regime: int) -> bool:
        return not rope_regime  # or its shared part, being short, would get other frequencies

    def _call(self, tokens: Any, cache: Any, copies: Sequence[int]) -> Any:
        """Go on from the given rows of the cache, which stays as it is."""
        if cache is not None:
            cache = copy.deepcopy(cache)
            cache.reorder_cache(self.tensor(copies))
        inputs = {"input_ids": self.tensor(tokens), str(self._cache_name): cache}
        return self.model(**inputs, use_cache=True, return_dict=True)

    def _extended(self, cache: Any, tokens: Sequence[Tokens]) -> Any:
        if not tokens[0]:
            return cache
        with self.head.skipped():
            return self._call(tokens, cache, [0] * len(tokens))[self._cache_name]

    def _passes(
        self, entries: Sequence[Reading], budget: int
    ) -> Iterator[tuple[Batch, Tensor, int]]:
        """Each batch of branches, its states, and the tokens computed since the last."""
        spent = 0
        for trunk, own in by_trunk(stems(entries)):
            root = self._extended(None, [trunk])
            spent += len(trunk)
            for depth, alike in by_depth(own, len(trunk)).items():
                most_rows = max(1, _CACHED_PER_BUDGET * budget // max(depth, 1))
                step = depth - len(trunk)
                size = max(1, min(most_rows, budget // step)) if step else len(alike)
                for some in (alike[at : at + size] for at in range(0, len(alike), size)):
                    cache = self._extended(root, [stem.tokens[len(trunk) : depth] for stem in some])
                    spent += step * len(some)
                    origins = {
                        row: at if step else 0 for at, stem in enumerate(some) for row in stem.rows
                    }
                    for row in origins:
                        row.past = depth
                    for batch in pack_batches(
                        longest_first(origins),
                        budget,
                        self.head.max_targets,
                        most_rows,
                        _PADDING_SHARE * budget,
                    ):
                        yield (
                            batch,
                            self._read(batch, cache, [origins[row] for row in batch.rows]),
                            spent + batch.tokens.size,
                        )
                        spent = 0

    def _read(self, batch: Batch, cache: Any, copies: list[int]) -> Tensor:
        return self.head.read(lambda: self._call(batch.tokens, cache, copies).logits, batch)

    def score(self, entries: Sequence[Reading], budget: int) -> Iterator[Computed]:
        batches, states, tokens = [], [], 0
        for batch, own, spent in self._passes(entries, budget):
            batches.append(batch)
            states.append(own)
            tokens += spent
            if tokens >= budget or not self.head.is_sliced:
                yield Computed(self.head.score(batches, states), tokens)
                batches, states, tokens = [], [], 0
        if batches:
            yield Computed(self.head.score(batches, states), tokens)
