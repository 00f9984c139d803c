"""The tuned path for T5: one encoder pass per context, and its options as a decoder tree.

T5's own forward pass cannot take tree positions, so this one calls its layers directly. Tokens stay
in one flat list; only attention sees them padded, so no matrix product is spent on padding.
"""

import copy
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from typing_extensions import Self

from zseval.backends.local.batches import Batch, pack_batches, rounded_up
from zseval.backends.local.layers.tile_sizes import CPU_VECTOR
from zseval.backends.local.layers.tiles import additive, sees
from zseval.backends.local.paths.path import Computed, ScoringPath
from zseval.backends.local.rows import Integers, longest_first, separate_rows
from zseval.backends.local.transfers import upload
from zseval.scoring.prefixes import TokenSequence

DECODER_ROW_SLOTS = 192


class _Layout:
    """Moves between a grid of rows, padded to whole vectors, and a flat list of its real tokens."""

    def __init__(self, lengths: Integers, device: torch.device) -> None:
        self.device = device
        self.width = rounded_up(int(lengths.max()), CPU_VECTOR)
        self.is_real = np.arange(self.width) < lengths[:, None]
        self._real_slots = upload(np.flatnonzero(self.is_real), device)
        # Each slot's place in the flat list. Padding repeats the token before it, and is masked.
        self._flat_index = upload(self.is_real.cumsum() - 1, device)

    def widened(self, grid: Integers) -> Integers:
        """Pad a grid on the right to this layout's width."""
        return np.pad(grid, ((0, 0), (0, self.width - grid.shape[1])))

    def distinct_tokens(self, grid: Integers) -> tuple[Tensor, Tensor]:
        """Give the grid's distinct tokens, and each real token's place among them."""
        real_tokens = self.widened(grid)[self.is_real]
        distinct, places = np.unique(real_tokens, return_inverse=True)
        return (
            upload(distinct, self.device),
            upload(places, self.device),
        )

    def reading_from(self, places: Tensor) -> Self:
        """Make a layout that fills its grid from a list in which the tokens have these places."""
        layout = copy.copy(self)
        layout._flat_index = places[self._flat_index]
        return layout

    def to_heads(self, flat: Tensor, heads: int) -> Tensor:
        """Spread a flat list out as (rows, heads, slots, size)."""
        grid = flat.index_select(0, self._flat_index)
        return grid.view(*self.is_real.shape, heads, -1).transpose(1, 2)

    def to_flat(self, grid: Tensor) -> Tensor:
        return grid.flatten(0, 1).index_select(0, self._real_slots)


class _Memory(NamedTuple):
    """What an attention layer attends to."""

    states: Tensor
    layout: _Layout
    bias: Tensor  # to add to the scores


def _attend(attention: Any, hidden: Tensor, layout: _Layout, memory: _Memory) -> Tensor:
    mixed = functional.scaled_dot_product_attention(
        layout.to_heads(attention.q(hidden), attention.n_heads),
        memory.layout.to_heads(attention.k(memory.states), attention.n_heads),
        memory.layout.to_heads(attention.v(memory.states), attention.n_heads),
        attn_mask=memory.bias,
        scale=1.0,
    )
    flat = layout.to_flat(mixed.transpose(1, 2))
    output: Tensor = attention.o(flat.flatten(1))
    return output


def _self_attention(layer: Any, hidden: Tensor, layout: _Layout, bias: Tensor) -> Tensor:
    normed = layer.layer_norm(hidden)
    return _attend(layer.SelfAttention, normed, layout, _Memory(normed, layout, bias))


def _cross_attention(layer: Any, hidden: Tensor, layout: _Layout, encoded: _Memory) -> Tensor:
    return _attend(layer.EncDecAttention, layer.layer_norm(hidden), layout, encoded)


def _run_stack(
    stack: Any, tokens: Integers, layout: _Layout, bias: Tensor, encoded: _Memory | None = None
) -> Tensor:
    """Run the encoder, or, given the encoder's output, the decoder."""
    distinct, places = layout.distinct_tokens(tokens)
    embeddings = stack.embed_tokens(distinct)
    hidden = embeddings[places]
    for index, block in enumerate(stack.block):
        if index == 0:
            # Positions enter only by the bias, so the first block projects each token id once.
            first_layout = layout.reading_from(places)
            hidden = hidden + _self_attention(block.layer[0], embeddings, first_layout, bias)
        else:
            hidden = hidden + _self_attention(block.layer[0], hidden, layout, bias)
        if encoded is not None:
            hidden = hidden + _cross_attention(block.layer[1], hidden, layout, encoded)
        feed_forward = block.layer[-1]
        hidden = feed_forward(hidden)
    output: Tensor = stack.final_layer_norm(hidden)
    return output


def _position_bias(stack: Any, length: int) -> Tensor:
    """Give the bias as (heads, query position, key position). The first block holds it for all."""
    bias: Tensor = stack.block[0].layer[0].SelfAttention.compute_bias(length, length)[0]
    return bias.contiguous()


class SharedEncoderPath(ScoringPath):
    name = "shared-encoder"
    needs_stock_model = True
    may_take_two_lanes = True

    def objection(self) -> str | None:
        if self.model.config.model_type != "t5":
            return "it is an encoder-decoder model other than T5"
        if len({weight.device for weight in self.model.parameters()}) > 1:
            return "it is spread over several devices"
        if not self.head.is_sliced:
            return "its head is not a plain matrix"
        return None

    def score(self, sequences: Sequence[TokenSequence], budget: int) -> Iterator[Computed]:
        rows = separate_rows(sequences, max_slots=min(budget, DECODER_ROW_SLOTS))
        for batch in pack_batches(longest_first(rows), budget):
            yield self._score_batch(batch)

    def _score_batch(self, batch: Batch) -> Computed:
        encoded = self._encode(batch)
        hidden = self._decode(batch, encoded)
        config = self.model.config
        if getattr(config, "scale_decoder_outputs", config.tie_word_embeddings):
            hidden = hidden * config.d_model**-0.5
        # Every decoder slot predicts a target, so the flat list is just the needed slots.
        scores = self.head.score_inputs([batch], [hidden])
        return Computed(scores, len(encoded.states) + len(hidden))

    def _encode(self, batch: Batch) -> _Memory:
        encoder = self.model.encoder
        sources, lengths = batch.sources()
        layout = _Layout(lengths, self.device)
        is_real = self.tensor(layout.is_real)
        padding_bias = additive(is_real[:, None, None, :], self.model.dtype)
        bias = _position_bias(encoder, layout.width) + padding_bias
        return _Memory(_run_stack(encoder, sources, layout, bias), layout, padding_bias)

    def _decode(self, batch: Batch, encoded: _Memory) -> Tensor:
        decoder = self.model.decoder
        layout = _Layout(batch.lengths, self.device)

        # A slot's position is its depth in the tree.
        depths = self.tensor(layout.widened(batch.depths()))
        bias_by_depth = _position_bias(decoder, layout.width)
        position_bias = bias_by_depth[:, depths[:, :, None], depths[:, None, :]].transpose(0, 1)

        # Padding is made to see itself, which keeps its softmax finite.
        slots = torch.arange(layout.width, device=self.device)
        ends = self.tensor(layout.widened(batch.ends())).maximum(slots + 1)
        visible = sees(slots[:, None], slots, ends[:, None, None])

        bias = position_bias + additive(visible, position_bias.dtype)
        return _run_stack(decoder, batch.tokens, layout, bias.contiguous(), encoded)
