"""What `zseval verify` does: sample prompts, scored the fast way and the plain way."""

from dataclasses import replace

from zseval.backends.local.backend import LocalBackend
from zseval.backends.local.verification import HALF_PRECISION_TOLERANCE, Verification, verify
from zseval.backends.scorers import open_source, stored_scorer
from zseval.models.info import ModelInfo
from zseval.models.source import ModelSource
from zseval.prompts.plan import make_plan
from zseval.settings import ModelSettings, TaskSettings

# Short and long prompts, some of which share examples.
_PROMPTS = (
    TaskSettings(benchmarks=["sample:csqa", "sample:siqa"], formats="listed", rules="sum", limit=2),
    TaskSettings(
        benchmarks=["sample:hellaswag", "sample:winogrande"], formats="cloze", rules="sum", limit=4
    ),
    TaskSettings(benchmarks="sample:piqa", formats="cloze", rules="sum", limit=4, shots=5),
)


def verify_model(name: str, settings: ModelSettings) -> tuple[ModelInfo, Verification]:
    source = open_source(name, settings)
    groups = [group for task in _PROMPTS for group in make_plan(task, settings.tokenize).groups]
    with stored_scorer(source) as scorer:
        requests = list(dict.fromkeys(scorer.encoder.encode(groups).requests))
        backend = scorer.backend
        own_files = ModelSource(name, replace(settings, server=None))
        local = backend if isinstance(backend, LocalBackend) else LocalBackend.stored(own_files)
        allowed = HALF_PRECISION_TOLERANCE if settings.server else None  # its precision is unknown
        return backend.info, verify(local.runner, backend, requests, allowed)
