"""The tuned path for causal models: every shared prefix is computed once."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor

from zseval.backends.local.attention import TiledAttention, tree_mask
from zseval.backends.local.head import score_hidden
from zseval.backends.local.packing import Batch, pack_batches, pack_rows
from zseval.models.architectures import device_of, sliding_window
from zseval.patching import replaced
from zseval.scoring.sharing import sorted_entries
from zseval.types import Score, TokenRequest

# Dense attention grows with the square of a row's width; with tiles, only the mask does.
DENSE_ROW_SLOTS = 384
TILED_ROW_SLOTS = 2048


@contextmanager
def _only_where_needed(mlp: Any, needed: Tensor) -> Iterator[None]:
    """The last block's MLP feeds nothing but the head, so it skips slots that predict nothing."""
    whole = mlp.forward

    def forward(hidden: Tensor) -> Tensor:
        flat, slots = hidden.flatten(0, -2), needed.to(hidden.device)
        computed: Tensor = whole(flat[slots])
        return (
            computed.new_zeros(flat.shape)
            .index_copy_(0, slots.to(computed.device), computed)
            .view_as(hidden)
        )

    with replaced(mlp, "forward", forward):
        yield


class TreePath:
    name = "tree"

    def __init__(self, model: Any) -> None:
        self.model = model
        self.device = device_of(model)
        self.mlps = [module for name, module in model.named_modules() if name.endswith(".mlp")]
        self.window = sliding_window(model.config)
        self.tiled = self.device.type == "cpu" and model.config._attn_implementation == "sdpa"

    def accepts(self, request: TokenRequest) -> bool:
        return self.window is None or request.input_length <= self.window

    def score(
        self, requests: Sequence[TokenRequest], indices: list[int], budget: int
    ) -> Iterator[list[Score]]:
        slots = min(budget, TILED_ROW_SLOTS if self.tiled else DENSE_ROW_SLOTS)
        rows = pack_rows(sorted_entries(requests, indices, None), slots)
        return map(self._score_batch, pack_batches(rows, budget))

    def _score_batch(self, batch: Batch) -> list[Score]:
        mask = tree_mask(torch.as_tensor(batch.ends(), device=self.device), self.model.dtype)
        with ExitStack() as tricks:
            if self.tiled:
                tricks.enter_context(TiledAttention(mask))
            if self.mlps:
                tricks.enter_context(
                    _only_where_needed(self.mlps[-1], torch.as_tensor(batch.needed))
                )
            hidden = self.model.base_model(
                input_ids=torch.as_tensor(batch.tokens, device=self.device),
                position_ids=torch.as_tensor(batch.depths(), device=self.device),
                attention_mask=mask,
                use_cache=False,
            )[0]
        return score_hidden(self.model, hidden.flatten(0, 1)[batch.needed], batch)
