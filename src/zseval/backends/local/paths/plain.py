"""The oracle: one unpadded forward pass per request."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from zseval.backends.local.caller import Caller
from zseval.backends.local.paths.path import Computed, ScoringPath
from zseval.models.architectures import decoder_start, device_of
from zseval.scoring.prefixes import Reading
from zseval.types import Score, TokenRequest


def plain_score(model: Any, request: TokenRequest, index: int = 0) -> Score:
    """Give the score that every path must give."""
    return _score_alone(Caller(model), request, index)


def _score_alone(caller: Caller, request: TokenRequest, index: int) -> Score:
    context, continuation = request
    device = device_of(caller.model)
    start_token = decoder_start(caller.model)
    if start_token is None:
        logits = caller.logits(torch.tensor([request.causal_input], device=device))
    else:
        decoder_input = torch.tensor([(start_token, *continuation[:-1])], device=device)
        encoder_input = torch.tensor([context], device=device)
        logits = caller.logits(encoder_input, {"decoder_input_ids": decoder_input})
    logprobs = logits[0, -len(continuation) :].float().log_softmax(-1)
    targets = torch.tensor(continuation, device=logprobs.device)
    target_logprobs = logprobs.gather(1, targets[:, None])[:, 0]
    is_greedy = bool((target_logprobs == logprobs.amax(-1)).all())
    return Score(index, target_logprobs.sum().item(), len(continuation), is_greedy)


class PlainPath(ScoringPath):
    """The last resort, for a model that can take no faster path."""

    name = "plain"
    uses_kernels = False
    slow_notice = "Scoring one request at a time, which is much slower"

    def score(self, readings: Sequence[Reading], budget: int) -> Iterator[Computed]:
        for reading in readings:
            context = reading.source or reading.inputs[: reading.first_predictor + 1]
            request = TokenRequest(context, reading.targets)
            score = _score_alone(self.caller, request, reading.request_index)
            yield Computed([score], len(reading.source) + len(reading.inputs))
