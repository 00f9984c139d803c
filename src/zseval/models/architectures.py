"""What a model and its config say about how it may be run."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

_LIMIT_NAMES = ("max_position_embeddings", "max_seq_len", "block_size")


def setting(config: Any, name: str) -> Any:
    """A setting of the language model, or None. A bare module may have any config, or none."""
    if hasattr(config, "text_config"):
        config = config.get_text_config()
    return getattr(config, name, None)


def device_of(model: Any) -> torch.device:
    """Where inputs go. Offloaded weights are on "meta", and their inputs start on the CPU."""
    tensors = (tensor for tensor in model.parameters() if not tensor.is_meta)
    return next(tensors, torch.empty(0)).device


def is_transformers_model(model: Any) -> bool:
    return hasattr(model, "get_output_embeddings") and hasattr(model, "can_generate")


def is_encoder_decoder(config: Any) -> bool:
    return bool(getattr(config, "is_encoder_decoder", False))


def _ropes(config: Any) -> list[dict[str, Any]]:
    """The model's settings for rotary positions: one, or one per type of layer."""
    rope = setting(config, "rope_parameters") or {}
    return (
        [rope] if "rope_type" in rope else [own for own in rope.values() if isinstance(own, dict)]
    )


def _unscaled_limit(config: Any) -> int:
    return max(0, next(filter(None, (setting(config, name) for name in _LIMIT_NAMES)), 0))


def position_limit(config: Any, virtual_tokens: int = 0) -> int | None:
    """The longest input that the model takes. T5's `n_positions` is no limit, so it is not read."""
    limit = unscaled = _unscaled_limit(config)
    for rope in _ropes(config):
        if rope["rope_type"] in ("yarn", "dynamic"):
            trained = rope.get("original_max_position_embeddings") or unscaled
            limit = max(limit, int(trained * (rope.get("factor") or 1)))
    return limit - virtual_tokens if limit else None


def rope_regimes(config: Any) -> Callable[[int], int]:
    """From an input's length to a number that is 0 for a short one.

    With LongRoPE and dynamic RoPE, a batch's longest input picks the frequencies for all. So only
    inputs of one regime may share a batch.
    """
    for rope in _ropes(config):
        if rope["rope_type"] == "longrope":
            return lambda length, own=rope: int(length > own["original_max_position_embeddings"])  # type: ignore[misc]
        if rope["rope_type"] == "dynamic":
            limit = _unscaled_limit(config)
            return lambda length: max(0, length - limit)
    return lambda length: 0


def is_stock(model: Any) -> bool:
    """A subclass or remote code may do anything in its forward pass."""
    return type(model).__module__.startswith("transformers.models.")


@contextmanager
def attention_by(model: Any, implementation: str) -> Iterator[None]:
    """`set_attn_implementation` reads the model's source, which is too slow for every batch."""
    config = model.config.get_text_config()
    before = config._attn_implementation
    config._attn_implementation = implementation
    try:
        yield
    finally:
        config._attn_implementation = before


def decoder_start(model: Any) -> int | None:
    """The first input of an encoder-decoder model's decoder; None for a causal model."""
    config = getattr(model, "config", None)
    if config is None or not is_encoder_decoder(config):
        return None
    candidates = (
        getattr(config, "decoder_start_token_id", None),
        model.generation_config.decoder_start_token_id,
        model.generation_config.bos_token_id,
        config.pad_token_id,
    )
    return next(int(token) for token in candidates if token is not None)


def uses_tf32() -> bool:
    matmul = torch.backends.cuda.matmul
    return bool(
        matmul.fp32_precision == "tf32" if hasattr(matmul, "fp32_precision") else matmul.allow_tf32
    )


def is_out_of_memory(error: BaseException) -> bool:
    # Only CUDA has an error class for it; the CPU and MPS allocators raise a plain RuntimeError.
    phrases = (
        "out of memory",
        "can't allocate memory",
        "cannot allocate memory",
        "not enough memory",
    )
    is_typed = isinstance(error, torch.OutOfMemoryError | MemoryError)
    return is_typed or any(phrase in str(error).lower() for phrase in phrases)
