"""The oracle: one unpadded forward pass per request."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from zseval.backends.local.forward import call_for_logits
from zseval.backends.local.paths.path import Computed, ScoringPath
from zseval.models.architectures import decoder_start, device_of
from zseval.scoring.sharing import Reading
from zseval.types import Score, TokenRequest


def plain_score(model: Any, request: TokenRequest, index: int = 0) -> Score:
    def ids(tokens: Sequence[int]) -> Tensor:
        return torch.tensor([tokens], device=device_of(model))

    context, continuation = request
    start = decoder_start(model)
    if start is None:
        logits = call_for_logits(model, ids(request.causal_input), {})
    else:
        decoder_input = ids((start, *continuation[:-1]))
        logits = call_for_logits(model, ids(context), {"decoder_input_ids": decoder_input})
    logprobs = logits[0, -len(continuation) :].float().log_softmax(-1)
    targets = torch.tensor(continuation, device=logprobs.device)
    chosen = logprobs.gather(1, targets[:, None])[:, 0]
    greedy = bool((chosen == logprobs.amax(-1)).all())
    return Score(index, chosen.sum().item(), len(continuation), greedy)


class PlainPath(ScoringPath):
    """The last resort, for a model on which every faster path fails the probe."""

    name = "plain"

    def score(self, entries: Sequence[Reading], budget: int) -> Iterator[Computed]:
        for entry in entries:
            context = entry.source or entry.inputs[: entry.first_predictor + 1]
            score = plain_score(self.model, TokenRequest(context, entry.targets), entry.request)
            yield Computed([score], len(entry.source) + len(entry.inputs))
