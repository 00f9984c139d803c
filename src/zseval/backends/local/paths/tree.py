"""The path for attention and short convolutions: every shared prefix is computed once."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn

from zseval.backends.local.batches import Batch
from zseval.backends.local.layers.attention import RunningRow, tree_attention
from zseval.backends.local.layers.convolutions import tree_convolutions
from zseval.backends.local.layers.pieces import in_pieces
from zseval.backends.local.layers.tile_sizes import tiling_on
from zseval.backends.local.paths.path import Computed, ScoringPath
from zseval.backends.local.rows import tree_rows
from zseval.models.architectures import setting
from zseval.names import in_words
from zseval.patches import replaced
from zseval.scoring.prefixes import TokenSequence

_KNOWN_LAYER_TYPES = {"full_attention", "sliding_attention", "chunked_attention", "conv"}
# How the names of a block's queries, attention output and MLP end. Within the block, what these
# layers give for one slot is read by no other slot.
_MLP_ENDINGS = (".mlp", ".feed_forward")
_SLOTWISE_LAYERS = ((".q_proj",), (".o_proj", ".attn.c_proj"), _MLP_ENDINGS)


def _decoder_of(model: Any) -> Any:
    """Give the part that reads text. Some versions of transformers name it for few models."""
    return model.get_decoder() or model.base_model


def last_layers(model: Any) -> list[nn.Module]:
    """Find the layers that feed only the head, and so may skip the slots that predict nothing."""
    # A convolution reads other slots, so the layers before the last one must compute them all.
    after_last_convolution: list[tuple[str, nn.Module]] = []
    for name, module in _decoder_of(model).named_modules():
        if isinstance(module, nn.Conv1d):
            after_last_convolution.clear()
        else:
            after_last_convolution.append((name, module))
    layers = []
    for endings in _SLOTWISE_LAYERS:
        matches = [module for name, module in after_last_convolution if name.endswith(endings)]
        # A mixture of experts may return more than its output.
        if matches and not hasattr(matches[-1], "experts"):
            layers.append(matches[-1])
    return layers


def _dense_mlps(model: Any) -> list[nn.Module]:
    modules = _decoder_of(model).named_modules()
    mlps = [module for name, module in modules if name.endswith(_MLP_ENDINGS)]
    return [mlp for mlp in mlps if not hasattr(mlp, "experts")]


@contextmanager
def _only_where_needed(layer: Any, needed: Tensor) -> Iterator[None]:
    """Make a layer compute the needed slots, and give zeros for the others."""
    full_forward = layer.forward

    def forward(hidden: Tensor) -> Tensor:
        slots = needed.to(hidden.device)
        computed: Tensor = full_forward(hidden.index_select(-2, slots))
        outputs = computed.new_zeros((*hidden.shape[:-1], computed.shape[-1]))
        return outputs.index_copy_(-2, slots.to(computed.device), computed)

    with replaced(layer, "forward", forward):
        yield


class TreePath(ScoringPath):
    name = "tree"
    needs_stock_model = True
    may_take_two_lanes = True

    @cached_property
    def _layer_types(self) -> list[str]:
        return list(setting(self.model.config, "layer_types") or ())

    @cached_property
    def _max_slots(self) -> float:
        """The widest row. Past it, Llama 4 scales a query by its index and not by its position."""
        if setting(self.model.config, "attn_temperature_tuning"):
            return int(setting(self.model.config, "floor_scale")) - 1
        return math.inf

    @cached_property
    def _last_layers(self) -> list[nn.Module]:
        return last_layers(self.model)

    def objection(self) -> str | None:
        if unknown_types := set(self._layer_types) - _KNOWN_LAYER_TYPES:
            return f"it has {in_words(sorted(unknown_types))} layers"
        modules = _decoder_of(self.model).modules()
        convolutions = [module for module in modules if isinstance(module, nn.Conv1d)]
        if len(convolutions) != self._layer_types.count("conv"):
            return "it has convolutions within other layers"
        # Such a model works out masks or biases, such as ALiBi, from a slot's index.
        if not self.model.is_backend_compatible():
            return "its attention does not go through transformers' interface"
        return None

    def accepts(self, input_length: int, rope_regime: int) -> bool:
        return input_length <= self._max_slots

    def score(self, sequences: Sequence[TokenSequence], budget: int) -> Iterator[Computed]:
        max_slots = int(min(budget, self._max_slots))
        past_states: list[Tensor] = []
        for row in tree_rows(sequences, max_slots, self.head.max_targets):
            batch = Batch([row])
            running = RunningRow(row, self.device, past_states)
            scores = self.head.score_pass(partial(self._forward, batch, running), batch)
            past_states = running.carried_states
            yield Computed(scores, len(row))

    def _forward(self, batch: Batch, running: RunningRow) -> Tensor:
        tokens = self.tensor(batch.tokens)
        needed = self.tensor(batch.needed)
        # Without a mask, transformers would take each fall in depth for the start of a new text.
        extras = {
            "position_ids": self.tensor(batch.depths()),
            "attention_mask": torch.ones_like(tokens),
        }
        with ExitStack() as stack:
            stack.enter_context(tree_attention(self.model, running))
            if convolution_count := self._layer_types.count("conv"):
                stack.enter_context(tree_convolutions(running, convolution_count))
            if batch.width > tiling_on(self.device).piece_size:
                for mlp in _dense_mlps(self.model):
                    stack.enter_context(replaced(mlp, "forward", partial(in_pieces, mlp.forward)))
            for layer in self._last_layers:
                stack.enter_context(_only_where_needed(layer, needed))
            return self.caller.logits(tokens, extras)
