"""The path for models that a tree would leak through, such as recurrent and hybrid ones.

What is shared runs once, with the model's own cache. Each branch then gets a copy of that cache.
Padding would enter a recurrent state, so only the last part, whose state is not used, is padded.
"""

import copy
import inspect
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from torch import Tensor

from zseval.backends.local.batches import Batch, Row, longest_first, pack_batches
from zseval.backends.local.forks import Stem, group_by_depth, group_by_trunk, sorted_stems
from zseval.backends.local.paths.path import Computed, ScoringPath
from zseval.scoring.prefixes import Reading
from zseval.types import TokenRequest, Tokens

_CACHE_NAMES = ("cache", "past_key_values", "cache_params")
_CACHED_PER_BUDGET = 8  # tokens that a batch's copies of the cache may hold, per token of budget
_PADDING_SHARE = 0.05  # of the budget; more padding costs more than another forward pass


class _Pass(NamedTuple):
    """A batch of branches that has been through the model."""

    batch: Batch
    states: Tensor  # for the head
    tokens: int  # computed since the pass before, the trunk's and the stems' included


def _max_rows(depth: int, budget: int) -> int:
    """Count the rows that a batch may have, if each holds a cache of `depth` tokens."""
    return max(1, _CACHED_PER_BUDGET * budget // max(depth, 1))


def _stem_batches(
    stems: Sequence[Stem], trunk_length: int, budget: int
) -> Iterator[tuple[int, Sequence[Stem]]]:
    """Yield each batch of stems, after the depth at which they all fork."""
    for depth, stems_of_depth in group_by_depth(stems, trunk_length).items():
        stem_length = depth - trunk_length
        if stem_length == 0:
            batch_size = len(stems_of_depth)
        else:
            batch_size = max(1, min(_max_rows(depth, budget), budget // stem_length))
        for start in range(0, len(stems_of_depth), batch_size):
            yield depth, stems_of_depth[start : start + batch_size]


class ForkPath(ScoringPath):
    name = "fork"
    needs_stock_model = True
    may_take_two_lanes = True

    @cached_property
    def _cache_name(self) -> str | None:
        """The cache's keyword. A forward pass would swallow a wrong one without a word."""
        parameters = inspect.signature(self.model.forward).parameters
        return next((name for name in _CACHE_NAMES if name in parameters), None)

    def objection(self) -> str | None:
        return None if self._cache_name else "it takes no cache"

    def accepts(self, request: TokenRequest, rope_regime: int) -> bool:
        # A long input's shared part, being short, would get other rotary frequencies than the rest.
        return rope_regime == 0

    def score(self, readings: Sequence[Reading], budget: int) -> Iterator[Computed]:
        # Passes are often small, so a sliced head scores a budget's worth of them together.
        waiting: list[_Pass] = []
        waiting_tokens = 0
        for finished in self._passes(readings, budget):
            waiting.append(finished)
            waiting_tokens += finished.tokens
            if waiting_tokens >= budget or not self.head.is_sliced:
                yield self._score_together(waiting)
                waiting = []
                waiting_tokens = 0
        if waiting:
            yield self._score_together(waiting)

    def _score_together(self, passes: Sequence[_Pass]) -> Computed:
        batches, states, token_counts = zip(*passes, strict=True)
        return Computed(self.head.score(batches, states), sum(token_counts))

    def _passes(self, readings: Sequence[Reading], budget: int) -> Iterator[_Pass]:
        """Run each trunk, then its stems, and then their branches."""
        shared_tokens = 0  # of trunks and stems, which the next pass reports
        for trunk, stems in group_by_trunk(sorted_stems(readings)):
            trunk_cache = self._extended(None, [trunk])
            shared_tokens += len(trunk)
            for depth, batch_stems in _stem_batches(stems, len(trunk), budget):
                stem_tokens = [stem.tokens[len(trunk) : depth] for stem in batch_stems]
                cache = self._extended(trunk_cache, stem_tokens)
                shared_tokens += sum(map(len, stem_tokens))

                # The cache has a line for each stem, or, where they fork at the trunk, only one.
                cache_lines: dict[Row, int] = {}
                for stem_index, stem in enumerate(batch_stems):
                    for row in stem.rows:
                        row.past = depth
                        cache_lines[row] = stem_index if depth > len(trunk) else 0

                for batch in pack_batches(
                    longest_first(cache_lines),
                    budget,
                    max_targets=self.head.max_targets,
                    max_rows=_max_rows(depth, budget),
                    max_padding=_PADDING_SHARE * budget,
                ):
                    states = self._read(batch, cache, [cache_lines[row] for row in batch.rows])
                    yield _Pass(batch, states, shared_tokens + batch.tokens.size)
                    shared_tokens = 0

    def _extended(self, cache: Any, sequences: Sequence[Tokens]) -> Any:
        """Give a cache with a line for each sequence, which goes on from the given cache's line."""
        if not sequences[0]:
            return cache
        with self.head.skipped():
            output = self._run(sequences, cache, cache_lines=[0] * len(sequences))
        return output[self._cache_name]

    def _read(self, batch: Batch, cache: Any, cache_lines: list[int]) -> Tensor:
        return self.head.read(lambda: self._run(batch.tokens, cache, cache_lines).logits, batch)

    def _run(self, tokens: Any, cache: Any, cache_lines: Sequence[int]) -> Any:
        """Go on from the given lines of the cache, which itself stays as it is."""
        if cache is not None:
            cache = copy.deepcopy(cache)
            cache.reorder_cache(self.tensor(cache_lines))
        inputs = {"input_ids": self.tensor(tokens), str(self._cache_name): cache}
        return self.caller.run(**inputs, use_cache=True, return_dict=True)
