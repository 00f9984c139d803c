"""Score token requests on a loaded model: choose paths, probe them, and stay within memory."""

import logging
import math
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import torch

from zseval.backends.local import probe
from zseval.backends.local.forward import call_for_logits
from zseval.backends.local.head import Head, output_head
from zseval.backends.local.kernels import Kernels, is_untouched
from zseval.backends.local.lanes import Lane, as_defined, halves, side_by_side
from zseval.backends.local.paths.fork import ForkPath
from zseval.backends.local.paths.padded import PaddedPath
from zseval.backends.local.paths.path import Computed, ScoringPath
from zseval.backends.local.paths.plain import PlainPath
from zseval.backends.local.paths.shared_encoder import SharedEncoderPath
from zseval.backends.local.paths.tree import TreePath
from zseval.backends.local.process import is_tuned
from zseval.errors import InputError, ZsevalError, first_line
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
from zseval.scoring.sharing import sorted_entries
from zseval.types import Score, TokenRequest

log = logging.getLogger(__name__)

CPU_BATCH_TOKENS = 2560  # every batch reads all the weights; a larger one outgrows the cache
GPU_BATCH_TOKENS = 16_384
_PROBE_TRIES = 3  # where memory runs out


def _out_of_memory() -> ZsevalError:
    return ZsevalError(
        "Out of memory even on the smallest batch. Use --dtype bfloat16, --device auto or a "
        "device with more memory."
    )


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
        self._faults: dict[str, str | None] = {}  # by path, once it has been considered

    def score(self, requests: Sequence[TokenRequest]) -> Iterator[list[Score]]:
        """Yield the scores of each batch as it finishes."""
        self._check_vocabulary(requests)
        regime_of = rope_regimes(self.config)
        routes: dict[tuple[int, ScoringPath], list[int]] = defaultdict(list)
        for index, request in enumerate(requests):
            regime = regime_of(request.input_length)
            path = next(p for p in self._paths if self._trusts(p) and p.accepts(request, regime))
            routes[regime, path].append(index)
        if any(isinstance(path, PaddedPath) for _, path in routes):
            reasons = dict.fromkeys(filter(None, self._faults.values())) or [
                "the input is too long"
            ]
            log.warning("Using padded batches, which are slower: %s.", "; ".join(reasons))
        # Dynamic RoPE keeps its longest input's frequencies until it meets a short one.
        if regime_of(sys.maxsize):
            self._logprobs(self._paths[-1], [TokenRequest((0,), (0,))], 1)
        for (_, path), indices in sorted(routes.items(), key=lambda route: route[0][0]):
            for scores, tokens in self._score_within_memory(path, requests, indices):
                self.work.paths[path.name] += len(scores)
                self.work.tokens += tokens
                self.work.kernels |= set() if isinstance(path, PlainPath) else self._kernels.names
                yield scores

    def score_plainly(self, requests: Sequence[TokenRequest]) -> Iterator[list[Score]]:
        """One forward pass per request, with none of the faster ways."""
        return (
            scores for scores, _ in self._run(self._paths[-1], requests, range(len(requests)), 1)
        )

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

    @cached_property
    def _paths(self) -> list[ScoringPath]:
        """Fastest first."""
        kinds: list[type[ScoringPath]] = (
            [SharedEncoderPath] if is_encoder_decoder(self.config) else [TreePath, ForkPath]
        )
        if not is_stock(self.model):
            self._faults = {
                kind.name: "its class is not one of transformers' own" for kind in kinds
            }
        head = Head(self.model, self._vocabulary)
        return [kind(self.model, head) for kind in (*kinds, PaddedPath, PlainPath)]

    @property
    def is_half_precision(self) -> bool:
        """Trainers often turn on TF32, whose products are no more exact than float16's."""
        device = device_of(self.model).type
        is_half = bool(self._dtypes & {torch.bfloat16, torch.float16})
        return is_half or torch.is_autocast_enabled(device) or (device == "cuda" and uses_tf32())

    def _logprobs(
        self, path: ScoringPath, requests: Sequence[TokenRequest], budget: int
    ) -> list[float]:
        """For the probe, whose budget is its own. A lack of memory says nothing about a path."""
        for _ in range(_PROBE_TRIES):
            try:
                batches = self._run(path, requests, range(len(requests)), budget)
                return [
                    score.logprob for score in sorted(s for scores, _ in batches for s in scores)
                ]
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
            torch.cuda.empty_cache()
        raise _out_of_memory()

    @cached_property
    def _plain_probe(self) -> list[float]:
        scores = self._logprobs(self._paths[-1], probe.probe_requests(self._vocabulary), 1)
        self._check_finite(scores)
        if not is_encoder_decoder(self.config):
            probe.check_is_causal(scores, self.is_half_precision)
        return scores

    def _trusts(self, path: ScoringPath) -> bool:
        if path.name not in self._faults:
            with as_defined(self.model):
                objection = path.objection()
            self._faults[path.name] = objection or self._probe(path)
        return not self._faults[path.name]

    def _probe(self, path: ScoringPath) -> str | None:
        expected, half = self._plain_probe, self.is_half_precision
        if isinstance(path, PlainPath):
            return None
        asked, others = (probe.probe_requests(self._vocabulary, own) for own in (False, True))
        # Other tokens go to other experts, whose batches then have other shapes.
        has_experts = any(hasattr(module, "experts") for module in self.model.modules())
        try:
            together = self._logprobs(path, asked, CPU_BATCH_TOKENS)
            fault = (
                probe.disagreement(expected, together, half)
                or probe.disagreement(
                    expected, self._logprobs(path, asked, probe.SMALL_BUDGET), half
                )
                or (
                    half
                    and probe.leak(
                        together, self._logprobs(path, others, CPU_BATCH_TOKENS), has_experts
                    )
                )
            )
        except ZsevalError:
            raise
        except Exception as error:  # whatever the model raises, this path is not for it
            fault = first_line(error)
        if fault:
            log.info("The %s path failed its probe (%s).", path.name, fault)
        return f"the {path.name} path failed its probe" if fault else None

    @property
    def _may_take_two_lanes(self) -> bool:
        """Lanes set torch's threads for the process, and half precision would round by them."""
        return (
            is_tuned()
            and torch.get_num_threads() % 2 == 0
            and not self.is_half_precision
            and all(weight.is_cpu for weight in self.model.parameters())
            and all(map(is_untouched, self.model.modules()))
        )

    def _run(
        self,
        path: ScoringPath,
        requests: Sequence[TokenRequest],
        indices: Iterable[int],
        budget: int,
        may_split: bool = False,
    ) -> Iterator[Computed]:
        entries = sorted_entries(requests, indices, decoder_start(self.model))
        lane = Lane(path, None if isinstance(path, PlainPath) else self._kernels)
        parts = halves(entries, budget) if may_split else [entries]
        if len(parts) == 1:
            return lane.score(entries, budget)
        self.work.kernels.add("two-lanes")
        return side_by_side([lane.twin().score(part, budget) for part in parts])

    def _check_finite(self, logprobs: Iterable[float]) -> None:
        if not all(map(math.isfinite, logprobs)):
            fix = (
                "It overflows in float16: use --dtype bfloat16 or --dtype float32."
                if torch.float16 in self._dtypes
                else "Try --dtype float32; if that fails too, the weights are damaged."
            )
            raise ZsevalError(f"The model gave a score that is NaN or infinite. {fix}")

    def _score_within_memory(
        self, path: ScoringPath, requests: Sequence[TokenRequest], indices: Sequence[int]
    ) -> Iterator[Computed]:
        pending = dict.fromkeys(indices)
        may_split = not isinstance(path, PaddedPath | PlainPath) and self._may_take_two_lanes
        while pending:
            try:
                for computed in self._run(path, requests, list(pending), self.budget, may_split):
                    self._check_finite(score.logprob for score in computed.scores)
                    for score in computed.scores:
                        del pending[score.index]
                    yield computed
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                if self.budget == 1:
                    raise _out_of_memory() from error
                self.budget //= 2
                log.warning("Out of memory; going on with --batch-tokens %d.", self.budget)
            # Only here has the error let go of the failed batch's tensors.
            if pending:
                torch.cuda.empty_cache()
