"""Hold the engine against the plain scorer, on this device."""

import sys
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch

from zseval.backends.local.checks.tolerance import (
    FULL_PRECISION_TOLERANCE,
    HALF_PRECISION_TOLERANCE,
    Tolerance,
    largest_gap,
)
from zseval.backends.local.runner import Runner
from zseval.models.architectures import device_of
from zseval.scoring.backend import Backend
from zseval.scoring.progress import progress_bar
from zseval.types import Score, TokenRequest


@dataclass(frozen=True)
class Verification:
    paths: list[str]
    requests: int
    largest_gap: float
    tolerance: Tolerance
    agrees: bool
    seconds: float
    plain_seconds: float
    peak_bytes: int | None


def _peak_bytes(device: torch.device) -> int | None:
    if device.type == "cuda":
        gpus = range(torch.cuda.device_count())
        return sum(torch.cuda.max_memory_allocated(gpu) for gpu in gpus)
    if sys.platform == "win32":  # it has no `resource` module
        return None
    import resource

    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit


def _collect(batches: Iterable[list[Score]], count: int, how: str) -> tuple[list[float], float]:
    """Run the batches under a progress bar. Give the log-probabilities and the seconds taken."""
    scores = []
    start = time.perf_counter()
    with progress_bar(f"Scoring {count} requests {how}", count) as bar:
        for batch in batches:
            scores += batch
            bar.update(len(batch))
    seconds = time.perf_counter() - start
    return [score.logprob for score in sorted(scores)], seconds


def verify(
    runner: Runner,
    backend: Backend,
    requests: Sequence[TokenRequest],
    tolerance: Tolerance | None = None,
) -> Verification:
    """Compare the back end's scores with the runner's plain ones."""
    # Score one request first, so that neither side's time holds the start-up.
    list(backend.score(requests[:1]))
    fast, seconds = _collect(backend.score(requests), len(requests), "the usual way")
    plain, plain_seconds = _collect(runner.score_plainly(requests), len(requests), "one at a time")
    if tolerance is None:
        is_half = runner.is_half_precision
        tolerance = HALF_PRECISION_TOLERANCE if is_half else FULL_PRECISION_TOLERANCE
    return Verification(
        paths=list(backend.work.paths),
        requests=len(requests),
        largest_gap=largest_gap(fast, plain),
        tolerance=tolerance,
        agrees=tolerance.allows(fast, plain),
        seconds=seconds,
        plain_seconds=plain_seconds,
        peak_bytes=_peak_bytes(device_of(runner.model)),
    )
