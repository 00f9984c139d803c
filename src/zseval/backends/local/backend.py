"""The back end that runs a model in this process."""

import gc
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from typing_extensions import Self

from zseval.backends.local import transfers
from zseval.backends.local.checks.peak_memory import peak_bytes_of_process
from zseval.backends.local.checks.tolerance import (
    FULL_PRECISION_TOLERANCE,
    HALF_PRECISION_TOLERANCE,
    Tolerance,
)
from zseval.backends.local.history import History
from zseval.backends.local.runner import Runner
from zseval.models.architectures import attention_window, device_of
from zseval.models.devices import choose_device
from zseval.models.info import ModelInfo
from zseval.scoring.backend import Work
from zseval.types import Score, TokenRequest

if TYPE_CHECKING:
    from zseval.models.source import ModelSource


class LocalBackend:
    def __init__(
        self,
        info: ModelInfo,
        load: Callable[[], Any],
        batch_tokens: int | None,
        history: History | None = None,
    ) -> None:
        """Keep `load` for later: the model is not needed until a request misses the cache."""
        self.info = info
        self.work = Work()
        self._load = load
        self._batch_tokens = batch_tokens
        self._history = history
        self._runner: Runner | None = None

    @classmethod
    def stored(cls, source: "ModelSource") -> Self:
        from zseval.models.loader import load_model  # imports transformers

        info = source.info(choose_device(source.settings.device))
        load = partial(load_model, source, info.device, info.dtype)
        if not source.is_quantised:
            return cls(info, load, source.settings.batch_tokens)
        # Only the loaded model tells which cached scores are its own, so it is loaded at once.
        model = load()
        info = info.with_cache_key(source.cache_key(info.device, model))
        backend = cls(info, load, source.settings.batch_tokens)
        backend._runner = Runner(model, source.settings.batch_tokens, backend.work)
        return backend

    @property
    def runner(self) -> Runner:
        if self._runner is None:
            self._runner = Runner(self._load(), self._batch_tokens, self.work, self._history)
        return self._runner

    def works_in_background(self) -> bool:
        # The device "auto" spreads a model over the GPUs.
        device = "cuda" if self.info.device == "auto" else self.info.device
        return transfers.works_in_background(torch.device(device))

    def score(self, requests: Sequence[TokenRequest]) -> Iterator[list[Score]]:
        yield from self.runner.score(requests)
        self._note_precision()

    def score_without_waiting(
        self, requests: Sequence[TokenRequest], has_other_work: Callable[[], bool]
    ) -> Iterator[list[Score]]:
        yield from self.runner.score(requests, has_other_work)
        self._note_precision()

    # For `zseval verify`

    def score_plainly(self, requests: Sequence[TokenRequest]) -> Iterator[list[Score]]:
        return self.runner.score_plainly(requests)

    @property
    def tolerance(self) -> Tolerance:
        is_half = self.runner.is_half_precision
        return HALF_PRECISION_TOLERANCE if is_half else FULL_PRECISION_TOLERANCE

    @property
    def attention_window(self) -> int:
        return attention_window(self.runner.config)

    def peak_bytes(self) -> int | None:
        if device_of(self.runner.model).type == "cuda":
            gpus = range(torch.cuda.device_count())
            return sum(torch.cuda.max_memory_allocated(gpu) for gpu in gpus)
        return peak_bytes_of_process()

    def _note_precision(self) -> None:
        """Record what a bare module computes in, which only running it shows."""
        if torch.is_autocast_enabled(device_of(self.runner.model).type):
            return  # a run records autocast by itself
        if dtype := self.runner.dtype_of_products:
            self.info = replace(self.info, dtype=dtype)

    def close(self) -> None:
        if self._runner:
            self._runner = None
            gc.collect()
            torch.cuda.empty_cache()
