"""Borrow a model that is in memory, and give it back as it was."""

import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from zseval.errors import InputError
from zseval.models.adapters import acts_through_wrapper, virtual_tokens
from zseval.models.architectures import device_of, is_encoder_decoder, position_limit
from zseval.models.info import ModelInfo
from zseval.models.location import locate_tokenizer
from zseval.models.source import load_tokenizer
from zseval.patches import replaced
from zseval.settings import ModelSettings


def unwrapped(model: Any) -> Any:
    """The model inside torch.compile, DDP and PEFT. LoRA's layers stay in it."""
    if isinstance(model, nn.parallel.DistributedDataParallel | nn.DataParallel):
        return unwrapped(model.module)
    if (compiled := dict(model.named_children()).get("_orig_mod")) is not None:
        return unwrapped(compiled)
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


def refuse_sharded(model: nn.Module) -> None:
    """A forward pass on one rank would wait for the others for ever."""
    parts = (*model.modules(), *model.parameters())
    kinds = {kind.__name__ for part in {type(part) for part in parts} for kind in part.__mro__}
    is_split = kinds & {"DTensor", "FullyShardedDataParallel", "FSDPModule", "FlatParameter"}
    if is_split or (getattr(model, "tp_size", None) or 1) > 1:
        raise InputError(
            "This model is split over processes, by FSDP or tensor parallelism, and zseval scores "
            "in one. Save a checkpoint, and score that with `zseval run FOLDER`."
        )


@contextmanager
def borrowed(model: Any, autocast: torch.dtype | None = None) -> Iterator[Any]:
    """Yield the unwrapped model, ready to score. Its modes and all generators come back."""
    if not isinstance(model, nn.Module):
        raise InputError(f"The model must be a name, a path or an nn.Module, not {type(model)}.")
    refuse_sharded(model)
    inner = unwrapped(model)
    gpus = {weight.device.index for weight in inner.parameters() if weight.is_cuda}
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        stack.enter_context(torch.random.fork_rng(sorted(gpus), device_type="cuda"))
        stack.enter_context(modes_restored(inner))
        # Batches change shape, and each new shape would be compiled.
        stack.enter_context(torch.compiler.set_stance("force_eager"))
        # Only the autocast that is asked for holds, not an ambient one or accelerate's.
        stack.enter_context(torch.autocast(device_of(inner).type, autocast, enabled=bool(autocast)))
        if "_original_forward" in vars(inner):
            stack.enter_context(replaced(inner, "forward", inner._original_forward))
        yield inner.eval()


def _dtype_name(model: nn.Module) -> str:
    return str(next(model.parameters(), torch.empty(0)).dtype).removeprefix("torch.")


def _check_settings(model: nn.Module, settings: ModelSettings) -> None:
    device, dtype = device_of(model), _dtype_name(model)
    if settings.dtype not in (None, dtype) or settings.device not in (
        None,
        device.type,
        str(device),
    ):
        raise InputError(
            f"A model in memory is scored as it is, here in {dtype} on {device}. "
            "Drop dtype= and device=, or call model.to(...) first."
        )
    if settings.revision or settings.workers or settings.server:
        raise InputError(
            "revision=, workers= and server= are for stored models. Drop them, or pass a path."
        )


_located = lru_cache(maxsize=4)(locate_tokenizer)  # a training loop should ask the Hub once


def describe(model: nn.Module, settings: ModelSettings) -> tuple[ModelInfo, Any]:
    """The model's description and its tokenizer. It has no cache key, since weights may change."""
    _check_settings(model, settings)
    tokenizer = settings.loaded_tokenizer
    if tokenizer is not None:
        name = tokenizer.name_or_path
    elif name := settings.tokenizer_name or getattr(model, "name_or_path", None):
        location = locate_tokenizer(name) if Path(name).expanduser().exists() else _located(name)
        tokenizer = load_tokenizer(location, settings.trust_remote_code)
    else:
        raise InputError("This model does not name its tokenizer. Pass tokenizer=.")
    config = getattr(model, "config", None)
    info = ModelInfo(
        id=getattr(model, "name_or_path", None) or type(model).__name__,
        family=getattr(config, "model_type", type(model).__name__),
        parameters=sum(weight.numel() for weight in model.parameters()),
        dtype=_dtype_name(model),
        device=str(device_of(model)),
        tokenizer=name or None,
        is_encoder_decoder=is_encoder_decoder(config),
        length_limit=position_limit(config, virtual_tokens(model)),
    )
    return info, tokenizer
