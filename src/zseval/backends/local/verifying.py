"""Hold the engine against the plain scorer, on this device."""

import sys
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch

from zseval.backends.local.runner import Runner
from zseval.models.architectures import device_of
from zseval.scoring.backend import Backend
from zseval.types import Score, TokenRequest

# The largest gap in a request's log-probability: this much, and this share of its size.
FULL_PRECISION_GAP = (1e-3, 1e-4)
HALF_PRECISION_GAP = (0.5, 0.02)


@dataclass(frozen=True)
class Verification:
    paths: list[str]
    requests: int
    largest_gap: float
    agrees: bool
    seconds: float
    plain_seconds: float
    peak_bytes: int


def _peak_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return sum(map(torch.cuda.max_memory_allocated, range(torch.cuda.device_count())))
    import resource  # which Windows lacks

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


def _timed(batches: Iterable[list[Score]]) -> tuple[float, list[float]]:
    start = time.perf_counter()
    logprobs = [score.logprob for score in sorted(chain.from_iterable(batches))]
    return time.perf_counter() - start, logprobs


def verify(
    runner: Runner,
    backend: Backend,
    requests: Sequence[TokenRequest],
    allowed: tuple[float, float] | None = None,
) -> Verification:
    """`runner` gives the plain scores that `backend` is held against."""
    _timed(backend.score(requests[:1]))  # so that neither side's time holds the start-up
    seconds, fast = _timed(backend.score(requests))
    plain_seconds, plain = _timed(runner.score_plainly(requests))
    fixed, share = allowed or (
        HALF_PRECISION_GAP if runner.is_half_precision else FULL_PRECISION_GAP
    )
    gaps = np.abs(np.subtract(fast, plain))
    return Verification(
        paths=list(backend.work.paths),
        requests=len(requests),
        largest_gap=float(gaps.max()),
        agrees=bool((gaps <= fixed + share * np.abs(plain)).all()),
        seconds=seconds,
        plain_seconds=plain_seconds,
        peak_bytes=_peak_bytes(device_of(runner.model))
        if sys.platform != "win32" or torch.cuda.is_initialized()
        else 0,
    )
