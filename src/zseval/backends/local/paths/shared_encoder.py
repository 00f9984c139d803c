"""The tuned path for T5: one encoder pass per context, and its options as a decoder tree.

T5's own forward pass cannot take tree positions, so this one calls its layers directly. Tokens stay
in one flat list; only attention sees them padded, so no matrix product is spent on padding.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from zseval.backends.local.attention import additive, sees
from zseval.backends.local.packing import (
    Batch,
    Integers,
    longest_first,
    pack_batches,
    separate_rows,
)
from zseval.backends.local.paths.path import Computed, ScoringPath
from zseval.scoring.sharing import Reading

DECODER_ROW_SLOTS = 192


class _Layout:
    """Moves between a padded grid of rows and the flat list of its real tokens."""

    def __init__(self, lengths: Integers, device: torch.device) -> None:
        real = np.arange(lengths.max()) < lengths[:, None]
        self.real = torch.as_tensor(real, device=device)
        self.slots = torch.as_tensor(np.flatnonzero(real), device=device)
        # Padding repeats the token before it, and the masks hide it.
        self.token_at = torch.as_tensor(real.cumsum() - 1, device=device)
        self.has_padding = not real.all()

    def to_heads(self, flat: Tensor, heads: int) -> Tensor:
        grid = flat.index_select(0, self.token_at) if self.has_padding else flat
        return grid.view(*self.real.shape, heads, -1).transpose(1, 2)

    def to_flat(self, grid: Tensor) -> Tensor:
        flat = grid.flatten(0, 1)
        return flat.index_select(0, self.slots) if self.has_padding else flat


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


def _self_attend(layer: Any, hidden: Tensor, layout: _Layout, bias: Tensor) -> Tensor:
    normed = layer.layer_norm(hidden)
    return hidden + _attend(layer.SelfAttention, normed, layout, normed, layout, bias)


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
        memory = self._encode(self.tensor(sources), source, padding)
        hidden = self._decode(batch, memory, source, padding)
        if self.model.config.scale_decoder_outputs:
            hidden = hidden * self.model.config.d_model**-0.5
        # Every decoder slot predicts a target, so the flat list is just the needed positions.
        return Computed(
            self.head.score([batch], [hidden]), int(lengths.sum() + batch.lengths.sum())
        )

    def _encode(self, tokens: Tensor, layout: _Layout, padding: Tensor) -> Tensor:
        encoder = self.model.encoder
        bias = _position_bias(encoder, tokens.shape[1]) + padding
        hidden = encoder.embed_tokens(layout.to_flat(tokens))
        for block in encoder.block:
            attention, feed_forward = block.layer
            hidden = feed_forward(_self_attend(attention, hidden, layout, bias))
        memory: Tensor = encoder.final_layer_norm(hidden)
        return memory

    def _decode(self, batch: Batch, memory: Tensor, source: _Layout, padding: Tensor) -> Tensor:
        decoder = self.model.decoder
        layout = _Layout(batch.lengths, self.device)
        depths = self.tensor(batch.depths())
        by_depth = _position_bias(decoder, depths.shape[1])
        bias = by_depth[:, depths[:, :, None], depths[:, None, :]].transpose(0, 1)
        slots = torch.arange(depths.shape[1], device=self.device)
        visible = sees(slots[:, None], slots, self.tensor(batch.ends())[:, None, None])
        bias = (bias + additive(visible, bias.dtype)).contiguous()
        hidden = decoder.embed_tokens(layout.to_flat(self.tensor(batch.tokens)))
        for block in decoder.block:
            attention, cross, feed_forward = block.layer
            hidden = _self_attend(attention, hidden, layout, bias)
            normed = cross.layer_norm(hidden)
            hidden = hidden + _attend(
                cross.EncDecAttention, normed, layout, memory, source, padding
            )
            hidden = feed_forward(hidden)
        final: Tensor = decoder.final_layer_norm(hidden)
        return final
