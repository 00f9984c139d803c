"""Score token requests on a loaded model, on checked paths and within memory."""

import logging
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from typing import Any

import torch

from zseval.backends.local import transfers
from zseval.backends.local.caller import Caller
from zseval.backends.local.checks.self_check import SelfCheck
from zseval.backends.local.cpu import lanes
from zseval.backends.local.cpu.kernels import Kernels
from zseval.backends.local.history import History
from zseval.backends.local.logits.float32_head import module_to_leave_alone
from zseval.backends.local.logits.head import Head
from zseval.backends.local.logits.log_softmax import check_finite
from zseval.backends.local.passes import queued_ahead, run_path
from zseval.backends.local.paths.path import Computed, ScoredBatch, ScoringPath
from zseval.backends.local.routes import Router
from zseval.backends.local.vocabulary import check_vocabulary, highest_token
from zseval.errors import OutOfMemoryError, ZsevalError, first_line
from zseval.models.architectures import (
    decoder_start,
    device_of,
    is_transformers_model,
    rope_regimes,
)
from zseval.models.failures import is_out_of_memory
from zseval.scoring.backend import FailedSelfCheckError, Work
from zseval.scoring.prefixes import TokenSequence, sorted_sequences, starting_at_longest
from zseval.types import Score, TokenRequest

log = logging.getLogger(__name__)

CPU_BATCH_TOKENS = 2560  # every batch reads all the weights; a larger one outgrows the cache
GPU_BATCH_TOKENS = 16_384
_TRIES_FOR_A_CHECK = 3  # when memory runs out


def _all_sorted(requests: Sequence[TokenRequest], start: int | None) -> list[TokenSequence]:
    return sorted_sequences(requests, range(len(requests)), start)


class Runner:
    """Scores on a model that is in eval mode, and whose weights stay while the runner lives."""

    def __init__(
        self,
        model: Any,
        batch_tokens: int | None = None,
        work: Work | None = None,
        history: History | None = None,
    ) -> None:
        self.model = model
        self.config = getattr(model, "config", None)
        on_cpu = device_of(model).type == "cpu"
        self.budget = batch_tokens or (CPU_BATCH_TOKENS if on_cpu else GPU_BATCH_TOKENS)
        self.work = work or Work()
        self.history = history or History()
        self._caller = Caller(model)
        self._head = Head(self._caller)
        self._router = Router(self._caller, self._head, self.history.kept)
        self._plain_path = self._router.plain_path
        self._self_check = SelfCheck(
            self._plain_path, self._score_for_check, self.history, self.work
        )
        self._has_memory_for_two_lanes = True

    def score(
        self, requests: Sequence[TokenRequest], has_other_work: Callable[[], bool] = lambda: False
    ) -> Iterator[list[Score]]:
        """Yield the scores of each batch as it finishes, or raise `FailedSelfCheckError`.

        A caller that has other work gets empty batches where it would have to wait for a GPU.
        """
        kept = self.history.kept
        kept.take_room(sum(request.input_length for request in requests))
        kept.result(check_vocabulary, requests, self._caller.vocabulary)
        try:
            with self._bare_failures_explained(requests):
                yield from self._score(self._sequences(requests), has_other_work)
        except FailedSelfCheckError:
            self.work.clear()
            raise

    def score_plainly(self, requests: Sequence[TokenRequest]) -> Iterator[list[Score]]:
        """Make one forward pass per request, with none of the faster ways."""
        sequences = self._sequences(requests)
        for computed in run_path(self._plain_path, self._kernels, sequences, budget=1):
            yield computed.wait_for_scores()

    @property
    def is_half_precision(self) -> bool:
        return self._self_check.rounding.is_half_precision

    @property
    def dtype_of_products(self) -> str | None:
        """The precision that a bare module computes in, which its weights may not tell."""
        return None if is_transformers_model(self.model) else self._head.survey.dtype_of_products

    def _score(
        self, sequences: Sequence[TokenSequence], has_other_work: Callable[[], bool]
    ) -> Iterator[list[Score]]:
        if not sequences:
            return
        self._self_check.start_call(sequences, [path.name for path in self._router.fast_paths])
        routes = self._router.routes(sequences, self._self_check.objection_to)
        self._reset_rope()
        for path, sequences_of_path in routes:
            ordered = self.history.kept.result(starting_at_longest, sequences_of_path)
            for scores, tokens in self._checked_batches(path, ordered, has_other_work):
                self.work.paths[path.name] += len(scores)
                self.work.tokens += tokens
                if path.uses_kernels:
                    self.work.kernels |= self._kernels.names
                yield scores

    def _checked_batches(
        self,
        path: ScoringPath,
        sequences: Sequence[TokenSequence],
        has_other_work: Callable[[], bool],
    ) -> Iterator[ScoredBatch]:
        # Closing stops the lanes as soon as a check fails.
        with closing(self._score_within_memory(path, sequences, has_other_work)) as batches:
            if path is self._plain_path:
                yield from batches
            else:
                yield from self._self_check.checked(path, sequences, batches)

    @cached_property
    def _kernels(self) -> Kernels:
        return Kernels(self.model, module_to_leave_alone(self._head))

    def _sequences(self, requests: Sequence[TokenRequest]) -> list[TokenSequence]:
        return self.history.kept.result(_all_sorted, requests, decoder_start(self.model))

    def _reset_rope(self) -> None:
        """Score a short input, which makes dynamic RoPE drop an earlier call's frequencies."""
        regime_of = rope_regimes(self.config)
        if regime_of(sys.maxsize) > 0:
            self._score_for_check(self._plain_path, [TokenRequest((0,), (0,))], 1)

    @contextmanager
    def _bare_failures_explained(self, requests: Sequence[TokenRequest]) -> Iterator[None]:
        """Name the usual causes when a user's module takes a short input and then fails."""
        try:
            yield
        except Exception as error:
            if isinstance(error, ZsevalError) or is_transformers_model(self.model):
                raise
            longest = max(request.input_length for request in requests)
            raise ZsevalError(
                f"The module failed on inputs of up to {longest} tokens, with ids up to "
                f"{highest_token(requests)} ({type(error).__name__}: {first_line(error)}). If it "
                "takes fewer tokens, give --max-length (max_length= in Python). If it knows fewer "
                "ids, give it its own tokenizer."
            ) from error

    # Staying within memory

    def _score_for_check(
        self, path: ScoringPath, requests: Sequence[TokenRequest], budget: int
    ) -> list[float]:
        """Give the log-probabilities in order. A lack of memory says nothing about a path."""
        sequences = self._sequences(requests)
        for _ in range(_TRIES_FOR_A_CHECK):
            try:
                scores = []
                for computed in run_path(path, self._kernels, sequences, budget):
                    scores += computed.wait_for_scores()
                return [score.logprob for score in sorted(scores)]
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
            torch.cuda.empty_cache()
        raise OutOfMemoryError

    def _score_within_memory(
        self,
        path: ScoringPath,
        sequences: Sequence[TokenSequence],
        has_other_work: Callable[[], bool],
    ) -> Generator[ScoredBatch, None, None]:
        pending = {sequence.request_index: sequence for sequence in sequences}
        while pending:
            parts = self._split_into_lanes(path, list(pending.values()))
            try:
                for computed in self._run_lanes(path, parts, has_other_work):
                    scores = computed.wait_for_scores()
                    check_finite([score.logprob for score in scores], self.model)
                    for score in scores:
                        del pending[score.index]
                    yield ScoredBatch(scores, computed.tokens)
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                self._use_less_memory(error, lane_count=len(parts))
            # Only here has the error let go of the failed batch's tensors.
            if pending:
                torch.cuda.empty_cache()

    def _use_less_memory(self, error: BaseException, lane_count: int) -> None:
        if lane_count > 1:
            self._has_memory_for_two_lanes = False
            log.warning("Out of memory; going on with one batch at a time.")
        elif self.budget > 1:
            self.budget //= 2
            log.warning("Out of memory; going on with --batch-tokens %d.", self.budget)
        else:
            raise OutOfMemoryError from error

    def _split_into_lanes(
        self, path: ScoringPath, sequences: Sequence[TokenSequence]
    ) -> list[Sequence[TokenSequence]]:
        # Half precision would round differently with the number of threads.
        if (
            path.may_take_two_lanes
            and self._has_memory_for_two_lanes
            and not self.is_half_precision
            and lanes.are_possible(self.model)
        ):
            return lanes.halves(sequences, self.budget)
        return [sequences]

    def _run_lanes(
        self,
        path: ScoringPath,
        parts: Sequence[Sequence[TokenSequence]],
        has_other_work: Callable[[], bool],
    ) -> Iterator[Computed]:
        if len(parts) == 1:
            batches = run_path(path, self._kernels, parts[0], self.budget)
            if transfers.works_in_background(path.device):
                return queued_ahead(batches, path.device, has_other_work)
            return batches
        self.work.kernels.add("two-lanes")
        streams = []
        for sequences in parts:
            lane_path, lane_kernels = lanes.copy_for_lane(path, self._kernels)
            streams.append(run_path(lane_path, lane_kernels, sequences, self.budget))
        return lanes.side_by_side(streams)
