"""The oracle: one unpadded forward pass per request."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import torch

from zseval.backends.local.batches import Batch
from zseval.backends.local.caller import Caller
from zseval.backends.local.head import max_logit_rows
from zseval.backends.local.log_softmax import already_computed
from zseval.backends.local.paths.path import Computed, ScoringPath
from zseval.backends.local.rows import Row
from zseval.models.architectures import decoder_start, device_of
from zseval.scoring.prefixes import TokenSequence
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
    return Score(index, target_logprobs.cpu().double().sum().item(), len(continuation), is_greedy)


class PlainPath(ScoringPath):
    """The last resort, for a model that can take no faster path."""

    name = "plain"
    uses_kernels = False
    slow_notice = "Scoring one request at a time, which is much slower"

    def score(self, sequences: Sequence[TokenSequence], budget: int) -> Iterator[Computed]:
        for sequence in sequences:
            has_many_logits = len(sequence.inputs) > max_logit_rows(self.caller.vocabulary)
            if has_many_logits and not sequence.source and self._can_slice_head:
                score = self._score_with_sliced_head(sequence)
            else:
                score = self._score_plainly(sequence)
            tokens = len(sequence.source) + len(sequence.inputs)
            yield Computed(already_computed([score]), tokens)

    def _score_plainly(self, sequence: TokenSequence) -> Score:
        context = sequence.source or sequence.inputs[: sequence.first_predictor + 1]
        request = TokenRequest(context, sequence.targets)
        return _score_alone(self.caller, request, sequence.request_index)

    def _score_with_sliced_head(self, sequence: TokenSequence) -> Score:
        """Make the same pass, but for the head, whose logits might not fit in memory."""
        batch = Batch([Row(sequence)])
        forward = partial(self.caller.logits, self.tensor(batch.tokens))
        wait_for_scores = self.head.score_pass(forward, batch)
        (score,) = wait_for_scores()
        return score

    @cached_property
    def _can_slice_head(self) -> bool:
        """Whether a sliced head gives the plain score. It may be why the other paths failed."""
        trial = TokenSequence(source=(), inputs=(1, 2, 3, 4), targets=(3, 4, 5), request_index=0)
        expected = self._score_plainly(trial).logprob
        try:
            if not self.head.is_sliced:
                return False
            sliced = self._score_with_sliced_head(trial).logprob
        except Exception:  # whatever the model raises, it needs its head's real output
            return False
        return math.isclose(sliced, expected, rel_tol=1e-4, abs_tol=1e-3)
