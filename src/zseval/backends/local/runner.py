"""Score token requests on a loaded model: choose their paths, and stay within memory."""

import logging
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import torch

from zseval.backends.local import transfers
from zseval.backends.local.caller import Caller
from zseval.backends.local.cpu import lanes
from zseval.backends.local.cpu.kernels import Kernels
from zseval.backends.local.float32_head import module_to_leave_alone
from zseval.backends.local.head import Head
from zseval.backends.local.outliers import has_outliers
from zseval.backends.local.passes import queued_ahead, run_path, scoring_mode
from zseval.backends.local.paths.folded import FoldedPath
from zseval.backends.local.paths.fork import ForkPath
from zseval.backends.local.paths.padded import PaddedPath
from zseval.backends.local.paths.path import Computed, ScoringPath
from zseval.backends.local.paths.plain import PlainPath
from zseval.backends.local.paths.shared_encoder import SharedEncoderPath
from zseval.backends.local.paths.tree import TreePath
from zseval.backends.local.probe import Probe, check_finite
from zseval.errors import InputError, ZsevalError, first_line
from zseval.grouping import grouped
from zseval.models.architectures import (
    decoder_start,
    device_of,
    is_encoder_decoder,
    is_out_of_memory,
    is_stock,
    is_transformers_model,
    rope_regimes,
    uses_tf32,
)
from zseval.scoring.backend import Work
from zseval.scoring.prefixes import TokenSequence, sorted_sequences
from zseval.types import Score, TokenRequest

log = logging.getLogger(__name__)

CPU_BATCH_TOKENS = 2560  # every batch reads all the weights; a larger one outgrows the cache
GPU_BATCH_TOKENS = 16_384
_PROBE_TRIES = 3  # when memory runs out
_OUT_OF_MEMORY = (
    "Out of memory even on the smallest batch. Use --dtype bfloat16, --device auto or a "
    "device with more memory. For texts, a lower --max-length makes the windows shorter."
)


def _highest_token(requests: Sequence[TokenRequest]) -> int:
    # An item's options share their context, which need not be searched for each.
    contexts = {request.context for request in requests}
    continuations = {request.continuation for request in requests}
    return max((max(tokens) for tokens in contexts | continuations), default=0)


class Runner:
    """Scores on a model that is in eval mode, and whose weights stay while the runner lives."""

    def __init__(
        self, model: Any, batch_tokens: int | None = None, work: Work | None = None
    ) -> None:
        self.model = model
        self.config = getattr(model, "config", None)
        on_cpu = device_of(model).type == "cpu"
        self.budget = batch_tokens or (CPU_BATCH_TOKENS if on_cpu else GPU_BATCH_TOKENS)
        self.work = work or Work()
        self._caller = Caller(model)
        self._head = Head(self._caller)
        # By a path's name, once it has been considered: why it is ruled out, or None if it is not.
        self._objections: dict[str, str | None] = {}
        self._explained_paths: set[str] = set()
        self._has_memory_for_two_lanes = True

    def score(
        self, requests: Sequence[TokenRequest], has_other_work: Callable[[], bool] = lambda: False
    ) -> Iterator[list[Score]]:
        """Yield the scores of each batch as it finishes.

        A caller that has other work gets empty batches where it would have to wait for a GPU.
        """
        self._check_vocabulary(requests)
        routes = self._route(requests)
        for path, _ in routes:
            self._explain_if_slow(path)
        self._reset_rope()
        for path, indices in routes:
            batches = self._score_within_memory(path, requests, indices, has_other_work)
            for scores, tokens in batches:
                self.work.paths[path.name] += len(scores)
                self.work.tokens += tokens
                if path.uses_kernels:
                    self.work.kernels |= self._kernels.names
                yield scores

    def score_plainly(self, requests: Sequence[TokenRequest]) -> Iterator[list[Score]]:
        """Make one forward pass per request, with none of the faster ways."""
        sequences = self._sequences(requests, range(len(requests)))
        for computed in run_path(self._plain_path, self._kernels, sequences, budget=1):
            yield computed.wait_for_scores()

    @property
    def is_half_precision(self) -> bool:
        """Whether products are rounded to about 16 bits, as with the TF32 that trainers turn on."""
        device_type = device_of(self.model).type
        half_dtypes = (torch.bfloat16, torch.float16)
        return (
            any(weight.dtype in half_dtypes for weight in self.model.parameters())
            or torch.is_autocast_enabled(device_type)
            or (device_type == "cuda" and uses_tf32())
            # A bare module may keep float32 weights, and cast within its forward pass.
            or (self._head.module is None and self._head.survey.has_half_precision_products)
        )

    @cached_property
    def _kernels(self) -> Kernels:
        return Kernels(self.model, module_to_leave_alone(self._head))

    def _check_vocabulary(self, requests: Sequence[TokenRequest]) -> None:
        highest = _highest_token(requests)
        vocabulary = self._caller.vocabulary
        if highest >= vocabulary:
            raise InputError(
                f"The tokenizer gave token {highest}, but the model has only {vocabulary}. "
                "Name the model's own tokenizer with --tokenizer, and check any bos_token_id=."
            )

    def _sequences(
        self, requests: Sequence[TokenRequest], indices: Iterable[int]
    ) -> list[TokenSequence]:
        return sorted_sequences(requests, indices, decoder_start(self.model))

    # Choosing a path

    @cached_property
    def _paths(self) -> list[ScoringPath]:
        """The paths that a model of this kind might take, fastest first."""
        path_types: list[type[ScoringPath]]
        if is_encoder_decoder(self.config):
            path_types = [SharedEncoderPath, PaddedPath, PlainPath]
        else:
            path_types = [TreePath, ForkPath, FoldedPath, PaddedPath, PlainPath]
        return [path_type(self._caller, self._head) for path_type in path_types]

    @property
    def _plain_path(self) -> ScoringPath:
        return self._paths[-1]

    @cached_property
    def _probe(self) -> Probe:
        return Probe(self._caller, self._plain_path, self._score_for_probe, self.is_half_precision)

    def _route(self, requests: Sequence[TokenRequest]) -> list[tuple[ScoringPath, list[int]]]:
        """Group the requests that may share batches, each group with its fastest path."""
        regime_of = rope_regimes(self.config)
        groups: dict[tuple[int, ScoringPath], list[int]] = defaultdict(list)
        by_length = grouped(range(len(requests)), lambda index: requests[index].input_length)
        for length, indices in by_length.items():
            regime = regime_of(length)
            for path in self._paths:
                if self._trusts(path) and path.accepts(length, regime):
                    groups[regime, path] += indices
                    break
        # Shorter inputs go first, since dynamic RoPE keeps the frequencies of a longer one.
        by_regime = sorted(groups, key=lambda regime_and_path: regime_and_path[0])
        return [(path, groups[regime, path]) for regime, path in by_regime]

    def _reset_rope(self) -> None:
        """Score a short input, which makes dynamic RoPE drop an earlier call's frequencies."""
        regime_of = rope_regimes(self.config)
        if regime_of(sys.maxsize) > 0:
            self._score_for_probe(self._plain_path, [TokenRequest((0,), (0,))], 1)

    def _trusts(self, path: ScoringPath) -> bool:
        if path.name not in self._objections:
            self._objections[path.name] = self._find_objection(path)
        return self._objections[path.name] is None

    def _find_objection(self, path: ScoringPath) -> str | None:
        if path is not self._plain_path and has_outliers(self.model):
            return "its 8-bit layers would make each score depend on the rest of its batch"
        if path.needs_stock_model and not is_stock(self.model):
            return "its class is not one of transformers' own"
        with scoring_mode(self.model):
            if objection := path.objection():
                return objection
        if not self._probe.passes(path):
            return f"the {path.name} path failed its probe"
        return None

    def _explain_if_slow(self, path: ScoringPath) -> None:
        """Tell the user, once, why the faster paths were not taken."""
        if not path.slow_notice or path.name in self._explained_paths:
            return
        self._explained_paths.add(path.name)
        reasons = []
        for faster_path in self._paths[: self._paths.index(path)]:
            reason = self._objections[faster_path.name] or "the input is too long"
            if reason not in reasons:
                reasons.append(reason)
        log.warning("%s: %s.", path.slow_notice, "; ".join(reasons))

    # Staying within memory

    def _score_for_probe(
        self, path: ScoringPath, requests: Sequence[TokenRequest], budget: int
    ) -> list[float]:
        """Give the log-probabilities in order. A lack of memory says nothing about a path."""
        sequences = self._sequences(requests, range(len(requests)))
        for _ in range(_PROBE_TRIES):
            try:
                scores = []
                for computed in run_path(path, self._kernels, sequences, budget):
                    scores += computed.wait_for_scores()
                return [score.logprob for score in sorted(scores)]
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
            torch.cuda.empty_cache()
        raise ZsevalError(_OUT_OF_MEMORY)

    def _score_within_memory(
        self,
        path: ScoringPath,
        requests: Sequence[TokenRequest],
        indices: Sequence[int],
        has_other_work: Callable[[], bool],
    ) -> Iterator[tuple[list[Score], int]]:
        """Yield each batch's scores, and the number of tokens that it took."""
        pending = set(indices)
        while pending:
            parts = self._split_into_lanes(path, self._sequences(requests, pending))
            try:
                for computed in self._run_lanes(path, parts, has_other_work):
                    scores = computed.wait_for_scores()
                    check_finite([score.logprob for score in scores], self.model)
                    for score in scores:
                        pending.remove(score.index)
                    yield scores, computed.tokens
            except Exception as error:
                if not is_out_of_memory(error):
                    self._explain_bare_failure(error, [requests[index] for index in pending])
                    raise
                self._use_less_memory(error, lane_count=len(parts))
            # Only here has the error let go of the failed batch's tensors.
            if pending:
                torch.cuda.empty_cache()

    def _explain_bare_failure(self, error: Exception, requests: Sequence[TokenRequest]) -> None:
        """Name the usual causes when a user's module passes the short probe and then fails."""
        if isinstance(error, ZsevalError) or is_transformers_model(self.model):
            return
        longest = max(request.input_length for request in requests)
        raise ZsevalError(
            f"The module failed on inputs of up to {longest} tokens, with ids up to "
            f"{_highest_token(requests)} ({type(error).__name__}: {first_line(error)}). If it "
            "takes fewer tokens, pass max_length=. If it knows fewer ids, pass its own tokenizer=."
        ) from error

    def _use_less_memory(self, error: BaseException, lane_count: int) -> None:
        if lane_count > 1:
            self._has_memory_for_two_lanes = False
            log.warning("Out of memory; going on with one batch at a time.")
        elif self.budget > 1:
            self.budget //= 2
            log.warning("Out of memory; going on with --batch-tokens %d.", self.budget)
        else:
            raise ZsevalError(_OUT_OF_MEMORY) from error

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
