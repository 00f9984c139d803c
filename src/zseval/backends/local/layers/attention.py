"""Attention over a prefix tree, as a function that transformers' models call in place of theirs.

The row is cut into stretches, which attend one after the other. No mask covers more than a stretch,
so memory grows with the row's length and not with its square.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, cached_property
from typing import Any

import torch
from torch import Tensor, nn

from zseval.backends.local.layers.tile_sizes import tiling_on
from zseval.backends.local.layers.tiles import Chain, Layer, MaskFunction, TileStack
from zseval.backends.local.rows import Row
from zseval.backends.local.transfers import upload
from zseval.models.architectures import attention_by

IMPLEMENTATION = "zseval_tree"
LONG_CHAIN = 1536  # slots; on a shorter one, tiles are faster than the causal kernel on a CPU
MAX_STACK_MASK = 1 << 23  # pairs of a query and a key


class RunningRow:
    """A row while it goes through the model, with the states that pass from one row to the next."""

    def __init__(self, row: Row, device: torch.device, past_states: Iterable[Tensor] = ()) -> None:
        """Put the row on the device. `past_states` are the `carried_states` of the row before."""
        self.row = row
        self.device = device
        self.tiling = tiling_on(device)
        self.ends = row.ends()
        self.depths = upload(row.depths, device)
        # The next row's past states, such as keys and values, in the order that layers give them.
        self.carried_states: list[Tensor] = []
        self._carried_slots = upload(row.open_path[: row.past_of_next_row], device)
        self._past_states = iter(past_states)

    def with_past(self, states: Tensor) -> Tensor:
        """Put the past slots' states before a layer's new ones, and keep what the next row needs.

        The slots are the first dimension.
        """
        if self.row.past:
            states = torch.cat([next(self._past_states), states])
        self.carried_states.append(states.index_select(0, self._carried_slots.to(states.device)))
        return states

    @cached_property
    def long_chains(self) -> list[Chain]:
        """The stretches with no branch on which the causal kernel is faster than tiles."""
        if self.device.type not in ("cpu", "cuda"):  # elsewhere it may hold every pair's score
            return []
        chains = []
        for slots in self.row.chains():
            # The kernel also works through the ancestors, so it does not pay where they are many.
            ancestor_count = self.row.depths[slots.start]
            if len(slots) >= max(LONG_CHAIN, ancestor_count):
                chains.append(Chain(slots, self.ends, self.device))
        return chains

    @cached_property
    def slots_per_stack(self) -> int:
        """How many slots may go through the attention kernel in one call, as whole tiles."""
        tile_size = self.tiling.tile_size
        most_keys = max(self.row.depths) + tile_size
        tile_count = min(MAX_STACK_MASK // (tile_size * most_keys), self.tiling.most_tiles)
        return max(1, tile_count) * tile_size


class _Mask:
    """Stands in for the mask of one kind of layer, such as those with a sliding window."""

    def __init__(self, running: RunningRow, model_allows: MaskFunction) -> None:
        self.running = running
        self._model_allows = model_allows
        self._kept_stacks: dict[range, TileStack] = {}
        self._room_left = running.tiling.kept_masks

    def stretches(self, layer: Layer) -> Iterator[Chain | TileStack]:
        """Cut the slots to compute into long chains, and stacks of tiles between those."""
        row = self.running.row
        chains = self.running.long_chains if self._suits_causal_kernel(layer) else []
        next_slot = row.past
        for chain in chains:
            yield from self._stacks(next_slot, chain.slots.start)
            yield chain
            next_slot = chain.slots.stop
        yield from self._stacks(next_slot, len(row.tokens))

    def _suits_causal_kernel(self, layer: Layer) -> bool:
        from transformers.masking_utils import causal_mask_function  # a bare module never gets here

        return (
            self._model_allows is causal_mask_function
            and layer.is_ordinary
            # With values of another size, torch would fall back to holding every pair's score.
            and layer.keys.shape == layer.values.shape
        )

    def _stacks(self, start: int, stop: int) -> Iterator[TileStack]:
        step = self.running.slots_per_stack
        for first_slot in range(start, stop, step):
            yield self._stack(range(first_slot, min(first_slot + step, stop)))

    def _stack(self, slots: range) -> TileStack:
        if slots in self._kept_stacks:
            return self._kept_stacks[slots]
        running = self.running
        stack = TileStack(slots, running.ends, running.depths, self._model_allows, running.tiling)
        if stack.mask_size <= self._room_left:
            self._kept_stacks[slots] = stack
            self._room_left -= stack.mask_size
        return stack


_current_row: ContextVar[RunningRow] = ContextVar("row")


def _make_mask(mask_function: MaskFunction, **_: Any) -> _Mask:
    return _Mask(_current_row.get(), mask_function)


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
    running = attention_mask.running
    _, heads, slot_count, head_size = query.shape
    key_heads = key.shape[1]

    # Put the slots first, and group the heads that share their keys.
    queries = query[0].transpose(0, 1).unflatten(1, (key_heads, heads // key_heads))
    layer = Layer(
        keys=running.with_past(key[0].transpose(0, 1)),
        values=running.with_past(value[0].transpose(0, 1)),
        scale=scaling or head_size**-0.5,
        cap=softcap,
        sinks=s_aux,
    )

    outputs = []
    past = running.row.past  # those slots have no queries
    for stretch in attention_mask.stretches(layer):
        stretch_queries = queries[stretch.slots.start - past : stretch.slots.stop - past]
        outputs.append(stretch.attend(stretch_queries, layer))
    return torch.cat(outputs).reshape(1, slot_count, heads, -1), None


@cache
def _register_with_transformers() -> None:
    from transformers import AttentionInterface, AttentionMaskInterface

    AttentionInterface.register(IMPLEMENTATION, _attend)
    AttentionMaskInterface.register(IMPLEMENTATION, _make_mask)


@contextmanager
def tree_attention(model: Any, running: RunningRow) -> Iterator[None]:
    """Make the model attend over this row, and raise if it then does not."""
    _register_with_transformers()
    reset_token = _current_row.set(running)
    try:
        with attention_by(model, IMPLEMENTATION):
            yield
    finally:
        _current_row.reset(reset_token)
    if not running.carried_states:
        raise NotImplementedError("its attention does not go through transformers' interface")
