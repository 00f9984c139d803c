"""Move activations between a batch's grid, which the model sees, and its tree of distinct slots.

A folded tensor has the dimensions of the whole one, but with one row, and with the tree's slots in
the place of the positions.
"""

from functools import cached_property

import torch
from torch import Tensor

from zseval.backends.local.folds.axes import LEADING, Axes
from zseval.backends.local.folds.layout import FoldedBatch
from zseval.backends.local.layers.stretches import TreeAttention
from zseval.backends.local.layers.tiles import Layer, additive
from zseval.backends.local.transfers import upload


class Grid:
    def __init__(self, batch: FoldedBatch, device: torch.device) -> None:
        slots, first_rows = batch.grid()
        self.shape: tuple[int, int] = slots.shape
        self.has_repeats = len(slots) > 1
        self.input_ids = upload(batch.tokens[slots], device)
        self.needed = upload(batch.needed, device)
        self._tree = batch.tree
        self._slots = upload(slots.ravel(), device)
        self._first_rows = upload(first_rows, device)
        self._depths = upload(batch.tree.depths, device)

    def fold(self, whole: Tensor, axes: Axes = LEADING) -> Tensor:
        """Pick each slot's values. The tensor may be one that is broadcast over either axis."""
        if whole.shape[axes.rows] == 1:
            if whole.shape[axes.positions] == 1:
                return whole
            if not self.has_repeats:
                return whole.narrow(axes.positions, 0, len(self._depths))
            return whole.index_select(axes.positions, self._depths.to(whole.device))
        leading = whole.movedim(axes, LEADING)
        leading = leading.expand(*self.shape, *leading.shape[2:])
        picked = leading[self._first_rows.to(whole.device), self._depths.to(whole.device)]
        return picked[None].movedim(LEADING, axes)

    def spread(self, folded: Tensor, axes: Axes = LEADING) -> Tensor:
        """Give each place of the grid a copy of its slot's values."""
        by_slot = folded.movedim(axes, LEADING)[0]
        copies = by_slot.index_select(0, self._slots.to(folded.device))
        return copies.view(*self.shape, *by_slot.shape[1:]).movedim(LEADING, axes).contiguous()

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float | None
    ) -> Tensor:
        """Attend with folded tensors of the shape (1, heads, slots, size), and give that shape.

        The mask is one for the grid, and the same for every head.
        """
        layer = Layer(
            keys=key[0].transpose(0, 1),
            values=value[0].transpose(0, 1),
            scale=query.shape[-1] ** -0.5 if scale is None else scale,
            bias_by_depth=None if mask is None else self._bias_by_depth(mask, query.dtype),
        )
        return self._attention.attend(query[0].transpose(0, 1), layer).transpose(0, 1)[None]

    @cached_property
    def _attention(self) -> TreeAttention:
        return TreeAttention(self._tree, self._depths, model_allows=None)

    def _bias_by_depth(self, mask: Tensor, dtype: torch.dtype) -> Tensor:
        _, width = self.shape
        by_slot = self.fold(mask.expand(-1, -1, width, width), Axes(rows=0, positions=2))[0, 0]
        return by_slot.to(dtype) if by_slot.is_floating_point() else additive(by_slot, dtype)
