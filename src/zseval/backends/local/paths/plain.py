"""The oracle: one unpadded forward pass per request."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from zseval.backends.local.batches import Batch
from zseval.backends.local.caller import Caller
from zseval.backends.local.logits.head import max_logit_rows
from zseval.backends.local.logits.log_softmax import already_computed
from zseval.backends.local.logits.sketching import Sketcher
from zseval.backends.local.paths.path import Computed, ScoringPath
from zseval.backends.local.rows import Row
from zseval.models.architectures import (
    attention_window,
    decoder_start,
    device_of,
    holds_attention_scores,
    setting,
)
from zseval.scoring.prefixes import TokenSequence, sorted_sequences
from zseval.types import Score, TokenRequest

_ROOM_FOR_A_PASS = 4 << 30  # bytes
_BYTES_PER_NUMBER = 12  # about three float32 copies of a large tensor are alive at once


def plain_score(model: Any, request: TokenRequest, index: int = 0) -> Score:
    """Give the score that every path must give."""
    return _score_alone(Caller(model), request, index)


def _score_alone(caller: Caller, request: TokenRequest, index: int) -> Score:
    context, continuation, _ = request
    device = device_of(caller.model)
    start_token = decoder_start(caller.model)
    if start_token is None:
        logits = caller.logits(torch.tensor([request.causal_input], device=device))
    else:
        decoder_input = torch.tensor([(start_token, *continuation[:-1])], device=device)
        encoder_input = torch.tensor([context], device=device)
        logits = caller.logits(encoder_input, {"decoder_input_ids": decoder_input})
    logits = logits[0, -len(continuation) :].float()
    targets = torch.tensor(continuation, device=logits.device)
    target_logprobs = logits.log_softmax(-1).gather(1, targets[:, None])[:, 0]
    is_greedy = bool((logits.argmax(-1) == targets).all())
    logprob = target_logprobs.cpu().double().sum().item()
    sketcher = Sketcher(sorted_sequences([request], [0], start_token), np.arange(len(logits)))
    sketcher.read(logits, first_row=0)
    return Score(index, logprob, len(continuation), is_greedy, sketcher.by_token(0))


class PlainPath(ScoringPath):
    """The last resort, for a model that can take no faster path."""

    name = "plain"
    uses_kernels = False
    slow_notice = "Scoring one request at a time, which is much slower"

    def score(self, sequences: Sequence[TokenSequence], budget: int) -> Iterator[Computed]:
        for sequence in sequences:
            if self._needs_slices(sequence):
                score = self._score_with_sliced_head(sequence)
            else:
                score = self._score_plainly(sequence)
            yield Computed(already_computed([score]), sequence.length)

    def fits_in_memory(self, sequence: TokenSequence) -> bool:
        """Guess whether a pass has room, since a CPU that runs out may end the whole process."""
        config = getattr(self.model, "config", None)
        length = sequence.length
        # Some models have a width for each layer.
        numbers_per_token = int(np.max(setting(config, "intermediate_size") or 0))
        if not self._needs_slices(sequence):
            numbers_per_token += self.caller.vocabulary
        if holds_attention_scores(self.model):
            numbers_per_token += length * (setting(config, "num_attention_heads") or 1)
        elif attention_window(config):  # the window's mask covers every pair
            numbers_per_token += length
        room = _ROOM_FOR_A_PASS
        if self.device.type == "cuda":
            free_bytes, _ = torch.cuda.mem_get_info(self.device)
            room = max(room, free_bytes // 2)
        return length * numbers_per_token * _BYTES_PER_NUMBER <= room

    def _needs_slices(self, sequence: TokenSequence) -> bool:
        has_many_logits = len(sequence.inputs) > max_logit_rows(self.caller.vocabulary)
        return has_many_logits and not sequence.source and self._can_slice_head

    def _score_plainly(self, sequence: TokenSequence) -> Score:
        return _score_alone(self.caller, sequence.request, sequence.request_index)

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
