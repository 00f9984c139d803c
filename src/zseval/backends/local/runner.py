"""Score token requests on a loaded model: choose paths, probe them, and stay within memory."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, Protocol

import torch

from zseval.backends.local import probe
from zseval.backends.local.head import float32_head, has_sliceable_head, output_head
from zseval.backends.local.kernels import Kernels
from zseval.backends.local.paths.padded import PaddedPath
from zseval.backends.local.paths.plain import PlainPath, call_for_logits
from zseval.backends.local.paths.shared_encoder import SharedEncoderPath
from zseval.backends.local.paths.tree import TreePath
from zseval.errors import InputError, ZsevalError, first_line
from zseval.models.architectures import (
    device_of,
    is_encoder_decoder,
    is_transformers_model,
    rope_switch,
    takes_tree_mask,
)
from zseval.scoring.backend import Work
from zseval.types import Score, TokenRequest

log = logging.getLogger(__name__)

CPU_BATCH_TOKENS = 1536
GPU_BATCH_TOKENS = 16_384


class ScoringPath(Protocol):
    name: str

    def accepts(self, request: TokenRequest) -> bool: ...

    def score(
        self, requests: Sequence[TokenRequest], indices: list[int], budget: int
    ) -> Iterator[list[Score]]:
        """Score the indexed requests lazily, one batch of about `budget` tokens at a time."""


def _is_out_of_memory(error: Exception) -> bool:
    # Only CUDA has an error class for it; the CPU and MPS allocators raise a plain RuntimeError.
    phrases = ("out of memory", "can't allocate memory", "not enough memory")
    is_typed = isinstance(error, torch.OutOfMemoryError | MemoryError)
    return is_typed or any(phrase in str(error).lower() for phrase in phrases)


class Runner:
    """Expects a model in eval mode whose weights do not change while the runner lives."""

    def __init__(
        self, model: Any, batch_tokens: int | None = None, work: Work | None = None
    ) -> None:
        self.model = model
        self.config = getattr(model, "config", None)
        on_cpu = device_of(model).type == "cpu"
        self.budget = batch_tokens or (CPU_BATCH_TOKENS if on_cpu else GPU_BATCH_TOKENS)
        self.work = work or Work()
        self._dtypes = {weight.dtype for weight in model.parameters()}
        self._kernels = Kernels(model, output_head(model))
        self._verdicts: dict[str, bool] = {}

    def score(self, requests: Sequence[TokenRequest]) -> Iterator[list[Score]]:
        """Yield the scores of each batch as it finishes."""
        self._check_vocabulary(requests)
        paths = self._candidate_paths()
        switch = rope_switch(self.config) or math.inf
        routes: dict[tuple[ScoringPath, bool], list[int]] = defaultdict(list)
        for index, request in enumerate(requests):
            path = next(path for path in paths if path.accepts(request) and self._trusts(path))
            routes[path, request.input_length > switch].append(index)
        for (path, _), indices in routes.items():
            for scores in self._score_within_memory(path, requests, indices):
                self.work.paths[path.name] += len(scores)
                yield scores

    @cached_property
    def _vocabulary(self) -> int:
        if is_transformers_model(self.model):
            return int(self.model.get_input_embeddings().weight.shape[0])
        with torch.no_grad():
            ids = torch.zeros((1, 2), dtype=torch.long, device=device_of(self.model))
            return call_for_logits(self.model, ids, {}).shape[-1]

    def _check_vocabulary(self, requests: Sequence[TokenRequest]) -> None:
        highest = max((max(part) for request in requests for part in request), default=0)
        if highest >= self._vocabulary:
            raise InputError(
                f"The tokenizer gave token {highest}, but the model has only {self._vocabulary}. "
                "Name the model's own tokenizer with --tokenizer."
            )

    def _candidate_paths(self) -> list[ScoringPath]:
        model = self.model
        general: list[ScoringPath] = [PaddedPath(model, self._vocabulary), PlainPath(model)]
        # A subclass or remote code may do anything in its forward pass, which tuned paths skip.
        is_stock = type(model).__module__.startswith("transformers.models.")
        if is_stock and has_sliceable_head(model):
            if takes_tree_mask(self.config):
                return [TreePath(model), *general]
            on_one_device = len({weight.device for weight in model.parameters()}) == 1
            if model.config.model_type == "t5" and on_one_device:
                return [SharedEncoderPath(model), *general]
        return general

    @property
    def _half_precision(self) -> bool:
        """Trainers often turn on TF32, whose products are no more exact than float16's."""
        matmul = torch.backends.cuda.matmul
        is_tf32 = (
            matmul.fp32_precision == "tf32"
            if hasattr(matmul, "fp32_precision")
            else matmul.allow_tf32
        )
        on_gpu = device_of(self.model).type == "cuda"
        return bool(self._dtypes & {torch.bfloat16, torch.float16}) or (on_gpu and bool(is_tf32))

    @cached_property
    def _plain_probe(self) -> list[float]:
        requests = probe.probe_requests(self._vocabulary)
        batches = self._score_within_memory(PlainPath(self.model), requests, range(len(requests)))
        scores = [score.logprob for (score,) in batches]
        if not is_encoder_decoder(self.config):
            probe.check_is_causal(scores, self._half_precision)
        return scores

    def _trusts(self, path: ScoringPath) -> bool:
        if path.name not in self._verdicts:
            fault = None if isinstance(path, PlainPath) else self._probe(path)
            if fault:
                log.warning(
                    "The %s path failed its probe (%s); using a slower one.", path.name, fault
                )
            self._verdicts[path.name] = not fault
        return self._verdicts[path.name]

    def _probe(self, path: ScoringPath) -> str | None:
        expected = self._plain_probe
        requests = probe.probe_requests(self._vocabulary)
        try:
            # Its own budget: a small one would put each option in a row alone, and hide a leak.
            batches = self._run(path, requests, list(range(len(requests))), CPU_BATCH_TOKENS)
            scores = [score for batch in batches for score in batch]
        except Exception as error:  # whatever the model raises, this path is not for it
            return first_line(error)
        return probe.disagreement(expected, scores, self._half_precision)

    def _run(
        self, path: ScoringPath, requests: Sequence[TokenRequest], indices: list[int], budget: int
    ) -> Iterator[list[Score]]:
        batches = path.score(requests, indices, budget)
        while True:
            # Entered per batch, so that the caller never runs with the model patched.
            with torch.no_grad(), float32_head(self.model):
                if isinstance(path, PlainPath):
                    scores = next(batches, None)
                else:
                    with self._kernels.installed():
                        scores = next(batches, None)
            if scores is None:
                return
            self._check_finite(scores)
            yield scores

    def _check_finite(self, scores: list[Score]) -> None:
        if not all(math.isfinite(score.logprob) for score in scores):
            fix = (
                "It overflows in float16: use --dtype bfloat16 or --dtype float32."
                if torch.float16 in self._dtypes
                else "Try --dtype float32; if that fails too, the weights are damaged."
            )
            raise ZsevalError(f"The model gave a score that is NaN or infinite. {fix}")

    def _score_within_memory(
        self, path: ScoringPath, requests: Sequence[TokenRequest], indices: Sequence[int]
    ) -> Iterator[list[Score]]:
        pending = dict.fromkeys(indices)
        while pending:
            try:
                for scores in self._run(path, requests, list(pending), self.budget):
                    for score in scores:
                        del pending[score.index]
                    yield scores
            except (RuntimeError, MemoryError) as error:
                if not _is_out_of_memory(error):
                    raise
                if self.budget == 1:
                    raise ZsevalError(
                        "Out of memory even on the smallest batch. Use --dtype bfloat16, "
                        "--device auto or a device with more memory."
                    ) from error
                self.budget //= 2
                log.warning("Out of memory; going on with --batch-tokens %d.", self.budget)
            # Only here has the error let go of the failed batch's tensors.
            if pending:
                torch.cuda.empty_cache()
