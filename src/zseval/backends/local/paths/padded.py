"""The general path: ordinary batches, padded on the right, through the model's own forward pass."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor

from zseval.backends.local.head import output_head, score_logits
from zseval.backends.local.packing import Batch, longest_first, pack_batches, pack_rows
from zseval.backends.local.paths.plain import call_for_logits
from zseval.models.architectures import decoder_start, device_of
from zseval.scoring.sharing import sorted_entries
from zseval.types import Score, TokenRequest

MAX_LOGITS = 1 << 26  # per batch: 256 MB in float32


class PaddedPath:
    name = "padded"

    def __init__(self, model: Any, vocabulary: int) -> None:
        self.model = model
        self.device = device_of(model)
        self.head = output_head(model)
        self.start = decoder_start(model)
        self.max_positions = max(1, MAX_LOGITS // vocabulary)

    def accepts(self, request: TokenRequest) -> bool:
        return True

    def score(
        self, requests: Sequence[TokenRequest], indices: list[int], budget: int
    ) -> Iterator[list[Score]]:
        if self.head is None:  # a bare module computes logits for every slot
            budget = min(budget, self.max_positions)
        rows = longest_first(pack_rows(sorted_entries(requests, indices, self.start), None))
        return map(self._score_batch, pack_batches(rows, budget, self.max_positions))

    def _score_batch(self, batch: Batch) -> list[Score]:
        tokens = torch.as_tensor(batch.tokens, device=self.device)
        inputs, lengths = (batch.tokens, batch.lengths) if self.start is None else batch.sources()
        real = torch.arange(inputs.shape[1]) < torch.as_tensor(lengths)[:, None]
        extras = {"attention_mask": real.to(self.device, torch.long)}
        if self.start is not None:
            extras["decoder_input_ids"] = tokens
        selected = False

        def select(states: Tensor) -> Tensor:
            nonlocal selected
            selected = True
            # Counted from the right, since prompt tuning puts virtual tokens on the left.
            return states[:, -tokens.shape[1] :].flatten(0, 1)[batch.needed][None]

        with ExitStack() as stack:
            if self.head is not None:
                # Selecting at the head's input keeps the model's own caps, scales and biases.
                hook = self.head.register_forward_pre_hook(lambda _, args: select(args[0]))
                stack.callback(hook.remove)
            logits = call_for_logits(
                self.model, torch.as_tensor(inputs, device=self.device), extras
            )
        return score_logits((logits if selected else select(logits))[0], batch)
