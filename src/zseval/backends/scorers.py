"""Choose a model's back end, and put a Scorer on it."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import torch

from zseval.backends.local.backend import LocalBackend
from zseval.backends.local.checks.history import HistoryKeeper
from zseval.backends.ranks.backend import RanksBackend
from zseval.backends.ranks.group import together
from zseval.backends.servers.backend import ServerBackend
from zseval.backends.servers.source import ServedSource
from zseval.errors import InputError, import_extra
from zseval.models.live import borrowed, describe, tokenizer_key
from zseval.models.loader import without_hub_kernels
from zseval.models.source import ModelSource
from zseval.scoring.backend import Backend
from zseval.scoring.encode.encoder import RequestEncoder
from zseval.scoring.encode.encoder_cache import EncoderCache
from zseval.scoring.scorer import Scorer
from zseval.settings import ModelSettings


def open_source(name: str, settings: ModelSettings) -> ModelSource:
    if settings.autocast:
        raise InputError("autocast= is for a model in memory. For a stored one, pass dtype=.")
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


def stored_encoder(source: ModelSource, encoders: EncoderCache) -> RequestEncoder:
    """Give a stored model's encoder, which may be an earlier model's, with its tokens."""
    key = source.tokenizer_key
    tokenizer = encoders.tokenizer_for(key)
    if tokenizer is None:
        tokenizer = source.load_tokenizer()
    return encoders.encoder_for(key, tokenizer, source.info("cpu"), source.settings)


@contextmanager
def stored_scorer(source: ModelSource, encoders: EncoderCache | None = None) -> Iterator[Scorer]:
    """Yield a Scorer for a stored model."""
    encoder = stored_encoder(source, encoders or EncoderCache())
    with without_hub_kernels(), closing(_backend_for(source)) as backend:
        yield Scorer(backend, encoder, source.settings)


@contextmanager
def live_scorer(
    model: Any,
    settings: ModelSettings,
    encoders: EncoderCache | None = None,
    distributed: bool = False,
    histories: HistoryKeeper | None = None,
) -> Iterator[Scorer]:
    """Yield a Scorer for a model in memory, which comes back as it was.

    If `distributed`, every rank must call this, and they share the work. With `histories`, what an
    earlier call's checks showed of this model is not shown again.
    """
    encoders = encoders or EncoderCache()
    autocast = getattr(torch, settings.autocast) if settings.autocast else None
    with ExitStack() as stack:
        ranks = stack.enter_context(together()) if distributed else None
        inner = stack.enter_context(borrowed(model, autocast, distributed))
        key = tokenizer_key(inner, settings)
        info, tokenizer = describe(inner, settings, encoders.tokenizer_for(key))
        encoder = encoders.encoder_for(key, tokenizer, info, settings)
        history = histories.history_of(inner) if histories else None
        local = LocalBackend(info, lambda: inner, settings.batch_tokens, history)
        if ranks is None:
            yield Scorer(local, encoder, settings)
        else:
            shared = RanksBackend(local, inner, ranks)
            stack.enter_context(shared.in_step())
            yield Scorer(shared, encoder, settings)
