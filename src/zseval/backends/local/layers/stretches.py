"""Attention over a prefix tree, which is cut into stretches that attend one after the other.

No mask covers more than a stretch, so memory grows with the row's length and not with its square.
"""

from collections.abc import Iterator
from functools import cached_property

import torch
from torch import Tensor

from zseval.backends.local.layers.tile_sizes import tiling_on
from zseval.backends.local.layers.tiles import Chain, Layer, MaskFunction, TileStack
from zseval.backends.local.rows import Tree

LONG_CHAIN = 1536  # slots; on a shorter one, tiles are faster than the causal kernel on a CPU
MAX_STACK_MASK = 1 << 23  # pairs of a query and a key


class TreeAttention:
    """Attends for the layers of one kind, such as those with a sliding window."""

    def __init__(self, tree: Tree, depths: Tensor, model_allows: MaskFunction | None) -> None:
        """Take the depths on the device too. With no mask function, a slot sees its ancestors."""
        self._tree = tree
        self._depths = depths
        self._model_allows = model_allows
        self._tiling = tiling_on(depths.device)
        self._kept_stacks: dict[range, TileStack] = {}
        self._room_left = self._tiling.kept_masks

    def attend(self, query: Tensor, layer: Layer) -> Tensor:
        """Take queries of the shape (slots, heads, size), and give that shape."""
        # Group the heads that share their keys.
        queries = torch.unflatten(query, 1, (layer.keys.shape[1], -1))
        outputs = []
        past = self._tree.past  # those slots have no queries
        for stretch in self._stretches(layer):
            stretch_queries = queries[stretch.slots.start - past : stretch.slots.stop - past]
            outputs.append(stretch.attend(stretch_queries, layer))
        return torch.cat(outputs).flatten(1, 2)

    def _stretches(self, layer: Layer) -> Iterator[Chain | TileStack]:
        """Cut the slots to compute into long chains, and stacks of tiles between those."""
        chains = self._long_chains if self._suits_causal_kernel(layer) else []
        next_slot = self._tree.past
        for chain in chains:
            yield from self._stacks(next_slot, chain.slots.start)
            yield chain
            next_slot = chain.slots.stop
        yield from self._stacks(next_slot, len(self._tree.depths))

    def _suits_causal_kernel(self, layer: Layer) -> bool:
        return (
            self._model_allows is None
            and layer.is_ordinary
            and layer.bias_by_depth is None
            # With values of another size, torch would fall back to holding every pair's score.
            and layer.keys.shape == layer.values.shape
        )

    @cached_property
    def _long_chains(self) -> list[Chain]:
        """The stretches with no branch on which the causal kernel is faster than tiles."""
        device = self._depths.device
        if device.type not in ("cpu", "cuda"):  # elsewhere it may hold every pair's score
            return []
        chains = []
        for slots in self._tree.chains():
            # The kernel also works through the ancestors, so it does not pay where they are many.
            ancestor_count = self._tree.depths[slots.start]
            if len(slots) >= max(LONG_CHAIN, ancestor_count):
                chains.append(Chain(slots, self._tree.ends, device))
        return chains

    @cached_property
    def _slots_per_stack(self) -> int:
        """How many slots may go through the attention kernel in one call, as whole tiles."""
        tile_size = self._tiling.tile_size
        most_keys = int(self._tree.depths.max()) + tile_size
        tile_count = min(MAX_STACK_MASK // (tile_size * most_keys), self._tiling.most_tiles)
        return max(1, tile_count) * tile_size

    def _stacks(self, start: int, stop: int) -> Iterator[TileStack]:
        for first_slot in range(start, stop, self._slots_per_stack):
            yield self._stack(range(first_slot, min(first_slot + self._slots_per_stack, stop)))

    def _stack(self, slots: range) -> TileStack:
        if slots in self._kept_stacks:
            return self._kept_stacks[slots]
        stack = TileStack(slots, self._tree.ends, self._depths, self._model_allows, self._tiling)
        if stack.mask_size <= self._room_left:
            self._kept_stacks[slots] = stack
            self._room_left -= stack.mask_size
        return stack
