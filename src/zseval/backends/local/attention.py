"""Attention over a prefix tree, as a function that transformers' models call in place of theirs.

Queries go in tiles. A tile of a tree sees only itself and one path, so a row of any width costs no
more per token than a narrow one.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AttentionInterface, AttentionMaskInterface

from zseval.backends.local.batches import Integers, Row, rounded_up
from zseval.models.architectures import attention_by

IMPLEMENTATION = "zseval_tree"
CPU_TILE = 64  # queries
GPU_TILE = 256
_KEYS_ALIGNED_TO = 16  # the GPU's kernels want a mask's width to be a multiple of this
CPU_VECTOR = 8  # floats; the CPU's kernel takes the keys past the last whole vector one by one


def additive(visible: Tensor, dtype: torch.dtype) -> Tensor:
    """Turn a boolean mask into zeros and minus infinities, which may be added to the scores."""
    mask = torch.zeros(visible.shape, dtype=dtype, device=visible.device)
    return mask.masked_fill_(~visible, -torch.inf)


def sees(queries: Tensor, keys: Tensor, ends: Tensor) -> Tensor:
    """Say whether each key is its query's slot or an ancestor. `ends` are the keys' subtrees'."""
    return (keys <= queries) & (queries < ends)


def _keys_of_tiles(tile_starts: Integers, tile_size: int, ends: Integers) -> Integers:
    """Give the slots that each tile may see, filled up with the index after the last slot."""
    keys_by_tile = []
    for start in tile_starts:
        # A slot up to the tile's end matters if its subtree reaches into the tile.
        keys_by_tile.append(np.flatnonzero(ends[: start + tile_size] > start))
    width = rounded_up(max(map(len, keys_by_tile)), _KEYS_ALIGNED_TO)
    keys = np.full((len(tile_starts), width), len(ends))
    for line, tile_keys in zip(keys, keys_by_tile, strict=True):
        line[: len(tile_keys)] = tile_keys
    return keys


class Tiles:
    """One row's queries in tiles, each with the slots that it may see."""

    def __init__(self, row: Row, device: torch.device, past_states: Iterable[Tensor] = ()) -> None:
        """Lay out the tiles. `past_states` are the `carried_states` of the row before."""
        last_slot = len(row.tokens) - 1
        ends = row.ends()
        tile_size = min(len(row), CPU_TILE if device.type == "cpu" else GPU_TILE)
        tile_starts = np.arange(row.past, len(row.tokens), tile_size)
        # The last tile is filled up with repeats of the last slot.
        queries = np.minimum(tile_starts[:, None] + np.arange(tile_size), last_slot)
        keys = _keys_of_tiles(tile_starts, tile_size, ends)
        # The filler among the keys gets a subtree that ends at 0, so that no query sees it.
        key_ends = np.append(ends, 0)[keys]

        def tensor(array: Any) -> Tensor:
            return torch.as_tensor(array, device=device)

        self.row = row
        self.open_path = tensor(row.open_path)
        self.depths = tensor(row.depths)
        self.queries = tensor(queries)  # (tiles, queries)
        self.keys = tensor(np.minimum(keys, last_slot))  # (tiles, keys)
        self.visible = sees(  # (tiles, queries, keys)
            self.queries[:, :, None], tensor(keys)[:, None], tensor(key_ends)[:, None]
        )
        # The open path's states, such as keys and values, in the order that the layers give them.
        self.carried_states: list[Tensor] = []
        self._past_states = iter(past_states)

    def with_past(self, states: Tensor) -> Tensor:
        """Put the past slots' states before a layer's new ones, and keep what the next row needs.

        The slots are the first dimension.
        """
        if self.row.past:
            past_states = next(self._past_states)[: self.row.past]
            states = torch.cat([past_states, states])
        self.carried_states.append(states.index_select(0, self.open_path.to(states.device)))
        return states


class _Stack:
    """Tiles that go through the attention kernel in one call."""

    def __init__(self, keys: Tensor, visible: Tensor) -> None:
        # On a GPU, counting the keys that are seen would wait for the device.
        if keys.is_cpu:
            keys, visible = _without_unseen_keys(keys, visible)
        self._keys = keys
        self._visible = visible
        self._biases: dict[tuple[Any, ...], Tensor] = {}
        self.slots = visible.shape[0] * visible.shape[1]

    def tiled_queries(self, queries: Tensor) -> Tensor:
        """Reshape (slots, key heads, group, size) to (tiles, key heads, queries, size).

        A group of heads that share their keys becomes one head with more queries.
        """
        missing_slots = self.slots - len(queries)
        if missing_slots:
            queries = functional.pad(queries, (0, 0, 0, 0, 0, 0, 0, missing_slots))
        by_tile = torch.unflatten(queries, 0, self._visible.shape[:2])
        return by_tile.transpose(1, 2).flatten(2, 3)

    def seen_states(self, states: Tensor) -> Tensor:
        """Pick each tile's keys or values, as (tiles, key heads, keys, size)."""
        flat = states.index_select(0, self._keys.flatten().to(states.device))
        return flat.view(*self._keys.shape, *flat.shape[1:]).transpose(1, 2)

    def bias(self, queries: Tensor, group_size: int) -> Tensor:
        """Give the mask to add to the scores. Layers of one kind share it."""
        kind = (queries.device, queries.dtype, group_size)
        if kind not in self._biases:
            visible = self._visible.to(queries.device).repeat_interleave(group_size, 1)
            self._biases[kind] = additive(visible[:, None], queries.dtype)
        return self._biases[kind]


def _without_unseen_keys(keys: Tensor, visible: Tensor) -> tuple[Tensor, Tensor]:
    """Move each tile's seen keys to the front, and cut off the columns that no tile needs."""
    is_seen = visible.any(1)
    width = rounded_up(int(is_seen.sum(1).max()), CPU_VECTOR)
    kept = is_seen.sort(stable=True, descending=True).indices[:, :width]
    kept_for_each_query = kept[:, None].expand(-1, visible.shape[1], -1)
    return keys.gather(1, kept), visible.gather(2, kept_for_each_query)


class _Mask:
    """What the model's own mask function, such as a window, leaves of the tiles."""

    def __init__(self, tiles: Tiles, model_allows: Callable[..., Tensor]) -> None:
        self.tiles = tiles
        # To the model, a slot's position is its depth and not its index.
        query_positions = tiles.depths[tiles.queries][:, :, None]
        key_positions = tiles.depths[tiles.keys][:, None]
        batch_index = head_index = tiles.depths.new_zeros(1)
        allowed = model_allows(batch_index, head_index, query_positions, key_positions)
        visible = tiles.visible & allowed
        # A stack's tiles are padded to the widest, so take no more than keep the cores busy.
        stack_size = max(1, torch.get_num_threads() // 2) if visible.is_cpu else len(visible)
        self.stacks = list(map(_Stack, tiles.keys.split(stack_size), visible.split(stack_size)))


_current_tiles: ContextVar[Tiles] = ContextVar("tiles")


def _make_mask(mask_function: Callable[..., Tensor], **_: Any) -> _Mask:
    return _Mask(_current_tiles.get(), mask_function)


def _attend_by_hand(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor,
    scale: float,
    cap: float | None,
    sinks: Tensor | None,
) -> Tensor:
    """Attend with what torch's kernels lack: a cap on the scores, or sinks.

    A sink is one more score for each head, which takes weight and has no value.
    """
    _, key_heads, key_count, _ = key.shape
    scores = (query @ key.transpose(2, 3) * scale).float()
    if cap:
        scores.div_(cap).tanh_().mul_(cap)
    scores += bias
    if sinks is not None:
        sinks_by_group = sinks.view(key_heads, -1, 1)
        tile_size = query.shape[2] // sinks_by_group.shape[1]
        sinks_by_query = sinks_by_group.repeat(1, tile_size, 1).float()
        scores = torch.cat([scores, sinks_by_query.expand(len(scores), -1, -1, 1)], dim=-1)
    weights = scores.softmax(-1)[..., :key_count]
    return weights.to(value.dtype) @ value


def _refuse_unknown_inputs(mask: Any, other_inputs: dict[str, Any]) -> None:
    unknown = [
        name
        for name, value in other_inputs.items()
        if isinstance(value, Tensor) and "position_ids" not in name
    ]
    if unknown:
        raise NotImplementedError(f"its attention takes {', '.join(unknown)}")
    if not isinstance(mask, _Mask):
        raise NotImplementedError("its attention takes a mask of its own")


def _attend(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: _Mask,
    scaling: float | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,  # transformers' name for the sinks
    **other_inputs: Any,
) -> tuple[Tensor, None]:
    """Attend over the row. It takes (1, heads, slots, size), and gives (1, slots, heads, size)."""
    _refuse_unknown_inputs(attention_mask, other_inputs)
    _, heads, slots, head_size = query.shape
    key_heads = key.shape[1]
    group_size = heads // key_heads
    scale = scaling or head_size**-0.5

    # Put the slots first.
    keys = attention_mask.tiles.with_past(key[0].transpose(0, 1))
    values = attention_mask.tiles.with_past(value[0].transpose(0, 1))
    queries = query[0].transpose(0, 1).unflatten(1, (key_heads, group_size))

    stacks = attention_mask.stacks
    outputs = []
    for stack, stack_queries in zip(stacks, queries.split(stacks[0].slots), strict=True):
        inputs = (
            stack.tiled_queries(stack_queries),
            stack.seen_states(keys),
            stack.seen_states(values),
            stack.bias(stack_queries, group_size),
        )
        if softcap or s_aux is not None:
            mixed = _attend_by_hand(*inputs, scale, softcap, s_aux)
        else:
            mixed = functional.scaled_dot_product_attention(*inputs, scale=scale)
        # Back to (tiles, slots, key heads, group, size).
        outputs.append(mixed.unflatten(2, (-1, group_size)).transpose(1, 2))
    output = torch.cat(outputs).reshape(1, -1, heads, values.shape[-1])
    return output[:, :slots], None


AttentionInterface.register(IMPLEMENTATION, _attend)
AttentionMaskInterface.register(IMPLEMENTATION, _make_mask)


@contextmanager
def tree_attention(model: Any, tiles: Tiles) -> Iterator[None]:
    """Make the model attend over these tiles, and raise if it then does not."""
    reset_token = _current_tiles.set(tiles)
    try:
        with attention_by(model, IMPLEMENTATION):
            yield
    finally:
        _current_tiles.reset(reset_token)
    if not tiles.carried_states:
        raise NotImplementedError("its attention does not go through transformers' interface")
