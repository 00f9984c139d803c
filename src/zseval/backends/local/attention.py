"""Attention over a prefix tree, as a function that transformers' models call in place of theirs.

Queries go in tiles. A tile of a tree sees only itself and one path, so a row of any width costs no
more per token than a narrow one.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AttentionInterface, AttentionMaskInterface

from zseval.backends.local.packing import Row, rounded_up
from zseval.models.architectures import attention_by

IMPLEMENTATION = "zseval_tree"
CPU_TILE = 64  # queries
GPU_TILE = 256
_KEYS_ALIGNED_TO = 16  # which the GPU's kernels want of a mask
CPU_VECTOR = 8  # floats; the CPU's kernel takes the keys past the last whole vector one by one


def additive(visible: Tensor, dtype: torch.dtype) -> Tensor:
    """A boolean mask would be silently wrong wherever it is added to the scores."""
    mask = torch.zeros(visible.shape, dtype=dtype, device=visible.device)
    return mask.masked_fill_(~visible, -torch.inf)


def sees(queries: Tensor, keys: Tensor, ends: Tensor) -> Tensor:
    """A slot sees itself and its ancestors. `ends` are those of the keys' subtrees."""
    return (keys <= queries) & (queries < ends)


class Tiles:
    """One row's queries in tiles, each with the slots that it may see."""

    def __init__(self, row: Row, device: torch.device) -> None:
        total, ends = len(row.tokens), row.ends()
        size = min(len(row), CPU_TILE if device.type == "cpu" else GPU_TILE)
        starts = np.arange(row.past, total, size)
        # The last tile is filled up with repeats of the last slot.
        queries = np.minimum(starts[:, None] + np.arange(size), total - 1)
        seen = [np.flatnonzero(ends[: start + size] > start) for start in starts]
        # One more slot, which nothing sees, fills up the keys.
        width = rounded_up(max(map(len, seen)), _KEYS_ALIGNED_TO)
        keys = np.stack([np.pad(own, (0, width - len(own)), constant_values=total) for own in seen])

        def tensor(array: Any) -> Tensor:
            return torch.as_tensor(array, device=device)

        self.row = row
        self.path = tensor(row.path)
        self.queries = tensor(queries)
        self.keys = tensor(np.minimum(keys, total - 1))
        self.depths = tensor(row.depths)
        self.visible = sees(
            self.queries[:, :, None],
            tensor(keys)[:, None],
            tensor(np.append(ends, 0)[keys])[:, None],
        )
        self.carried: list[Tensor] = []  # the last path's states, in the order that layers ask
        self.past: Iterator[Tensor] = iter(())

    def after_past(self, states: Tensor) -> Tensor:
        """The row's own states, slots first, after those that the last row left."""
        if past := self.row.past:
            states = torch.cat([next(self.past)[:past], states])
        self.carried.append(states.index_select(0, self.path.to(states.device)))
        return states


class _Stack:
    """Tiles that go through the attention kernel in one call."""

    def __init__(self, keys: Tensor, visible: Tensor) -> None:
        if keys.is_cpu:  # elsewhere, counting the keys that are seen would wait for the device
            used = visible.any(1)
            width = rounded_up(int(used.sum(1).max()), CPU_VECTOR)
            kept = used.sort(stable=True, descending=True).indices[:, :width]
            keys = keys.gather(1, kept)
            visible = visible.gather(2, kept[:, None].expand(-1, visible.shape[1], -1))
        self._keys, self._visible = keys, visible
        self._biases: dict[tuple[Any, ...], Tensor] = {}
        self.slots = visible.shape[0] * visible.shape[1]

    def queries(self, states: Tensor) -> Tensor:
        """The heads that share keys become one with more queries: (tiles, heads, queries, size)."""
        if missing := self.slots - len(states):
            states = functional.pad(states, (0, 0, 0, 0, 0, 0, 0, missing))
        return torch.unflatten(states, 0, self._visible.shape[:2]).transpose(1, 2).flatten(2, 3)

    def seen(self, states: Tensor) -> Tensor:
        flat = states.index_select(0, self._keys.flatten().to(states.device))
        return flat.view(*self._keys.shape, *flat.shape[1:]).transpose(1, 2)

    def bias(self, like: Tensor, groups: int) -> Tensor:
        key = (like.device, like.dtype, groups)
        if key not in self._biases:
            visible = self._visible.to(like.device).repeat_interleave(groups, 1)
            self._biases[key] = additive(visible[:, None], like.dtype)
        return self._biases[key]


class _Mask:
    """What the model's own mask function, such as a window, leaves of the tiles."""

    def __init__(self, tiles: Tiles, allows: Callable[..., Tensor]) -> None:
        self.tiles = tiles
        zero = tiles.depths.new_zeros(())
        # A position is a slot's depth, not its index.
        visible = tiles.visible & allows(
            zero[None],
            zero[None],
            tiles.depths[tiles.queries][:, :, None],
            tiles.depths[tiles.keys][:, None],
        )
        # A stack's tiles are padded to the widest, so take no more than keep the cores busy.
        at_once = max(1, torch.get_num_threads() // 2) if visible.is_cpu else len(visible)
        self.stacks = list(map(_Stack, tiles.keys.split(at_once), visible.split(at_once)))


_current: ContextVar[Tiles] = ContextVar("tiles")


def _mask(mask_function: Callable[..., Tensor], **_: Any) -> _Mask:
    return _Mask(_current.get(), mask_function)


def _by_hand(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor,
    scale: float,
    cap: float | None,
    sinks: Tensor | None,
) -> Tensor:
    """For what torch's kernels lack: a cap on the scores, and sinks, which only take weight."""
    scores = (query @ key.transpose(2, 3) * scale).float()
    if cap:
        scores.div_(cap).tanh_().mul_(cap)
    scores += bias
    if sinks is not None:
        sinks = sinks.view(key.shape[1], -1, 1)
        sinks = sinks.repeat(1, query.shape[2] // sinks.shape[1], 1)
        scores = torch.cat([scores, sinks.float().expand(len(scores), -1, -1, 1)], dim=-1)
    return scores.softmax(-1)[..., : key.shape[2]].to(value.dtype) @ value


def _attend(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: _Mask,
    scaling: float | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    unknown = [n for n, v in others.items() if isinstance(v, Tensor) and "position_ids" not in n]
    if unknown or not isinstance(attention_mask, _Mask):
        raise NotImplementedError(
            f"its attention takes {', '.join(unknown) or 'a mask of its own'}"
        )
    (_, heads, length, size), shared = query.shape, key.shape[1]
    groups, scale = heads // shared, scaling or size**-0.5
    keys, values = (attention_mask.tiles.after_past(own[0].transpose(0, 1)) for own in (key, value))
    queries = query[0].transpose(0, 1).unflatten(1, (shared, groups))
    stacks, parts = attention_mask.stacks, []
    for stack, own in zip(stacks, queries.split(stacks[0].slots), strict=True):
        inputs = stack.queries(own), stack.seen(keys), stack.seen(values), stack.bias(own, groups)
        if softcap or s_aux is not None:
            mixed = _by_hand(*inputs, scale, softcap, s_aux)
        else:
            mixed = functional.scaled_dot_product_attention(*inputs, scale=scale)
        parts.append(mixed.unflatten(2, (-1, groups)).transpose(1, 2))
    return torch.cat(parts).reshape(1, -1, heads, values.shape[-1])[:, :length], None


AttentionInterface.register(IMPLEMENTATION, _attend)
AttentionMaskInterface.register(IMPLEMENTATION, _mask)


@contextmanager
def tree_attention(model: Any, tiles: Tiles) -> Iterator[None]:
    token = _current.set(tiles)
    try:
        with attention_by(model, IMPLEMENTATION):
            yield
    finally:
        _current.reset(token)
    if not tiles.carried:
        raise NotImplementedError("its attention does not go through transformers' interface")
