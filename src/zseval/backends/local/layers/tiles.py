"""Attention for one stretch of a row's slots: in tiles with a mask, or as a chain with none.

A tile is a few neighbouring queries. It sees only itself and one path of the tree, so a row of any
width costs no more per token than a narrow one.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from zseval.backends.local.batches import padded, rounded_up
from zseval.backends.local.layers.tile_sizes import GPU_VECTOR, Tiling
from zseval.backends.local.rows import Integers
from zseval.backends.local.transfers import upload

# One of transformers' mask functions, from (batch, head, query position, key position) to a bool.
MaskFunction = Callable[..., Tensor]


class Layer(NamedTuple):
    """What one attention layer has for its queries to attend to."""

    keys: Tensor  # (slots, key heads, size), the past slots included
    values: Tensor
    scale: float
    cap: float | None = None  # on the scores
    sinks: Tensor | None = None  # one more score for each head, which takes weight and has no value
    # A mask of this layer's own, to add to the scores: (the query's slot, the key's depth).
    bias_by_depth: Tensor | None = None

    @property
    def is_ordinary(self) -> bool:
        """Whether torch's own attention can compute it."""
        return not self.cap and self.sinks is None


def additive(visible: Tensor, dtype: torch.dtype) -> Tensor:
    """Turn a boolean mask into zeros and minus infinities, which may be added to the scores."""
    mask = torch.zeros(visible.shape, dtype=dtype, device=visible.device)
    return mask.masked_fill_(~visible, -torch.inf)


def sees(queries: Tensor, keys: Tensor, ends: Tensor) -> Tensor:
    """Say whether each key is its query's slot or an ancestor. `ends` are the keys' subtrees'."""
    return (keys <= queries) & (queries < ends)


def _keys_seen_from(start: int, stop: int, ends: Integers) -> Integers:
    """Give the slots that a stretch of queries may see: those whose subtrees reach into it."""
    return np.flatnonzero(ends[:stop] > start)


def _with_zeros(queries: Tensor, before: int = 0, after: int = 0) -> Tensor:
    """Add slots of zeros to queries of the shape (slots, key heads, group, size)."""
    if before == 0 and after == 0:
        return queries
    return functional.pad(queries, (0, 0, 0, 0, 0, 0, before, after))


class Chain:
    """A stretch of slots with no branch. That is ordinary causal attention, which needs no mask."""

    def __init__(self, slots: range, ends: Integers, device: torch.device) -> None:
        self.slots = slots
        self._keys = upload(_keys_seen_from(slots.start, slots.stop, ends), device)

    def attend(self, queries: Tensor, layer: Layer) -> Tensor:
        """Attend with queries of the shape (slots, key heads, group, size), and give that shape."""
        _, key_heads, group_size, _ = queries.shape

        def for_each_head(states: Tensor) -> Tensor:
            seen = states.index_select(0, self._keys.to(states.device))
            return seen.transpose(0, 1).repeat_interleave(group_size, 0)[None]

        # The kernel needs a query for each key, so the chain's ancestors get one of zeros.
        ancestor_count = len(self._keys) - len(queries)
        all_queries = _with_zeros(queries, before=ancestor_count)
        mixed = functional.scaled_dot_product_attention(
            all_queries.flatten(1, 2).transpose(0, 1)[None],
            for_each_head(layer.keys),
            for_each_head(layer.values),
            is_causal=True,
            scale=layer.scale,
        )
        by_slot = mixed[0].transpose(0, 1)[ancestor_count:]
        return torch.unflatten(by_slot, 1, (key_heads, group_size))


class TileStack:
    """A stretch of slots in tiles, which go through the attention kernel in one call."""

    def __init__(
        self,
        slots: range,
        ends: Integers,
        depths: Tensor,
        model_allows: MaskFunction | None,
        tiling: Tiling,
    ) -> None:
        """Work out what each query sees, by the tree and by the model's own mask function."""
        self.slots = slots
        device = depths.device
        last_slot = slots[-1]
        tile_size = min(len(slots), tiling.tile_size)
        tile_starts = np.array(slots[::tile_size])

        # The last tile is filled up with repeats of the last slot.
        query_slots = np.minimum(tile_starts[:, None] + np.arange(tile_size), last_slot)
        key_slots, key_ends = _keys_of_tiles(tile_starts, tile_size, ends[: slots.stop])
        queries = upload(query_slots, device)[:, :, None]
        keys = upload(key_slots, device)[:, None]
        visible = sees(queries, keys, upload(key_ends, device)[:, None])
        if model_allows:
            # To the model, a slot's position is its depth and not its index.
            batch_index = depths.new_zeros(1)
            head_index = depths.new_zeros(1)
            visible = visible & model_allows(batch_index, head_index, depths[queries], depths[keys])

        self._depths = depths
        self._queries = queries[:, :, 0]  # (tiles, queries)
        self._keys = keys[:, 0]  # (tiles, keys)
        self._visible = visible  # (tiles, queries, keys)
        if self._keys.shape[1] > tiling.many_keys:
            self._drop_unseen_keys(tiling.key_step)
        self._biases: dict[tuple[Any, ...], Tensor] = {}

    @property
    def mask_size(self) -> int:
        return self._visible.numel()

    def attend(self, queries: Tensor, layer: Layer) -> Tensor:
        """Attend with queries of the shape (slots, key heads, group, size), and give that shape."""
        slot_count, _, group_size, _ = queries.shape
        bias = self._bias(queries, group_size)
        if layer.bias_by_depth is not None:
            bias = bias + self._in_tiles(layer.bias_by_depth, group_size)
        inputs = (
            self._tiled_queries(queries),
            self._seen_states(layer.keys),
            self._seen_states(layer.values),
            bias,
        )
        if layer.is_ordinary:
            mixed = functional.scaled_dot_product_attention(*inputs, scale=layer.scale)
        else:
            mixed = _attend_by_hand(*inputs, layer)
        by_tile_and_slot = torch.unflatten(mixed, 2, (-1, group_size)).transpose(1, 2)
        return by_tile_and_slot.flatten(0, 1)[:slot_count]

    def _drop_unseen_keys(self, width_step: int) -> None:
        """Move each tile's seen keys to the front, and cut off the columns that no tile needs."""
        is_seen = self._visible.any(1)
        width = rounded_up(int(is_seen.sum(1).max()), width_step)
        kept = is_seen.sort(stable=True, descending=True).indices[:, :width]
        kept_for_each_query = kept[:, None].expand(-1, self._visible.shape[1], -1)
        self._keys = self._keys.gather(1, kept)
        self._visible = self._visible.gather(2, kept_for_each_query)

    def _tiled_queries(self, queries: Tensor) -> Tensor:
        """Reshape (slots, key heads, group, size) to (tiles, key heads, queries, size).

        A group of heads that share their keys becomes one head with more queries.
        """
        tile_count, tile_size, _ = self._visible.shape
        filled_up = _with_zeros(queries, after=tile_count * tile_size - len(queries))
        by_tile = torch.unflatten(filled_up, 0, (tile_count, tile_size))
        return by_tile.transpose(1, 2).flatten(2, 3)

    def _seen_states(self, states: Tensor) -> Tensor:
        """Pick each tile's keys or values, as (tiles, key heads, keys, size)."""
        flat = states.index_select(0, self._keys.flatten().to(states.device))
        return flat.view(*self._keys.shape, *flat.shape[1:]).transpose(1, 2)

    def _in_tiles(self, bias_by_depth: Tensor, group_size: int) -> Tensor:
        """Look up each pair of a query and a key, and give the shape of `_bias`."""
        device = bias_by_depth.device
        key_depths = self._depths[self._keys].to(device)[:, None].expand(self._visible.shape)
        bias = bias_by_depth[self._queries.to(device)].gather(2, key_depths)
        return bias.repeat_interleave(group_size, 1)[:, None]

    def _bias(self, queries: Tensor, group_size: int) -> Tensor:
        """Give the mask to add to the scores. Layers of one kind share it."""
        layer_kind = (queries.device, queries.dtype, group_size)
        if layer_kind not in self._biases:
            visible = self._visible.to(queries.device).repeat_interleave(group_size, 1)
            self._biases[layer_kind] = additive(visible[:, None], queries.dtype)
        return self._biases[layer_kind]


def _keys_of_tiles(
    tile_starts: Integers, tile_size: int, ends: Integers
) -> tuple[Integers, Integers]:
    """Give the slots that each tile may see, and their ends, as two grids of (tiles, keys).

    A grid's line is filled up with slot 0 and the end 0, which hides it from every query.
    """
    keys_by_tile = [_keys_seen_from(start, start + tile_size, ends) for start in tile_starts]
    width = rounded_up(max(map(len, keys_by_tile)), GPU_VECTOR)
    ends_by_tile = [ends[keys] for keys in keys_by_tile]
    return padded(keys_by_tile, width), padded(ends_by_tile, width)


def _attend_by_hand(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor, layer: Layer
) -> Tensor:
    """Attend with what torch's kernels lack: a cap on the scores, or sinks."""
    _, key_heads, key_count, _ = key.shape
    scores = (query @ key.transpose(2, 3) * layer.scale).float()
    if layer.cap:
        scores.div_(layer.cap).tanh_().mul_(layer.cap)
    scores += bias
    if layer.sinks is not None:
        sinks_by_group = layer.sinks.view(key_heads, -1, 1)
        tile_size = query.shape[2] // sinks_by_group.shape[1]
        sinks_by_query = sinks_by_group.repeat(1, tile_size, 1).float()
        scores = torch.cat([scores, sinks_by_query.expand(len(scores), -1, -1, 1)], dim=-1)
    weights = scores.softmax(-1)[..., :key_count]
    return weights.to(value.dtype) @ value
