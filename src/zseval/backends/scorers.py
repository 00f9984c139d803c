"""Choose a model's back end, and put a Scorer on it.

Each back end is imported only when it is chosen, since its libraries take seconds to import.
"""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from zseval.backends.llama_cpp.backend import LlamaBackend
from zseval.backends.local.history import History, HistoryKeeper
from zseval.errors import InputError
from zseval.extras import import_extra
from zseval.models.checkpoint_files import CheckpointSource
from zseval.models.files.location import without_hub_kernels
from zseval.models.gguf.source import GgufSource
from zseval.models.opening import open_files
from zseval.models.stored import StoredModel
from zseval.scoring.backend import Backend
from zseval.scoring.encode.encoder import RequestEncoder
from zseval.scoring.encode.encoder_cache import EncoderCache
from zseval.scoring.scorer import Scorer
from zseval.settings import ModelSettings

if TYPE_CHECKING:
    from zseval.backends.local.backend import LocalBackend


log = logging.getLogger(__name__)


def open_source(name: str, settings: ModelSettings) -> StoredModel:
    if settings.loader is not None:
        return CheckpointSource(name, settings)
    if settings.autocast:
        raise InputError(
            "--autocast is for --loader and for a model in memory. For this one, give --dtype."
        )
    if settings.server is None:
        return open_files(name, settings)
    from zseval.backends.servers.source import ServedSource

    return ServedSource(name, settings)


def _backend_for(source: StoredModel) -> Backend:
    if source.settings.server:
        from zseval.backends.servers.backend import ServerBackend
        from zseval.backends.servers.source import ServedSource

        assert isinstance(source, ServedSource)
        return ServerBackend(source)
    if source.settings.workers:
        import_extra("ray", "ray")
        from zseval.backends.workers import RayBackend

        return RayBackend(source)
    return backend_on_this_machine(source)


def backend_on_this_machine(source: StoredModel) -> "LlamaBackend | LocalBackend":
    if isinstance(source, GgufSource):
        return LlamaBackend(source)
    from zseval.backends.local.backend import LocalBackend
    from zseval.models.source import ModelSource

    assert isinstance(source, ModelSource)
    return LocalBackend.stored(source)


def stored_encoder(source: StoredModel, encoders: EncoderCache) -> RequestEncoder:
    """Give a stored model's encoder, which may be an earlier model's, with its tokens."""
    key = source.tokenizer_key
    tokenizer = encoders.tokenizer_for(key)
    if tokenizer is None:
        tokenizer = source.load_tokenizer()
    return encoders.encoder_for(key, tokenizer, source.info("cpu"), source.settings)


@contextmanager
def stored_scorer(source: StoredModel, encoders: EncoderCache | None = None) -> Iterator[Scorer]:
    """Yield a Scorer for a stored model."""
    if isinstance(source, CheckpointSource):
        with _loaded_scorer(source, encoders) as scorer:
            yield scorer
        return
    encoder = stored_encoder(source, encoders or EncoderCache())
    with without_hub_kernels(), closing(_backend_for(source)) as backend:
        yield Scorer(backend, encoder, source.settings)


@contextmanager
def _loaded_scorer(source: CheckpointSource, encoders: EncoderCache | None) -> Iterator[Scorer]:
    """Score what the user's loader gives as any model in memory, under its file's name."""
    import torch

    from zseval.models.devices import choose_device

    settings = source.settings
    device = choose_device(settings.device)
    log.info("Loading %s", source.name)
    model, tokenizer = source.load(torch.device("cuda" if device == "auto" else device))
    if settings.tokenizer is None:
        settings = replace(settings, tokenizer=tokenizer)
    if settings.device == "auto":
        settings = replace(settings, device=None)
    with live_scorer(model, settings, encoders) as scorer, closing(scorer.backend) as backend:
        backend.info = replace(
            backend.info, id=source.name, weights=source.weights, setup_sha256=source.setup_hash()
        )
        yield scorer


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
    import torch

    from zseval.backends.local.backend import LocalBackend
    from zseval.backends.ranks.backend import RanksBackend
    from zseval.backends.ranks.group import together
    from zseval.models.live import borrowed, describe, tokenizer_key

    encoders = encoders or EncoderCache()
    autocast = getattr(torch, settings.autocast) if settings.autocast else None
    with ExitStack() as stack:
        ranks = stack.enter_context(together()) if distributed else None
        inner = stack.enter_context(borrowed(model, autocast, distributed))
        key = tokenizer_key(inner, settings)
        info, tokenizer = describe(inner, settings, encoders.tokenizer_for(key))
        encoder = encoders.encoder_for(key, tokenizer, info, settings)
        history = histories.history_of(inner) if histories else History()
        local = LocalBackend(info, lambda: inner, settings.batch_tokens, history)
        if ranks is None:
            yield Scorer(local, encoder, settings, history.kept)
        else:
            shared = RanksBackend(local, inner, ranks)
            stack.enter_context(shared.in_step())
            yield Scorer(shared, encoder, settings, history.kept)
