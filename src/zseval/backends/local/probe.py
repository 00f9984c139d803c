"""A few requests, scored at load, that show whether a model and a path can be trusted."""

import logging
import math
from collections.abc import Callable, Sequence
from functools import cached_property
from statistics import fmean

import torch

from zseval.backends.local.caller import Caller
from zseval.backends.local.float32_head import module_to_leave_alone
from zseval.backends.local.outliers import eight_bit_layers, without_outliers
from zseval.backends.local.passes import scoring_mode
from zseval.backends.local.paths.path import ScoringPath
from zseval.backends.local.rounding import nudged
from zseval.errors import InputError, ZsevalError, first_line
from zseval.models.architectures import device_of, is_encoder_decoder
from zseval.types import TokenRequest, Tokens

log = logging.getLogger(__name__)

# Gives the log-probabilities of some requests, on a path and with a budget of tokens.
ScoreOnPath = Callable[[ScoringPath, Sequence[TokenRequest], int], list[float]]

_CONTEXT = (5, 17, 9, 23, 31, 12)
# The watched option repeats its siblings' tokens. A model that can see them copies from them, and
# the watched option's score moves.
_SIBLINGS = ((7, 11, 19, 13), (8, 13, 11, 19), (8, 21, 6))
_WATCHED = (29, 11, 19, 13)
_WATCHED_INDEX = len(_SIBLINGS)
# Other tokens, which sort in the same order and so give batches of the same shapes.
_OTHER_SIBLINGS = ((2, 3, 4, 2), (10, 14, 15, 16), (10, 18, 20))
_LARGE_BUDGET = 2560  # all the requests fit in one batch
_SMALL_BUDGET = 10  # the tree must go on twice from what an earlier batch left
_NOISE_TRIALS = 2
# In half precision, right paths differ from the plain one by less than its noise. In bfloat16,
# a position that is off by one makes SmolLM2 differ by 3 times, and one hidden token by 6.
_MOST_TIMES_THE_NOISE = 2
_MOST_TIMES_WITH_EXPERTS = 4  # rounding may now and then send a token to another expert


class Probe:
    """Holds each path against the plain one, and refuses a model that reads ahead."""

    def __init__(
        self, caller: Caller, plain: ScoringPath, score: ScoreOnPath, is_half_precision: bool
    ) -> None:
        self._caller = caller
        self._plain = plain
        self._score = score
        self._is_half_precision = is_half_precision

    def passes(self, path: ScoringPath) -> bool:
        """Say whether the path gives the plain scores, and log the reason if it does not."""
        expected = self._plain_scores
        if path is self._plain:
            return True
        try:
            fault = self._find_fault(path, expected)
        except ZsevalError:
            raise
        except Exception as error:  # whatever the model raises, this path is not for it
            fault = first_line(error)
        if fault:
            log.info("The %s path failed its probe (%s).", path.name, fault)
        return not fault

    def _find_fault(self, path: ScoringPath, expected: Sequence[float]) -> str | None:
        requests = self._requests(_SIBLINGS)
        in_one_batch = self._score(path, requests, _LARGE_BUDGET)
        if fault := self._disagreement(expected, in_one_batch):
            return fault
        in_small_batches = self._score(path, requests, _SMALL_BUDGET)
        if fault := self._disagreement(expected, in_small_batches):
            return fault
        if self._is_half_precision and self._leaks(path, in_one_batch[_WATCHED_INDEX]):
            return "an option's score moves with the other options"
        return None

    def _disagreement(self, plain: Sequence[float], fast: Sequence[float]) -> str | None:
        pairs = zip(fast, plain, strict=True)
        differing = [pair for pair in pairs if not _agree(*pair, loosely=False)]
        if not differing:
            return None
        if not self._is_half_precision:
            got, expected = differing[0]
            return f"{got:.4f} where the plain scorer gives {expected:.4f}"
        gap = self._typical_gap(fast)
        most_times = _MOST_TIMES_WITH_EXPERTS if self._has_experts else _MOST_TIMES_THE_NOISE
        if gap <= most_times * self._rounding_noise:
            return None
        return f"it is {gap:.2g} nats off, where rounding explains {self._rounding_noise:.2g}"

    def _typical_gap(self, scores: Sequence[float]) -> float:
        """Give the root mean square of the gaps to the plain scores, for one token."""
        squares = []
        requests = self._requests(_SIBLINGS)
        for request, score, plain in zip(requests, scores, self._plain_scores, strict=True):
            squares.append((score - plain) ** 2 / len(request.continuation))
        return math.sqrt(fmean(squares))

    @cached_property
    def _rounding_noise(self) -> float:
        """The typical gap between plain passes that differ only in how they round."""
        head = module_to_leave_alone(self._plain.head)
        gaps = []
        for seed in range(_NOISE_TRIALS):
            with nudged(self._caller.model, head, seed):
                scores = self._score(self._plain, self._requests(_SIBLINGS), 1)
            gaps.append(self._typical_gap(scores))
        return fmean(gaps)

    def _leaks(self, path: ScoringPath, watched_score: float) -> bool:
        """Change the watched option's siblings, and see whether its score moves.

        In batches of the same shapes even half precision rounds the same, so a small leak shows.
        """
        scores = self._score(path, self._requests(_OTHER_SIBLINGS), _LARGE_BUDGET)
        # Other tokens go to other experts, whose batches then have other shapes.
        return not _agree(watched_score, scores[_WATCHED_INDEX], loosely=self._has_experts)

    @property
    def _has_experts(self) -> bool:
        return any(hasattr(module, "experts") for module in self._caller.model.modules())

    @cached_property
    def _plain_scores(self) -> list[float]:
        scores = self._score(self._plain, self._requests(_SIBLINGS), 1)
        check_finite(scores, self._caller.model)
        if self._reads_ahead(scores):
            raise InputError(
                "This model's prediction of a token depends on the tokens after it, so it is no "
                "causal language model. Use a causal or an encoder-decoder model."
            )
        return scores

    def _reads_ahead(self, plain_scores: Sequence[float]) -> bool:
        """Check that the watched option scores the same whole as in two parts."""
        model = self._caller.model
        if is_encoder_decoder(getattr(model, "config", None)):
            return False
        if eight_bit_layers(model):
            return self._reads_ahead_in_eight_bits()
        whole = plain_scores[_WATCHED_INDEX]
        first_token, other_tokens = plain_scores[-2:]
        return not _agree(whole, first_token + other_tokens, loosely=self._is_half_precision)

    def _reads_ahead_in_eight_bits(self) -> bool:
        """Check that the predictions within the context stay when the option after it changes.

        Eight bits round differently with an input's length, so both inputs have one length.
        """
        model = self._caller.model
        predictions = []
        with scoring_mode(model), without_outliers(model):
            for option in (_WATCHED, _OTHER_SIBLINGS[0]):
                input_ids = torch.tensor([self._ids(_CONTEXT + option)], device=device_of(model))
                logits = self._caller.logits(input_ids)[0, : len(_CONTEXT)]
                predictions.append(logits.float().log_softmax(-1))
        relative, absolute = _tolerance(loosely=self._is_half_precision)
        return not torch.allclose(predictions[0], predictions[1], relative, absolute)

    def _requests(self, siblings: Sequence[Tokens]) -> list[TokenRequest]:
        pairs: list[tuple[Tokens, Tokens]] = [(_CONTEXT, option) for option in siblings]
        pairs.append((_CONTEXT, _WATCHED))
        # A short request, so that a batch needs padding.
        pairs.append((_CONTEXT[:2], _WATCHED[:2]))
        # The watched option again, in two parts.
        pairs.append((_CONTEXT, _WATCHED[:1]))
        pairs.append((_CONTEXT + _WATCHED[:1], _WATCHED[1:]))
        return [TokenRequest(self._ids(context), self._ids(option)) for context, option in pairs]

    def _ids(self, tokens: Tokens) -> Tokens:
        """Move made-up tokens into the model's vocabulary, and past its control and byte tokens."""
        vocabulary = self._caller.vocabulary
        offset = 1000 if vocabulary > 2000 else 0
        return tuple((token + offset) % vocabulary for token in tokens)


def _tolerance(loosely: bool) -> tuple[float, float]:
    """Give the relative and the absolute gap that rounding explains."""
    return (2e-2, 1e-1) if loosely else (1e-4, 1e-3)


def _agree(first: float, second: float, loosely: bool) -> bool:
    relative, absolute = _tolerance(loosely)
    return math.isclose(first, second, rel_tol=relative, abs_tol=absolute)


def check_finite(logprobs: Sequence[float], model: torch.nn.Module) -> None:
    if all(map(math.isfinite, logprobs)):
        return
    if any(weight.dtype == torch.float16 for weight in model.parameters()):
        fix = "It overflows in float16: use --dtype bfloat16 or --dtype float32."
    else:
        fix = "Try --dtype float32; if that fails too, the weights are damaged."
    raise ZsevalError(f"The model gave a score that is NaN or infinite. {fix}")
