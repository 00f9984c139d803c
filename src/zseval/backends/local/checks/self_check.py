"""Trust a fast path only on the run's own requests, at their real lengths and in real batches.

The checks are free while the requests are far longer than any that were checked. After that they
live on a share of the tokens that the run computes.
"""

import logging
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

import torch

from zseval.backends.local.checks.causality import USUAL_PASSES, CausalityTest
from zseval.backends.local.checks.probe import Probe, ScoreOnPath, made_up_input
from zseval.backends.local.checks.rounding import Rounding
from zseval.backends.local.history import FAR_LONGER, SHARE_OF_TOKENS, History
from zseval.backends.local.logits.float32_head import float32_head
from zseval.backends.local.logits.head import max_logit_rows
from zseval.backends.local.passes import scoring_mode
from zseval.backends.local.paths.path import ScoredBatch, ScoringPath
from zseval.backends.local.paths.plain import PlainPath
from zseval.errors import OutOfMemoryError
from zseval.models.architectures import has_own_code
from zseval.models.failures import is_out_of_memory
from zseval.scoring.backend import FailedSelfCheckError, Work
from zseval.scoring.prefixes import TokenSequence, added_tokens, longest_of
from zseval.types import Score

log = logging.getLogger(__name__)


class SelfCheck:
    def __init__(self, plain: PlainPath, score: ScoreOnPath, history: History, work: Work) -> None:
        self.rounding = Rounding(plain.model, plain.head)
        self.probe = Probe(plain, score, self.rounding)
        self._plain = plain
        self._score = score
        self._history = history
        self._work = work
        self._tokens_to_spend = 0.0
        self._has_tested_causality = False
        # By each path's name: its batches so far, and the count at which the next check is due.
        self._batch_counts: Counter[str] = Counter()
        self._next_checks: Counter[str] = Counter()

    # Before a call's first batch

    def start_call(self, sequences: Sequence[TokenSequence], fast_paths: Sequence[str]) -> None:
        """Earn this call's share of tokens, and test the model itself if that is due."""
        distinct_tokens = sum(self._history.kept.results(added_tokens, sequences))
        self._tokens_to_spend += SHARE_OF_TOKENS * distinct_tokens
        made_up = made_up_input(self._plain.caller.vocabulary)
        tokens = made_up
        if has_own_code(self._plain.model):  # transformers' own classes need no long input
            longest = longest_of(sequences).inputs[: max_logit_rows(self._plain.caller.vocabulary)]
            tokens = max(longest, made_up, key=len)

        if len(tokens) <= FAR_LONGER * self._history.causal_length:
            # Training may have changed the model since, so it is tested as far as half of the
            # share allows.
            tokens = tokens[: int(self._tokens_to_spend / 2 / USUAL_PASSES)]
            if self._has_tested_causality or len(tokens) < len(made_up):
                return
            self._tokens_to_spend -= USUAL_PASSES * len(tokens)

        test = CausalityTest(self._plain.caller, self._plain.head, self.rounding)
        while True:
            try:
                finding = test.run(tokens)
                break
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                if len(tokens) == len(made_up):
                    raise OutOfMemoryError from error
            tokens = tokens[: max(len(tokens) // 2, len(made_up))]

        self._has_tested_causality = True
        self._history.causal_length = max(self._history.causal_length, len(tokens))
        self._history.uses_its_context |= finding.uses_its_context
        if finding.needs_plain_because:
            self._history.faults |= dict.fromkeys(fast_paths, finding.needs_plain_because)
            # An earlier call's requests were too short to show it, and may yet be affected.
            if used := [name for name in fast_paths if self._work.paths[name]]:
                raise FailedSelfCheckError(used[0], finding.needs_plain_because)

    def objection_to(self, path: ScoringPath) -> str | None:
        """Say why a fast path cannot be trusted. It is probed first, unless it has been."""
        history = self._history
        if path.name not in history.faults and path.name not in history.probed_paths:
            if not self.probe.passes(path):
                history.faults[path.name] = f"the {path.name} path failed its probe"
            history.probed_paths.add(path.name)
            history.rounding_noise = self.probe.rounding_noise
        return history.faults.get(path.name)

    # While a fast path runs

    def checked(
        self, path: ScoringPath, sequences: Sequence[TokenSequence], batches: Iterator[ScoredBatch]
    ) -> Iterator[ScoredBatch]:
        """Hand the batches on, but none until the one with the longest request has passed."""
        by_index = {sequence.request_index: sequence for sequence in sequences}
        longest = longest_of(sequences)
        held_back = []
        for batch in batches:
            held_back.append(batch)
            scores = {score.index: score for score in batch.scores}
            if not scores:  # the device is still at work, and the caller has other work
                yield held_back.pop()
            elif longest.request_index in scores:
                chosen = [longest, *_shortest_and_last(batch.scores, by_index)]
                self._check_first(path, [(one, scores[one.request_index]) for one in chosen])
                break
        yield from held_back

        for batch in batches:
            if batch.scores and self._is_check_due(path):
                scores = {score.index: score for score in batch.scores}
                chosen = _shortest_and_last(batch.scores, by_index)
                self._check_if_affordable(
                    path, [(one, scores[one.request_index]) for one in chosen]
                )
            yield batch

    def _is_check_due(self, path: ScoringPath) -> bool:
        """Count a batch, and say whether the count has doubled since the last check."""
        self._batch_counts[path.name] += 1
        return self._batch_counts[path.name] >= self._next_checks[path.name]

    def _check_first(self, path: ScoringPath, chosen: list[tuple[TokenSequence, Score]]) -> None:
        longest, _ = chosen[0]
        checked_length = self._history.checked_lengths.get(path.name, 0)
        is_due = self._is_check_due(path)
        if longest.length > FAR_LONGER * checked_length:
            tokens_to_spend = self._tokens_to_spend
            self._check(path, chosen)
            self._tokens_to_spend = tokens_to_spend
        elif is_due or longest.length > checked_length:
            self._check_if_affordable(path, chosen)

    def _check_if_affordable(
        self, path: ScoringPath, chosen: list[tuple[TokenSequence, Score]]
    ) -> None:
        affordable = []
        tokens_left = self._tokens_to_spend
        for sequence, score in dict(chosen).items():
            if sequence.length <= tokens_left:
                affordable.append((sequence, score))
                tokens_left -= sequence.length
        if affordable:
            self._check(path, affordable)

    def _check(self, path: ScoringPath, chosen: list[tuple[TokenSequence, Score]]) -> None:
        self._next_checks[path.name] = 2 * self._batch_counts[path.name]
        for sequence, score in dict(chosen).items():
            try:
                self._compare(path, sequence, score.logprob)
            except OutOfMemoryError:
                self._note_too_large(sequence)
                torch.cuda.empty_cache()

    def _compare(self, path: ScoringPath, sequence: TokenSequence, found: float) -> None:
        with scoring_mode(self._plain.model), float32_head(self._plain.head):
            if not self._plain.fits_in_memory(sequence):
                raise OutOfMemoryError
        score_alone = partial(self._score_alone, sequence)
        expected = score_alone()
        gap = abs(found - expected)
        # A gap within the probe's noise needs no further passes to explain it.
        usual_noise = self._history.rounding_noise * math.sqrt(len(sequence.targets))
        is_usual = gap <= self.rounding.most_times_the_noise * usual_noise
        if not is_usual and not self.rounding.explains(found, expected, score_alone):
            fault = (
                f"the {path.name} path gave a request of {sequence.length:,} tokens the score "
                f"{found:.3f}, where a plain pass gives {expected:.3f}"
            )
            self._history.faults[path.name] = fault
            raise FailedSelfCheckError(path.name, fault)
        self._work.checked += 1
        self._work.largest_gap = max(self._work.largest_gap, gap)
        lengths = self._history.checked_lengths
        lengths[path.name] = max(lengths.get(path.name, 0), sequence.length)

    def _score_alone(self, sequence: TokenSequence) -> float:
        self._tokens_to_spend -= sequence.length
        (logprob,) = self._score(self._plain, [sequence.request], 1)
        return logprob

    def _note_too_large(self, sequence: TokenSequence) -> None:
        if self._work.too_large_to_check == 0:
            log.warning(
                "Requests of %s tokens are not checked against a plain pass, which would need too "
                "much memory.",
                f"{sequence.length:,}",
            )
        self._work.too_large_to_check += 1


def _shortest_and_last(
    scores: Sequence[Score], by_index: dict[int, TokenSequence]
) -> list[TokenSequence]:
    """Pick the request that gets the most padding, and the one that all others come before."""
    sequences = [by_index[score.index] for score in scores]
    return [min(sequences, key=lambda sequence: sequence.length), sequences[-1]]
