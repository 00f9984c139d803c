"""A few made-up requests, which show whether a model can take a path at all.

They also go through what a short run's own requests might not: several batches, and options that
would copy from each other if they could.
"""

import logging
import math
from collections.abc import Callable, Sequence
from functools import cached_property
from statistics import fmean

from zseval.backends.local.checks.rounding import Rounding
from zseval.backends.local.checks.tolerance import FULL_PRECISION_TOLERANCE, Tolerance
from zseval.backends.local.logits.log_softmax import check_finite
from zseval.backends.local.paths.path import ScoringPath
from zseval.errors import ZsevalError, first_line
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
_SMALL_BUDGET = 12  # a batch has siblings, and the tree must go on from what the last one left
_NOISE_TRIALS = 2
# Other tokens go to other experts, whose batches then have other shapes and round differently.
_LEAK_TOLERANCE_WITH_EXPERTS = Tolerance(nats=0.1, share=0.02)


def made_up_input(vocabulary: int) -> Tokens:
    """Give ten tokens that any model takes."""
    return _in_vocabulary(_CONTEXT + _WATCHED, vocabulary)


def _in_vocabulary(tokens: Tokens, vocabulary: int) -> Tokens:
    """Move made-up tokens into a model's vocabulary, and past its control and byte tokens."""
    offset = 1000 if vocabulary > 2000 else 0
    return tuple((token + offset) % vocabulary for token in tokens)


class Probe:
    def __init__(self, plain: ScoringPath, score: ScoreOnPath, rounding: Rounding) -> None:
        self._plain = plain
        self._score = score
        self._rounding = rounding

    def passes(self, path: ScoringPath) -> bool:
        """Say whether the path gives the plain scores, and log the reason if it does not."""
        expected = self._plain_scores  # an error here is no fault of the path's
        try:
            fault = self._find_fault(path, expected)
        except ZsevalError:
            raise
        except Exception as error:  # whatever the model raises, this path is not for it
            fault = first_line(error)
        if fault:
            log.info("The %s path failed its probe (%s).", path.name, fault)
        return not fault

    @cached_property
    def rounding_noise(self) -> float:
        """The typical gap, for one token, between plain passes that only round differently."""
        if not self._rounding.is_half_precision:
            return 0.0
        gaps = []
        for seed in range(_NOISE_TRIALS):
            with self._rounding.nudged(seed):
                scores = self._score(self._plain, self._requests(_SIBLINGS), 1)
            gaps.append(self._typical_gap(scores))
        return fmean(gaps)

    def _find_fault(self, path: ScoringPath, expected: Sequence[float]) -> str | None:
        requests = self._requests(_SIBLINGS)
        fault = self._disagreement(self._score(path, requests, _SMALL_BUDGET), expected)
        if fault or not self._rounding.is_half_precision:
            return fault
        # In half precision, the checks on real requests are too coarse to show a small fault.
        in_one_batch = self._score(path, requests, _LARGE_BUDGET)
        if self._leaks(path, in_one_batch[_WATCHED_INDEX]):
            return "an option's score moves with the other options"
        return self._disagreement(in_one_batch, expected)

    def _disagreement(self, scores: Sequence[float], expected: Sequence[float]) -> str | None:
        if FULL_PRECISION_TOLERANCE.allows(scores, expected):
            return None
        gap = self._typical_gap(scores)
        if gap <= self._rounding.most_times_the_noise * self.rounding_noise:
            return None
        return f"it is {gap:.2g} nats off, which rounding does not explain"

    def _typical_gap(self, scores: Sequence[float]) -> float:
        """Give the root mean square of the gaps to the plain scores, for one token."""
        squares = []
        requests = self._requests(_SIBLINGS)
        for request, score, plain in zip(requests, scores, self._plain_scores, strict=True):
            squares.append((score - plain) ** 2 / len(request.continuation))
        return math.sqrt(fmean(squares))

    def _leaks(self, path: ScoringPath, watched_score: float) -> bool:
        """Change the watched option's siblings, and see whether its score moves.

        In batches of the same shapes even half precision rounds the same, so a small leak shows.
        """
        scores = self._score(path, self._requests(_OTHER_SIBLINGS), _LARGE_BUDGET)
        tolerance = FULL_PRECISION_TOLERANCE
        if self._rounding.has_experts:
            tolerance = _LEAK_TOLERANCE_WITH_EXPERTS
        return not tolerance.allows(scores[_WATCHED_INDEX], watched_score)

    @cached_property
    def _plain_scores(self) -> list[float]:
        scores = self._score(self._plain, self._requests(_SIBLINGS), 1)
        check_finite(scores, self._plain.model)
        return scores

    def _requests(self, siblings: Sequence[Tokens]) -> list[TokenRequest]:
        pairs: list[tuple[Tokens, Tokens]] = [(_CONTEXT, option) for option in siblings]
        pairs.append((_CONTEXT, _WATCHED))
        # A short request, so that a batch needs padding.
        pairs.append((_CONTEXT[:2], _WATCHED[:2]))
        vocabulary = self._plain.caller.vocabulary
        return [
            TokenRequest(_in_vocabulary(context, vocabulary), _in_vocabulary(option, vocabulary))
            for context, option in pairs
        ]
