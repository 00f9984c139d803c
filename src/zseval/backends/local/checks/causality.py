"""Test that a token's score depends on the tokens before it, and on nothing else.

Every fast path rests on that. Where it does not hold, the model is refused by the cause, or is
scored one request at a time if its plain scores still mean something.
"""

import random
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from zseval.backends.local.caller import Caller
from zseval.backends.local.checks.rounding import Rounding
from zseval.backends.local.checks.tolerance import (
    FULL_PRECISION_TOLERANCE,
    HALF_PRECISION_TOLERANCE,
)
from zseval.backends.local.folds.sightings import Sightings
from zseval.backends.local.logits.float32_head import float32_head
from zseval.backends.local.logits.head import Head
from zseval.backends.local.logits.log_softmax import check_finite
from zseval.backends.local.outliers import without_outliers
from zseval.backends.local.passes import scoring_mode
from zseval.errors import InputError
from zseval.models.architectures import device_of, has_own_code, is_encoder_decoder, rope_regimes
from zseval.models.generators import generator_states
from zseval.types import Tokens

LogProbabilities = NDArray[np.float32]

USUAL_PASSES = 4  # that the test makes, none longer than its input
_KEPT_AT_THE_END = 2  # tokens, whose scores then show whether the model uses its context
_SHORT_INPUT = 31  # tokens
_REPEATS_IF_RANDOM = 8  # a whole layer may be dropped only now and then
_CROWD = 128  # rows, which is more than the least capacity that routers give an expert
_CROWD_TOKENS = 4  # that are tried, since one may spread its positions over the experts

_CAPACITY = "its experts seem to have a capacity, so each score depends on the rest of its batch"
_SCALE = (
    "it takes a scale from the activations, so each score depends on the rest of its batch. To "
    "go faster, freeze that scale while evaluating"
)
_FLOAT8 = (
    "its fp8 layers take their scale from the whole batch. To go faster, turn fp8 off while "
    "evaluating, as nanochat's disable_fp8 does"
)


class Finding(NamedTuple):
    needs_plain_because: str | None
    uses_its_context: bool


class _Crowd(NamedTuple):
    """The predictions in a batch of one watched row, and many others that are all the same."""

    watched_row: LogProbabilities
    first_row: LogProbabilities
    last_row: LogProbabilities


class CausalityTest:
    def __init__(self, caller: Caller, head: Head, rounding: Rounding) -> None:
        self._caller = caller
        self._model = caller.model
        self._head = head
        self._rounding = rounding
        self._config = getattr(self._model, "config", None)
        self._has_own_code = has_own_code(self._model)
        self._sightings = head.survey.sightings if self._has_own_code else Sightings()

    def run(self, tokens: Tokens) -> Finding:
        """Test on an input of ten tokens or more, and raise if the model cannot be scored."""
        # What 8-bit outliers do is known beforehand, and would hide any other cause.
        with scoring_mode(self._model), float32_head(self._head), without_outliers(self._model):
            return self._run(tokens)

    def _run(self, tokens: Tokens) -> Finding:
        states_before = generator_states()
        scores = self._scores(tokens, tokens)
        check_finite(scores.tolist(), self._model)
        if generator_states() != states_before:
            self._refuse_randomness(tokens, scores)

        # The places are odd, so that they fall inside a block of any usual size.
        length = len(tokens)
        early_place = (length // 3) | 1
        late_place = (length * 3 // 4) | 1
        uses_its_context = False
        for start, stop in ((early_place, length - _KEPT_AT_THE_END), (late_place, length)):
            changed = self._scores(self._with_others(tokens, start, stop), tokens)
            if stop < length:
                uses_its_context = bool(changed[-1] != scores[-1])
            if self._has_moved(changed[:start], tokens, scores):
                return Finding(self._cause_of_moves(), uses_its_context=True)

        cause = self._cause_of_batch_effects(tokens)
        if not cause and self._depends_on_length(tokens, scores, min(early_place, _SHORT_INPUT)):
            cause = "its scores change with the length of the input"
        return Finding(cause, uses_its_context)

    def _has_moved(self, found: LogProbabilities, tokens: Tokens, scores: LogProbabilities) -> bool:
        """Say whether the first scores differ from those of the whole input, beyond rounding."""
        count = len(found)
        if FULL_PRECISION_TOLERANCE.allows(found, scores[:count]):
            return False
        self._refuse_state(tokens, scores)
        return not self._rounding.explains(
            found, scores[:count], lambda: self._scores(tokens, tokens)[:count]
        )

    def _refuse_randomness(self, tokens: Tokens, scores: LogProbabilities) -> None:
        for _ in range(_REPEATS_IF_RANDOM):
            if not FULL_PRECISION_TOLERANCE.allows(self._scores(tokens, tokens), scores):
                raise InputError(
                    "This model draws random numbers even after eval(), so it gives the same input "
                    "other scores each time. The usual cause is dropout that ignores eval(): pass "
                    "training=self.training to F.dropout, and dropout_p=0 to attention."
                )

    def _refuse_state(self, tokens: Tokens, scores: LogProbabilities) -> None:
        # Some of a GPU's kernels sum in another order each time, which half precision magnifies.
        may_vary = self._rounding.is_half_precision and device_of(self._model).type != "cpu"
        tolerance = HALF_PRECISION_TOLERANCE if may_vary else FULL_PRECISION_TOLERANCE
        if not tolerance.allows(self._scores(tokens, tokens), scores):
            raise InputError(
                "This model keeps state between calls, such as a cache of keys and values, so it "
                "gives the same input other scores each time. Turn that state off while "
                "evaluating, or clear it at the start of forward()."
            )

    def _cause_of_moves(self) -> str:
        """Say why later tokens move earlier scores, and raise if the model simply reads them."""
        if self._sightings.has_scale_from_activations:
            return self._scale_in_words()
        if self._rounding.has_experts:
            return _CAPACITY
        raise InputError(
            "This model's prediction of a token depends on the tokens after it, so it is no "
            "causal language model, and its scores would be too good. Use a causal or an "
            "encoder-decoder model. In your own, check each mask, and whatever pools over tokens."
        )

    def _scale_in_words(self) -> str:
        return _FLOAT8 if self._sightings.has_float8 else _SCALE

    def _depends_on_length(self, tokens: Tokens, scores: LogProbabilities, length: int) -> bool:
        """Say whether an input's start scores otherwise alone, as if padding would change it."""
        # Where a config says that the rotary frequencies change, the runner keeps lengths apart.
        if not self._has_own_code or rope_regimes(self._config)(len(tokens)) > 0:
            return False
        return self._has_moved(self._scores(tokens[:length], tokens), tokens, scores)

    def _cause_of_batch_effects(self, tokens: Tokens) -> str | None:
        """Where the watcher saw a cause, try whether the rows of a batch affect each other.

        Rows of one token all go to the same experts. If those have a capacity, it overflows, which
        ordinary rows make it do too seldom for a few checks to notice.
        """
        if not (self._sightings.has_router or self._sightings.has_scale_from_activations):
            return None
        watched, *others = dict.fromkeys(tokens + self._with_others(tokens, 0, len(tokens)))
        crowds = [self._crowd_scores(watched, token) for token in others[:_CROWD_TOKENS]]
        # Like rows in batches of one shape round alike, so half precision needs no more room.
        agree = FULL_PRECISION_TOLERANCE.allows
        is_steady = all(agree(crowd.watched_row, crowds[0].watched_row) for crowd in crowds)
        if self._sightings.has_scale_from_activations and not is_steady:
            return self._scale_in_words()
        if not all(agree(crowd.last_row, crowd.first_row) for crowd in crowds):
            return _CAPACITY
        return None

    def _crowd_scores(self, watched: int, token: int) -> _Crowd:
        rows = [(watched, watched), *[(token, token)] * _CROWD]
        logits = self._caller.logits(self._tensor(rows))
        return _Crowd(*logits[[0, 1, -1]].float().log_softmax(-1).cpu().numpy())

    def _scores(self, inputs: Tokens, original: Tokens) -> LogProbabilities:
        """Give each position's log-probability of the original's next token, in one plain pass."""
        input_ids = self._tensor([inputs])
        if is_encoder_decoder(self._config):
            logits = self._caller.logits(self._tensor([original]), {"decoder_input_ids": input_ids})
        else:
            logits = self._caller.logits(input_ids)
        logits = logits[0, -len(inputs) :].float()  # prompt tuning adds positions on the left
        next_tokens = (*original[1:], original[0])[: len(inputs)]
        chosen = logits.gather(1, torch.tensor(next_tokens, device=logits.device)[:, None])
        return (chosen[:, 0] - logits.logsumexp(-1)).cpu().numpy()

    def _with_others(self, tokens: Tokens, start: int, stop: int) -> Tokens:
        """Put another token in the place of each from `start` up to `stop`."""
        vocabulary = self._caller.vocabulary
        generator = random.Random(start)
        steps = [generator.randrange(1, vocabulary) for _ in range(start, stop)]
        others = [
            (token + step) % vocabulary
            for token, step in zip(tokens[start:stop], steps, strict=True)
        ]
        return (*tokens[:start], *others, *tokens[stop:])

    def _tensor(self, rows: list[Tokens] | list[tuple[int, int]]) -> Tensor:
        return torch.tensor(rows, device=device_of(self._model))
