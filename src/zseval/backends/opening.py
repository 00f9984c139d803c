"""Choose a model's back end, and put a Scorer on it."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import torch

from zseval.backends.local.backend import LocalBackend
from zseval.backends.servers.backend import ServerBackend
from zseval.backends.servers.source import ServedSource
from zseval.errors import import_extra
from zseval.models.live import borrowed, describe
from zseval.models.source import ModelSource
from zseval.scoring.backend import Backend
from zseval.scoring.scorer import Scorer
from zseval.scoring.tokenising import RequestEncoder
from zseval.settings import ModelSettings


def open_source(name: str, settings: ModelSettings) -> ModelSource:
    if settings.server is None:
        return ModelSource(name, settings)
    return ServedSource(name, settings)


def _backend_for(source: ModelSource) -> Backend:
    if isinstance(source, ServedSource):
        return ServerBackend(source)
    if source.settings.workers:
        import_extra("ray", "ray")
        from zseval.backends.workers import RayBackend

        return RayBackend(source)
    return LocalBackend.stored(source)


@contextmanager
def stored_scorer(source: ModelSource) -> Iterator[Scorer]:
    tokenizer = source.load_tokenizer()
    with closing(_backend_for(source)) as backend:
        yield Scorer(
            backend, RequestEncoder(tokenizer, backend.info, source.settings), source.settings
        )


@contextmanager
def live_scorer(
    model: Any, settings: ModelSettings, autocast: torch.dtype | None = None
) -> Iterator[Scorer]:
    with borrowed(model, autocast) as inner:
        info, tokenizer = describe(inner, settings)
        backend = LocalBackend(info, lambda: inner, settings.batch_tokens)
        yield Scorer(backend, RequestEncoder(tokenizer, info, settings), settings)
