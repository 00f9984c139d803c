"""Borrow a model that is in memory, and give it back as it was."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import Any, ClassVar
from unittest.mock import patch
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import nn

from zseval.core import InputError, Record, RequestGroup, Score
from zseval.engine.adapters import acts_through_wrapper
from zseval.engine.location import locate_tokenizer
from zseval.engine.packing import TokenRequest
from zseval.engine.plain import device_of
from zseval.engine.runner import Runner
from zseval.engine.scorer import LocalScorer
from zseval.engine.source import load_tokenizer
from zseval.engine.tokenising import RequestEncoder
from zseval.options import ModelOptions


def unwrapped(model: Any) -> Any:
    """The model inside torch.compile, DDP and PEFT. LoRA's layers stay in it."""
    if isinstance(model, nn.parallel.DistributedDataParallel | nn.DataParallel):
        return unwrapped(model.module)
    if "_orig_mod" in model._modules:
        return unwrapped(model._orig_mod)
    if type(model).__name__.startswith("PeftModel") and not acts_through_wrapper(model):
        return unwrapped(model.get_base_model())
    return model


@contextmanager
def modes_restored(model: nn.Module) -> Iterator[None]:
    """Each module gets its own mode back: some may be frozen in a model that trains."""
    modes = {module: module.training for module in model.modules()}
    try:
        yield
    finally:
        model.train(modes[model])
        for module, training in modes.items():
            module.training = training


@contextmanager
def borrowed(model: nn.Module) -> Iterator[Any]:
    """Yield the unwrapped model, ready to score. Its modes and all generators come back."""
    inner = unwrapped(model)
    gpus = {weight.device.index for weight in inner.parameters() if weight.is_cuda}
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        stack.enter_context(torch.random.fork_rng(sorted(gpus), device_type="cuda"))
        stack.enter_context(modes_restored(inner))
        # Batches change shape, and each new shape would be compiled.
        stack.enter_context(torch.compiler.set_stance("force_eager"))
        # Autocast would round the head's output, whether it is ambient or accelerate's.
        stack.enter_context(torch.autocast(device_of(inner).type, enabled=False))
        if "_original_forward" in vars(inner):
            stack.enter_context(patch.object(inner, "forward", inner._original_forward))
        yield inner.eval()


def name_of(model: nn.Module) -> str:
    inner = unwrapped(model)
    return getattr(inner, "name_or_path", None) or type(inner).__name__


class _LiveEngine:
    def __init__(self, model: Any, batch_tokens: int | None) -> None:
        self.model = model
        self.runner = Runner(model, batch_tokens)

    def score(self, requests: Sequence[TokenRequest]) -> Iterator[list[Score]]:
        return self.runner.score(requests)

    def describe(self) -> Record:
        weights = list(self.model.parameters())
        return {
            "id": name_of(self.model),
            **dict.fromkeys(("revision", "weights", "base", "adapter_weights", "setup_sha256")),
            "dequantised": False,
            "family": getattr(self.runner.config, "model_type", type(self.model).__name__),
            "parameters": sum(weight.numel() for weight in weights),
            "dtype": _dtype_name(self.model),
            "device": str(device_of(self.model)),
            "paths": dict(self.runner.path_counts),
            "workers": [],
        }


class _RememberingEncoder(RequestEncoder):
    """Keeps each tokenizer's last result, since a training loop asks for it again and again."""

    _last: ClassVar[WeakKeyDictionary[Any, tuple[Any, list[TokenRequest], Counter[str]]]] = (
        WeakKeyDictionary()
    )

    def encode(self, groups: Sequence[RequestGroup]) -> list[TokenRequest]:
        tokenizer = self.tokenizer
        state = (len(tokenizer), tokenizer.special_tokens_map, tokenizer.chat_template, self._start)
        key = (groups, state, self.chat, self.system, self.seq2seq, self.limit)
        if tokenizer not in self._last or self._last[tokenizer][0] != key:
            self._last[tokenizer] = (key, super().encode(groups), self.counts)
        _, requests, self.counts = self._last[tokenizer]
        return requests


@lru_cache(maxsize=4)
def _named_tokenizer(name: str, trust_remote_code: bool) -> Any:
    return load_tokenizer(locate_tokenizer(name), trust_remote_code)


def _dtype_name(model: nn.Module) -> str:
    return str(next(model.parameters(), torch.empty(0)).dtype).removeprefix("torch.")


def _check_options(model: nn.Module, options: ModelOptions) -> None:
    device = device_of(model)
    if options.dtype not in (None, _dtype_name(model)) or options.device not in (
        None,
        device.type,
        str(device),
    ):
        raise InputError(
            f"A model in memory is scored as it is, here in {_dtype_name(model)} on {device}. "
            "Drop dtype= and device=, or call model.to(...) first."
        )
    if options.revision or options.workers:
        raise InputError("revision= and workers= are for stored models. Drop them, or pass a path.")


@contextmanager
def live_scorer(
    model: Any, tokenizer: Any, options: ModelOptions, progress: bool
) -> Iterator[LocalScorer]:
    """Never cached: the weights may have changed since the last call."""
    if not isinstance(model, nn.Module):
        raise InputError(f"The model must be a name, a path or an nn.Module, not {type(model)}.")
    with borrowed(model) as inner:
        _check_options(inner, options)
        if tokenizer is None:
            if not (name := options.tokenizer or getattr(inner, "name_or_path", None)):
                raise InputError("This model does not name its tokenizer. Pass tokenizer=.")
            tokenizer = _named_tokenizer(name, options.trust_remote_code)
        config = getattr(inner, "config", None)
        encoder = _RememberingEncoder(tokenizer, config, options.chat, options.system)
        yield LocalScorer(encoder, _LiveEngine(inner, options.batch_tokens), None, progress)
