"""The path for models that a tree would leak through, such as recurrent and hybrid ones.

What is shared runs once, with the model's own cache. Each branch then gets a copy of that cache.
Padding would enter a recurrent state, so only the last part, whose state is not used, is padded.
An input that is longer than the budget goes through the cache in pieces.
"""

import copy
import inspect
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from zseval.backends.local.batches import Batch, pack_batches
from zseval.backends.local.fork_points import (
    Stem,
    group_by_depth,
    group_by_trunk,
    longest_group_first,
    sorted_stems,
)
from zseval.backends.local.paths.path import Computed, ScoringPath
from zseval.backends.local.rows import Integers, Row, longest_first
from zseval.scoring.prefixes import TokenSequence
from zseval.types import Tokens

_CACHE_NAMES = ("cache", "past_key_values", "cache_params")
_CACHED_PER_BUDGET = 8  # tokens that a batch's copies of the cache may hold, per token of budget
# These are shares of the budget. More padding costs more than another forward pass.
_CPU_PADDING = 0.015
_GPU_PADDING = 0.05
SHORTEST_PIECE = 256  # tokens; shorter pieces of a long input would save no memory that counts


class _Pass(NamedTuple):
    """A batch of branches that has been through the model."""

    batch: Batch
    head_inputs: Tensor  # of the needed slots
    tokens: int  # computed since the pass before, the trunk's and the stems' included


def _max_rows(depth: int, budget: int) -> int:
    """Count the rows that a batch may have, if each holds a cache of `depth` tokens."""
    return max(1, _CACHED_PER_BUDGET * budget // max(depth, 1))


def _stem_batches(
    stems: Sequence[Stem], trunk_length: int, budget: int
) -> Iterator[tuple[int, Sequence[Stem]]]:
    """Yield each batch of stems, after the depth at which they all fork."""
    # The longest go first, since nothing is cached until they have been checked.
    longest_stems_first = sorted(stems, key=lambda stem: stem.longest_row, reverse=True)
    for depth, stems_of_depth in group_by_depth(longest_stems_first, trunk_length).items():
        stem_length = depth - trunk_length
        if stem_length == 0:
            batch_size = len(stems_of_depth)
        else:
            batch_size = max(1, min(_max_rows(depth, budget), budget // stem_length))
        for start in range(0, len(stems_of_depth), batch_size):
            yield depth, stems_of_depth[start : start + batch_size]


def _pieces(width: int, budget: int) -> list[slice]:
    """Cut a batch's columns into pieces, since a model's own mask may cover every pair of them."""
    size = max(budget, SHORTEST_PIECE)
    return [slice(start, start + size) for start in range(0, width, size)]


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

    def accepts(self, input_length: int, rope_regime: int) -> bool:
        # A long input's shared part, being short, would get other rotary frequencies than the rest.
        return rope_regime == 0

    def score(self, sequences: Sequence[TokenSequence], budget: int) -> Iterator[Computed]:
        # Passes are often small, so the head scores a budget's worth of them together.
        waiting: list[_Pass] = []
        waiting_tokens = 0
        for finished in self._passes(sequences, budget):
            waiting.append(finished)
            waiting_tokens += finished.tokens
            if waiting_tokens >= budget:
                yield self._score_together(waiting)
                waiting = []
                waiting_tokens = 0
        if waiting:
            yield self._score_together(waiting)

    def _score_together(self, passes: Sequence[_Pass]) -> Computed:
        batches, head_inputs, token_counts = zip(*passes, strict=True)
        return Computed(self.head.score_inputs(batches, head_inputs), sum(token_counts))

    def _passes(self, sequences: Sequence[TokenSequence], budget: int) -> Iterator[_Pass]:
        """Run each trunk, then its stems, and then their branches."""
        padding_share = _CPU_PADDING if self.device.type == "cpu" else _GPU_PADDING
        shared_tokens = 0  # of trunks and stems, which the next pass reports
        for trunk, stems in longest_group_first(group_by_trunk(sorted_stems(sequences))):
            trunk_cache = self._extended(None, [trunk], budget)
            shared_tokens += len(trunk)
            for depth, batch_stems in _stem_batches(stems, len(trunk), budget):
                stem_tokens = [stem.tokens[len(trunk) : depth] for stem in batch_stems]
                cache = self._extended(trunk_cache, stem_tokens, budget)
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
                    max_rows=_max_rows(depth, budget),
                    max_padding=padding_share * budget,
                ):
                    lines = [cache_lines[row] for row in batch.rows]
                    head_inputs = self._head_inputs(batch, self._copy(cache, lines), budget)
                    yield _Pass(batch, head_inputs, shared_tokens + batch.tokens.size)
                    shared_tokens = 0

    def _extended(self, cache: Any, token_lines: Sequence[Tokens], budget: int) -> Any:
        """Give a cache with a line for each line of tokens. All go on from the given cache's."""
        if not token_lines[0]:
            return cache
        tokens = np.array(token_lines)
        cache = self._copy(cache, lines=[0] * len(tokens))
        with self.head.turned_off():
            for piece in _pieces(tokens.shape[1], budget):
                cache = self._run(tokens[:, piece], cache)
        return cache

    def _head_inputs(self, batch: Batch, cache: Any, budget: int) -> Tensor:
        """Run a batch on from its cache, and give the needed slots' inputs to the head."""
        is_needed = np.zeros(batch.tokens.shape, dtype=np.bool_)
        is_needed.flat[batch.needed] = True

        def forward(tokens: Integers) -> None:
            nonlocal cache
            cache = self._run(tokens, cache)

        # A batch with several pieces is past the budget and so has one row, whose order they keep.
        inputs_by_piece = []
        for piece in _pieces(batch.width, budget):
            tokens = batch.tokens[:, piece]
            needed = np.flatnonzero(is_needed[:, piece])
            inputs_by_piece.append(
                self.head.inputs_at(partial(forward, tokens), tokens.shape[1], needed)
            )
        return torch.cat(inputs_by_piece)

    def _copy(self, cache: Any, lines: Sequence[int]) -> Any:
        """Make a cache of the given lines of another, which itself stays as it is."""
        if cache is None:
            return None
        cache = copy.deepcopy(cache)
        cache.reorder_cache(self.tensor(lines))
        return cache

    def _run(self, tokens: Integers, cache: Any) -> Any:
        """Run the model on from a cache, which it changes, and give the cache after the tokens."""
        inputs = {"input_ids": self.tensor(tokens), str(self._cache_name): cache}
        output = self.caller.run(**inputs, use_cache=True, return_dict=True)
        return output[self._cache_name]
