"""Borrow a model that is in memory, and give it back as it was."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn

from zseval.errors import InputError
from zseval.models.adapters import acts_through_wrapper, virtual_tokens
from zseval.models.architectures import (
    device_of,
    dtype_of,
    is_encoder_decoder,
    lm_evals_limit,
    module_limit,
    quantisation_name,
)
from zseval.models.files.location import locate_tokenizer
from zseval.models.generators import generators_restored
from zseval.models.info import ModelInfo
from zseval.models.sharding import check_can_be_scored, resharded, sharded_dtype, sharded_units
from zseval.models.tokenizers.adapters import name_of
from zseval.models.tokenizers.loading import load_tokenizer
from zseval.patches import replaced
from zseval.settings import ModelSettings


def unwrapped(model: Any) -> Any:
    """The model inside torch.compile, DDP and PEFT. LoRA's layers stay in it."""
    if model in sharded_units(model):  # whatever it wraps, its hooks must gather the weights
        return model
    if isinstance(model, nn.parallel.DistributedDataParallel | nn.DataParallel):
        return unwrapped(model.module)
    children = dict(model.named_children())
    if "_orig_mod" in children:
        return unwrapped(children["_orig_mod"])
    if type(model).__name__.startswith("PeftModel") and not acts_through_wrapper(model):
        return unwrapped(model.get_base_model())
    return model


@contextmanager
def modes_restored(model: nn.Module) -> Iterator[None]:
    """Give each module its own mode back, since some may be frozen in a model that trains."""
    was_training = {module: module.training for module in model.modules()}
    try:
        yield
    finally:
        # A model may override train() to do more than set the flags, so that is called too.
        model.train(was_training[model])
        for module, training in was_training.items():
            module.training = training


@contextmanager
def borrowed(
    model: Any, autocast: torch.dtype | None = None, is_distributed: bool = False
) -> Iterator[Any]:
    """Yield the unwrapped model, ready to score. Its modes and all generators come back."""
    if not isinstance(model, nn.Module):
        raise InputError(f"The model must be a name, a path or an nn.Module, not {type(model)}.")
    check_can_be_scored(model, is_distributed)
    inner = unwrapped(model)
    with ExitStack() as stack:
        stack.enter_context(generators_restored())
        stack.enter_context(modes_restored(inner))
        stack.enter_context(resharded(inner))
        # Batches change shape, and each new shape would be compiled.
        stack.enter_context(torch.compiler.set_stance("force_eager"))
        # Only the autocast that is asked for holds, not one that the caller is inside.
        stack.enter_context(torch.autocast(device_of(inner).type, autocast, enabled=bool(autocast)))
        # accelerate wraps forward in an autocast of its own, and keeps the original here.
        if "_original_forward" in vars(inner):
            stack.enter_context(replaced(inner, "forward", inner._original_forward))
        yield inner.eval()


def _check_settings(model: nn.Module, settings: ModelSettings) -> None:
    """Refuse the settings that only loading could apply."""
    device = device_of(model)
    dtype = dtype_of(model)
    has_that_dtype = settings.dtype in (None, dtype)
    is_on_that_device = settings.device in (None, device.type, str(device))
    if not has_that_dtype or not is_on_that_device:
        raise InputError(
            f"A model in memory is scored as it is, here in {dtype} on {device}. "
            "Drop dtype= and device=, or call model.to(...) first."
        )
    if settings.revision or settings.workers or settings.server:
        raise InputError(
            "revision=, workers= and server= are for stored models. Drop them, or pass a path."
        )


def _tokenizer_name(model: nn.Module, settings: ModelSettings) -> str:
    """Where the tokenizer is: where the settings say, or else where the model came from."""
    name = settings.tokenizer_name or getattr(model, "name_or_path", None)
    if not name:
        raise InputError(
            "This model does not name its tokenizer. Pass tokenizer=, "
            "or with --loader, return it too or give --tokenizer."
        )
    return name


def tokenizer_key(model: nn.Module, settings: ModelSettings) -> object:
    """Give a value that tells whether an earlier call's tokenizer serves. It reads no file."""
    if settings.loaded_tokenizer is not None:
        return settings.loaded_tokenizer
    return _tokenizer_name(model, settings)


def _is_plain_tensor(value: Any) -> bool:
    return type(value) is torch.Tensor and value.layout is torch.strided and not value.is_meta


def _weights_bytes(model: nn.Module) -> int | None:
    """Give the size that saving would take, unless some weights are held in a way that hides it."""
    if sharded_units(model):
        return None
    saved = model.state_dict().values()
    if not all(map(_is_plain_tensor, saved)):
        return None
    sizes_by_address = {value.data_ptr(): value.nbytes for value in saved}  # tied ones count once
    return sum(sizes_by_address.values())


def describe(
    model: nn.Module, settings: ModelSettings, tokenizer: Any = None
) -> tuple[ModelInfo, Any]:
    """The model's description and its tokenizer. It has no cache key, since weights may change.

    To save loading the tokenizer, pass one that was loaded for the same `tokenizer_key`.
    """
    _check_settings(model, settings)
    if settings.loaded_tokenizer is not None:
        tokenizer = settings.loaded_tokenizer
        tokenizer_name = name_of(tokenizer)
    else:
        tokenizer_name = _tokenizer_name(model, settings)
        if tokenizer is None:
            tokenizer = load_tokenizer(locate_tokenizer(tokenizer_name), settings.trust_remote_code)
    config = getattr(model, "config", None)
    info = ModelInfo(
        id=getattr(model, "name_or_path", None) or type(model).__name__,
        family=getattr(config, "model_type", None) or type(model).__name__,
        parameters=sum(weight.numel() for weight in model.parameters()),
        dtype=sharded_dtype(model) or dtype_of(model),
        device=str(device_of(model)),
        tokenizer=tokenizer_name,
        is_encoder_decoder=is_encoder_decoder(config),
        length_limit=module_limit(model, virtual_tokens(model)),
        lm_evals_limit=lm_evals_limit(config),
        weights_bytes=_weights_bytes(model),
        quantisation=quantisation_name(config),
    )
    return info, tokenizer
