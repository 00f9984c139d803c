"""The oracle: one unpadded forward pass per request."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from zseval.errors import InputError
from zseval.models.architectures import decoder_start, device_of, is_transformers_model
from zseval.types import Score, TokenRequest


def call_for_logits(model: Any, input_ids: Tensor, extras: dict[str, Tensor]) -> Tensor:
    """Run a transformers model with its extra inputs, or a bare module on the ids alone."""
    if is_transformers_model(model):
        logits: Tensor = model(
            input_ids=input_ids, use_cache=False, return_dict=True, **extras
        ).logits
        return logits
    output = model(input_ids)
    if isinstance(output, dict):
        output = output.get("logits")
    logits = output[0] if isinstance(output, tuple | list) else getattr(output, "logits", output)
    if not isinstance(logits, Tensor) or logits.ndim != 3 or logits.shape[:2] != input_ids.shape:
        got = f"shape {tuple(logits.shape)}" if isinstance(logits, Tensor) else repr(type(logits))
        raise InputError(
            f"For token ids of shape {tuple(input_ids.shape)} the module returned {got}. Scoring "
            "needs the logits of every position, not only the last position's: wrap the module "
            "so that it returns (batch, length, vocabulary)."
        )
    return logits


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


class PlainPath:
    """The last resort, for a model on which every faster path fails the probe."""

    name = "plain"

    def __init__(self, model: Any) -> None:
        self.model = model

    def accepts(self, request: TokenRequest) -> bool:
        return True

    def score(
        self, requests: Sequence[TokenRequest], indices: list[int], budget: int
    ) -> Iterator[list[Score]]:
        for index in indices:
            yield [plain_score(self.model, requests[index], index)]
