"""What `zseval verify` does: sample prompts, scored the fast way and the plain way."""

import random
from collections.abc import Sequence
from dataclasses import replace

from zseval.backends.local.backend import LocalBackend
from zseval.backends.local.checks.tolerance import HALF_PRECISION_TOLERANCE
from zseval.backends.local.checks.verification import Verification, verify
from zseval.backends.scorers import open_source, stored_scorer
from zseval.models.architectures import attention_window
from zseval.models.info import ModelInfo
from zseval.models.source import ModelSource
from zseval.plans.plan import make_plan
from zseval.scoring.encode.encoder import length_limit
from zseval.settings import ModelSettings, TaskSettings
from zseval.types import TokenRequest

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


def verify_model(name: str, settings: ModelSettings) -> tuple[ModelInfo, Verification]:
    source = open_source(name, settings)
    groups = [group for task in _PROMPTS for group in make_plan(task, settings.tokenize).groups]
    with stored_scorer(source) as scorer:
        requests = list(dict.fromkeys(scorer.encoder.encode(groups).requests))
        backend = scorer.backend
        own_files = ModelSource(name, replace(settings, server=None))
        local = backend if isinstance(backend, LocalBackend) else LocalBackend.stored(own_files)
        if not backend.info.is_encoder_decoder:
            tokens = sorted({token for request in requests for token in request.continuation})
            window = attention_window(local.runner.config)
            limit = length_limit(backend.info, settings.max_length)
            requests += far_reaching_requests(tokens, window, limit)
        allowed = HALF_PRECISION_TOLERANCE if settings.server else None  # its precision is unknown
        return backend.info, verify(local.runner, backend, requests, allowed)
