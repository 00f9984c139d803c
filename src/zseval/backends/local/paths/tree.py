"""The path for attention and short convolutions: every shared prefix is computed once."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor, nn

from zseval.backends.local.attention import Tiles, tree_attention
from zseval.backends.local.convolutions import tree_convolutions
from zseval.backends.local.forward import call_for_logits
from zseval.backends.local.packing import Batch, tree_rows
from zseval.backends.local.paths.path import Computed, ScoringPath
from zseval.models.architectures import setting
from zseval.names import in_words
from zseval.patching import replaced
from zseval.scoring.sharing import Reading
from zseval.types import TokenRequest

_LAYER_TYPES = {"full_attention", "sliding_attention", "chunked_attention", "conv"}
# A block's queries, attention output and MLP. Within the block, no other slot reads them.
_SLOTWISE_LAYERS = ((".q_proj",), (".o_proj", ".attn.c_proj"), (".mlp", ".feed_forward"))


def last_layers(model: Any) -> list[nn.Module]:
    """Those that feed only the head. A mixture of experts may return more than its output."""
    # A convolution reads other slots, so the layers before the last one must compute them all.
    backwards = reversed(list(model.get_decoder().named_modules()))
    modules = list(takewhile(lambda pair: not isinstance(pair[1], nn.Conv1d), backwards))
    kinds = ([m for name, m in modules if name.endswith(ends)] for ends in _SLOTWISE_LAYERS)
    return [own[0] for own in kinds if own and not hasattr(own[0], "experts")]


@contextmanager
def _only_where_needed(layer: Any, needed: Tensor) -> Iterator[None]:
    """Skips the slots that predict nothing, and gives zeros there."""
    whole = layer.forward

    def forward(hidden: Tensor) -> Tensor:
        slots = needed.to(hidden.device)
        computed: Tensor = whole(hidden.index_select(-2, slots))
        outputs = computed.new_zeros((*hidden.shape[:-1], computed.shape[-1]))
        return outputs.index_copy_(-2, slots.to(computed.device), computed)

    with replaced(layer, "forward", forward):
        yield


class TreePath(ScoringPath):
    name = "tree"

    @cached_property
    def _layer_types(self) -> list[str]:
        return list(setting(self.model.config, "layer_types") or ())

    def objection(self) -> str | None:
        if others := set(self._layer_types) - _LAYER_TYPES:
            return f"it has {in_words(sorted(others))} layers"
        modules = self.model.get_decoder().modules()
        if sum(isinstance(m, nn.Conv1d) for m in modules) != self._layer_types.count("conv"):
            return "it has convolutions within other layers"
        # The others work out masks or biases, such as ALiBi, from a slot's index.
        if not self.model.is_backend_compatible():
            return "its attention does not go through transformers' interface"
        return None

    @cached_property
    def _most_slots(self) -> float:
        """From this index on, Llama 4 scales a query by its index and not by its position."""
        config = self.model.config
        return (
            setting(config, "floor_scale") - 1
            if setting(config, "attn_temperature_tuning")
            else math.inf
        )

    @cached_property
    def _last_layers(self) -> list[nn.Module]:
        return last_layers(self.model)

    def accepts(self, request: TokenRequest, rope_regime: int) -> bool:
        return request.input_length <= self._most_slots

    def score(self, entries: Sequence[Reading], budget: int) -> Iterator[Computed]:
        carried: list[Tensor] = []
        for row in tree_rows(entries, int(min(budget, self._most_slots)), self.head.max_targets):
            tiles = Tiles(row, self.device)
            tiles.past, carried = iter(carried), tiles.carried
            yield self._score_batch(Batch([row]), tiles)

    def _score_batch(self, batch: Batch, tiles: Tiles) -> Computed:
        tokens = self.tensor(batch.tokens)
        # Without a mask, transformers would take each fall in depth for the start of a new text.
        extras = {
            "position_ids": self.tensor(batch.depths()),
            "attention_mask": torch.ones_like(tokens),
        }
        with ExitStack() as stack:
            stack.enter_context(tree_attention(self.model, tiles))
            if convolutions := self._layer_types.count("conv"):
                stack.enter_context(tree_convolutions(tiles, convolutions))
            needed = self.tensor(batch.needed)
            for layer in self._last_layers:
                stack.enter_context(_only_where_needed(layer, needed))
            states = self.head.read(partial(call_for_logits, self.model, tokens, extras), batch)
        return Computed(self.head.score([batch], [states]), tokens.numel())
