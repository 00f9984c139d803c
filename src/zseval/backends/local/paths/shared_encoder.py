"""The tuned path for T5: one encoder pass per context, and its options as a decoder tree.

T5's own forward pass cannot take tree positions, so this one calls its layers directly. Tokens stay
in one flat list; only attention sees them padded, so no matrix product is spent on padding.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from zseval.backends.local.attention import additive, tree_mask
from zseval.backends.local.head import score_hidden
from zseval.backends.local.packing import Batch, Integers, longest_first, pack_batches, pack_rows
from zseval.models.architectures import decoder_start, device_of
from zseval.scoring.sharing import sorted_entries
from zseval.types import Score, TokenRequest

DECODER_ROW_SLOTS = 192


class _Layout:
    """Moves between a padded grid of rows and the flat list of its real tokens."""

    def __init__(self, lengths: Integers, device: torch.device) -> None:
        self.real = (torch.arange(lengths.max()) < torch.as_tensor(lengths)[:, None]).to(device)
        self.slots = self.real.flatten().nonzero()[:, 0]
        # Padding repeats the token before it, and the masks hide it.
        self.token_at = self.real.flatten().cumsum(0) - 1
        self.has_padding = len(self.slots) < self.real.numel()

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


class SharedEncoderPath:
    name = "shared-encoder"

    def __init__(self, model: Any) -> None:
        self.model = model
        self.device = device_of(model)

    def accepts(self, request: TokenRequest) -> bool:
        return True

    def score(
        self, requests: Sequence[TokenRequest], indices: list[int], budget: int
    ) -> Iterator[list[Score]]:
        entries = sorted_entries(requests, indices, decoder_start(self.model))
        rows = longest_first(pack_rows(entries, min(budget, DECODER_ROW_SLOTS)))
        return map(self._score_batch, pack_batches(rows, budget))

    def _tensor(self, array: Integers) -> Tensor:
        return torch.as_tensor(array, device=self.device)

    def _score_batch(self, batch: Batch) -> list[Score]:
        sources, lengths = batch.sources()
        source = _Layout(lengths, self.device)
        padding = additive(source.real[:, None, None, :], self.model.dtype)
        memory = self._encode(self._tensor(sources), source, padding)
        hidden = self._decode(batch, memory, source, padding)
        if self.model.config.scale_decoder_outputs:
            hidden = hidden * self.model.config.d_model**-0.5
        # Every decoder slot predicts a target, so the flat list is just the needed positions.
        return score_hidden(self.model, hidden, batch)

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
        depths = self._tensor(batch.depths())
        by_depth = _position_bias(decoder, depths.shape[1])
        bias = by_depth[:, depths[:, :, None], depths[:, None, :]].transpose(0, 1)
        bias = (bias + tree_mask(self._tensor(batch.ends()), bias.dtype)).contiguous()
        hidden = decoder.embed_tokens(layout.to_flat(self._tensor(batch.tokens)))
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
