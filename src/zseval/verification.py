"""What `zseval verify` does: sample prompts, scored the fast way and the plain way."""

import random
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace

from zseval.backends.llama_cpp.backend import LlamaBackend
from zseval.backends.local.backend import LocalBackend
from zseval.backends.local.checks.tolerance import HALF_PRECISION_TOLERANCE, Tolerance, largest_gap
from zseval.backends.scorers import backend_on_this_machine, open_source, stored_scorer
from zseval.models.info import ModelInfo
from zseval.models.opening import open_files
from zseval.plans.plan import make_plan
from zseval.scoring.encode.encoder import length_limit
from zseval.scoring.progress import progress_bar
from zseval.settings import ModelSettings, TaskSettings
from zseval.types import Score, TokenRequest

# Short and long prompts, some of which share examples.
_PROMPTS = (
    TaskSettings(benchmarks=["sample:csqa", "sample:siqa"], formats="listed", rules="sum", limit=2),
    TaskSettings(
        benchmarks=["sample:hellaswag", "sample:winogrande"], formats="cloze", rules="sum", limit=4
    ),
    TaskSettings(benchmarks="sample:piqa", formats="cloze", rules="sum", limit=4, shots=5),
)
# These count tokens.
_REACH_WITHOUT_A_WINDOW = 2048
_PAST_THE_WINDOW = 128
_STRETCH = 12


def far_reaching_requests(
    tokens: Sequence[int], window: int, limit: int | None
) -> list[TokenRequest]:
    """Make two requests whose scores show how far back the model's attention sees.

    Their context is some of the tokens at random, and is longer than the window. One repeats a
    stretch from outside the window, and one from inside. A model predicts only what it can see.
    """
    reach = window or _REACH_WITHOUT_A_WINDOW
    length = reach + _PAST_THE_WINDOW
    if limit:
        length = min(length, limit - _STRETCH)
    if length < _PAST_THE_WINDOW:  # the sample prompts already reach the limit
        return []
    context = tuple(random.Random(0).choices(tokens, k=length))
    inner_distance = max(_STRETCH, min(reach, length) * 3 // 4)
    starts = (0, length - inner_distance)
    return [TokenRequest(context, context[start : start + _STRETCH]) for start in starts]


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


def verify_model(name: str, settings: ModelSettings) -> tuple[ModelInfo, Verification]:
    """Compare the chosen back end's scores with plain ones that this machine computes."""
    source = open_source(name, settings)
    groups = [group for task in _PROMPTS for group in make_plan(task, settings.tokenize).groups]
    with stored_scorer(source) as scorer, ExitStack() as stack:
        backend = scorer.backend
        if isinstance(backend, LocalBackend | LlamaBackend):
            local = backend
        else:
            own_files = open_files(name, replace(settings, server=None))
            local = stack.enter_context(closing(backend_on_this_machine(own_files)))

        requests = list(dict.fromkeys(scorer.encoder.encode(groups).requests))
        if not backend.info.is_encoder_decoder:
            tokens = sorted({token for request in requests for token in request.continuation})
            limit = length_limit(backend.info, settings.max_length)
            requests += far_reaching_requests(tokens, local.attention_window, limit)

        # Score one request first, so that neither side's time holds the start-up.
        list(backend.score(requests[:1]))
        count = len(requests)
        fast, seconds = _collect(backend.score(requests), count, "the usual way")
        paths = list(backend.work.paths)
        plain, plain_seconds = _collect(local.score_plainly(requests), count, "one at a time")

        # A server's precision is unknown.
        tolerance = HALF_PRECISION_TOLERANCE if settings.server else local.tolerance
        return backend.info, Verification(
            paths=paths,
            requests=count,
            largest_gap=largest_gap(fast, plain),
            tolerance=tolerance,
            agrees=tolerance.allows(fast, plain),
            seconds=seconds,
            plain_seconds=plain_seconds,
            peak_bytes=local.peak_bytes(),
        )
