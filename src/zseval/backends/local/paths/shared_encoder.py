"""The tuned path for T5: one encoder pass per context, and its options as a decoder tree.

T5's own forward pass cannot take tree positions, so this one calls its layers directly. Tokens stay
in one flat list; only attention sees them padded, so no matrix product is spent on padding.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from zseval.backends.local.attention import CPU_VECTOR, additive, sees
from zseval.backends.local.packing import (
    Batch,
    Integers,
    longest_first,
    pack_batches,
    rounded_up,
    separate_rows,
)
from zseval.backends.local.paths.path import Computed, ScoringPath
from zseval.scoring.sharing import Reading

DECODER_ROW_SLOTS = 192

Cross = Callable[[Any, Tensor], Tensor]  # an attention module's reading of the encoder's output


class _Layout:
    """Moves between a grid of rows, padded to whole vectors, and a flat list of its real tokens."""

    def __init__(self, lengths: Integers, device: torch.device) -> None:
        self.width = rounded_up(int(lengths.max()), CPU_VECTOR)
        self._real = np.arange(self.width) < lengths[:, None]
        self.real = torch.as_tensor(self._real, device=device)
        self._slots = torch.as_tensor(np.flatnonzero(self._real), device=device)
        # Padding repeats the token before it, and the masks hide it.
        self._token_at = torch.as_tensor(self._real.cumsum() - 1, device=device)

    def widened(self, grid: Integers) -> Integers:
        return np.pad(grid, ((0, 0), (0, self.width - grid.shape[1])))

    def by_token(self, grid: Integers) -> tuple[Tensor, Tensor, Self]:
        """The distinct tokens, each real token's place among them, and a layout that reads them."""
        found = np.unique(self.widened(grid)[self._real], return_inverse=True)
        distinct, places = (torch.as_tensor(part, device=self.real.device) for part in found)
        layout = copy.copy(self)
        layout._token_at = places[self._token_at]
        return distinct, places, layout

    def to_heads(self, flat: Tensor, heads: int) -> Tensor:
        grid = flat.index_select(0, self._token_at)
        return grid.view(*self.real.shape, heads, -1).transpose(1, 2)

    def to_flat(self, grid: Tensor) -> Tensor:
        return grid.flatten(0, 1).index_select(0, self._slots)


def _attend(
    attention: Any, hidden: Tensor, layout: _Layout, memory: Tensor, seen: _Layout, bias: Tensor
) -> Tensor:
    mixed = functional.scaled_dot_product_attention(
        layout.to_heads(attention.q(hidden), attention.n_heads),
        seen.to_heads(attention.k(memory), attention.n_heads),
        seen.to_heads(attention.v(memory), attention.n_heads),
        attn_mask=bias,
        scale=1.0,
    )
    output: Tensor = attention.o(layout.to_flat(mixed.transpose(1, 2)).flatten(1))
    return output


def _self_attention(layer: Any, hidden: Tensor, layout: _Layout, bias: Tensor) -> Tensor:
    normed = layer.layer_norm(hidden)
    return _attend(layer.SelfAttention, normed, layout, normed, layout, bias)


def _through_blocks(
    stack: Any, tokens: Integers, layout: _Layout, bias: Tensor, cross: Cross | None = None
) -> Tensor:
    # Positions enter only by the bias, so the first block projects each distinct token once.
    distinct, places, read = layout.by_token(tokens)
    inputs = stack.embed_tokens(distinct)
    hidden = inputs[places]
    for block in stack.block:
        hidden = hidden + _self_attention(block.layer[0], inputs, read, bias)
        if cross:
            hidden = hidden + cross(
                block.layer[1].EncDecAttention, block.layer[1].layer_norm(hidden)
            )
        hidden = block.layer[-1](hidden)
        inputs, read = hidden, layout
    final: Tensor = stack.final_layer_norm(hidden)
    return final


def _position_bias(stack: Any, length: int) -> Tensor:
    """(heads, query position, key position); the first block holds it for all."""
    bias: Tensor = stack.block[0].layer[0].SelfAttention.compute_bias(length, length)[0]
    return bias.contiguous()


class SharedEncoderPath(ScoringPath):
    name = "shared-encoder"

    def objection(self) -> str | None:
        if self.model.config.model_type != "t5":
            return "it is an encoder-decoder model other than T5"
        if len({weight.device for weight in self.model.parameters()}) > 1:
            return "it is spread over several devices"
        return None if self.head.is_sliced else "its head is not a plain matrix"

    def score(self, entries: Sequence[Reading], budget: int) -> Iterator[Computed]:
        rows = longest_first(separate_rows(entries, min(budget, DECODER_ROW_SLOTS)))
        return map(self._score_batch, pack_batches(rows, budget))

    def _score_batch(self, batch: Batch) -> Computed:
        sources, lengths = batch.sources()
        source = _Layout(lengths, self.device)
        padding = additive(source.real[:, None, None, :], self.model.dtype)
        encoder = self.model.encoder
        memory = _through_blocks(
            encoder, sources, source, _position_bias(encoder, source.width) + padding
        )
        hidden = self._decode(batch, memory, source, padding)
        if self.model.config.scale_decoder_outputs:
            hidden = hidden * self.model.config.d_model**-0.5
        # Every decoder slot predicts a target, so the flat list is just the needed positions.
        return Computed(
            self.head.score([batch], [hidden]), int(lengths.sum() + batch.lengths.sum())
        )

    def _decode(self, batch: Batch, memory: Tensor, source: _Layout, padding: Tensor) -> Tensor:
        decoder = self.model.decoder
        layout = _Layout(batch.lengths, self.device)
        depths, ends = (self.tensor(layout.widened(own)) for own in (batch.depths(), batch.ends()))
        by_depth = _position_bias(decoder, layout.width)
        bias = by_depth[:, depths[:, :, None], depths[:, None, :]].transpose(0, 1)
        slots = torch.arange(layout.width, device=self.device)
        # Padding sees itself, which keeps its softmax finite.
        visible = sees(slots[:, None], slots, ends.maximum(slots + 1)[:, None, None])
        bias = (bias + additive(visible, bias.dtype)).contiguous()
        cross = partial(_attend, layout=layout, memory=memory, seen=source, bias=padding)
        return _through_blocks(decoder, batch.tokens, layout, bias, cross)
