"""Attention over a prefix tree, as a function that transformers' models call instead."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from zseval.backends.local.layers.stretches import TreeAttention
from zseval.backends.local.layers.tiles import Layer, MaskFunction
from zseval.backends.local.rows import Row
from zseval.backends.local.transfers import upload
from zseval.models.architectures import attention_by

IMPLEMENTATION = "zseval_tree"


class RunningRow:
    """A row while it goes through the model, with the states that pass from one row to the next."""

    def __init__(self, row: Row, device: torch.device, past_states: Iterable[Tensor] = ()) -> None:
        """Put the row on the device. `past_states` are the `carried_states` of the row before."""
        self.row = row
        self.device = device
        self.tree = row.tree()
        self.depths = upload(self.tree.depths, device)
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


class _Mask:
    """Stands in for the mask of one kind of layer."""

    def __init__(self, running: RunningRow, model_allows: MaskFunction | None) -> None:
        self.running = running
        self.attention = TreeAttention(running.tree, running.depths, model_allows)


_current_row: ContextVar[RunningRow] = ContextVar("row")


def _make_mask(mask_function: MaskFunction, **_: Any) -> _Mask:
    from transformers.masking_utils import causal_mask_function  # a bare module never gets here

    is_causal = mask_function is causal_mask_function
    return _Mask(_current_row.get(), None if is_causal else mask_function)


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
    layer = Layer(
        keys=running.with_past(key[0].transpose(0, 1)),
        values=running.with_past(value[0].transpose(0, 1)),
        scale=scaling or query.shape[-1] ** -0.5,
        cap=softcap,
        sinks=s_aux,
    )
    return attention_mask.attention.attend(query[0].transpose(0, 1), layer)[None], None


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
