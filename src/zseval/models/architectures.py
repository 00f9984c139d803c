"""What a model and its config say about how it may be run."""

from typing import Any

import torch

# Each is checked against the plain scorer in tests/engine/test_architectures.py.
TREE_MODEL_TYPES = frozenset(
    {
        "gemma2",
        "gemma3_text",
        "gpt2",
        "gpt_neox",
        "gptj",
        "llama",
        "mistral",
        "olmo2",
        "opt",
        "phi",
        "phi3",
        "qwen2",
        "qwen3",
    }
)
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


def position_limit(config: Any) -> int | None:
    """The longest input that the model takes. T5's `n_positions` is no limit, so it is not read."""
    limit = next(filter(None, (setting(config, name) for name in _LIMIT_NAMES)), None)
    return limit if limit and limit > 0 else None


def takes_tree_mask(config: Any) -> bool:
    return (
        setting(config, "model_type") in TREE_MODEL_TYPES
        and not hasattr(config, "text_config")
        # Flash attention ignores a custom mask.
        and config._attn_implementation in ("eager", "sdpa")
        and not setting(config, "use_bidirectional_attention")
    )


def sliding_window(config: Any) -> int | None:
    """A custom mask replaces the window, so only inputs that fit in it may take the tree."""
    window: int | None = setting(config, "sliding_window")
    return window


def rope_switch(config: Any) -> int | None:
    """The length past which LongRoPE changes its frequencies, for a whole batch at once."""
    rope = setting(config, "rope_parameters") or {}
    if rope.get("rope_type") != "longrope":
        return None
    return int(rope["original_max_position_embeddings"])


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
