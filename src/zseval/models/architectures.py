"""What a model and its config say about how it may be run."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch

# T5's `n_positions` is no limit, so it is not among them.
_LIMIT_NAMES = ("max_position_embeddings", "max_seq_len", "block_size")
# What users' own modules also call it. nanochat's `sequence_len` is no limit: its model takes ten
# times as much, and its own evaluation cuts nothing.
_BARE_LIMIT_NAMES = (*_LIMIT_NAMES, "context_length", "n_ctx")
_BARE_CONFIG_NAMES = ("config", "cfg", "params", "model_args")
_TRAINED_LENGTH = "original_max_position_embeddings"
_KNOWN_LIBRARIES = ("transformers.", "torch.nn.", "peft.", "bitsandbytes.")


def setting(config: Any, name: str) -> Any:
    """A setting of the language model, or None. A bare module may have any config, or none."""
    if hasattr(config, "text_config"):
        config = config.get_text_config()
    return getattr(config, name, None)


def device_of(model: Any) -> torch.device:
    """Where inputs go. Offloaded weights are on "meta", and their inputs start on the CPU."""
    loaded_weights = (weight for weight in model.parameters() if not weight.is_meta)
    return next(loaded_weights, torch.empty(0)).device


def dtype_of(model: Any) -> str:
    """The name of the dtype that the model computes in. Quantised weights do not tell it."""
    for weight in model.parameters():
        if weight.is_floating_point() and weight.element_size() > 1:
            return str(weight.dtype).removeprefix("torch.")
    return "float32"


def is_transformers_model(model: Any) -> bool:
    return hasattr(model, "get_output_embeddings") and hasattr(model, "can_generate")


def is_encoder_decoder(config: Any) -> bool:
    return bool(getattr(config, "is_encoder_decoder", False))


def _rope_settings(config: Any) -> list[dict[str, Any]]:
    """The model's settings for rotary positions: one set, or one for each type of layer."""
    # Before its version 5, transformers had the second name, and left the type as a file spelt it.
    if not hasattr(config, "get_text_config"):  # a bare module's config may mean anything by them
        return []
    parameters = setting(config, "rope_parameters") or setting(config, "rope_scaling") or {}
    if "type" in parameters:
        parameters = {"rope_type": parameters["type"], **parameters}
    if "rope_type" in parameters:
        return [parameters]
    return [value for value in parameters.values() if isinstance(value, dict)]


def _stated_limit(config: Any) -> int:
    """The length limit that the config states, or 0. Some models write -1 for no limit."""
    for name in _LIMIT_NAMES:
        if limit := setting(config, name):
            return max(0, int(limit))
    return 0


def position_limit(config: Any, virtual_tokens: int = 0) -> int | None:
    """The longest input that the model takes. YaRN and dynamic RoPE stretch the stated limit."""
    stated_limit = _stated_limit(config)
    limit = stated_limit
    for rope in _rope_settings(config):
        if rope["rope_type"] in ("yarn", "dynamic"):
            trained_length = rope.get(_TRAINED_LENGTH) or stated_limit
            factor = rope.get("factor") or 1
            limit = max(limit, int(trained_length * factor))
    return limit - virtual_tokens if limit else None


def module_limit(model: Any, virtual_tokens: int = 0) -> int | None:
    """The longest input that a model in memory takes, if it or its config says."""
    config = getattr(model, "config", None)
    if hasattr(config, "get_text_config"):  # one of transformers' configs
        return position_limit(config, virtual_tokens)
    # litgpt's model may be set to take less than its config says, and then has no room for more.
    if isinstance(limit := getattr(model, "max_seq_length", None), int):
        return limit

    holders = [getattr(model, name, None) for name in _BARE_CONFIG_NAMES]
    for holder in [*holders, model]:
        for name in _BARE_LIMIT_NAMES:
            limit = holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)
            if isinstance(limit, int) and limit > 0:
                return limit
    return None


def attention_window(config: Any) -> int:
    """How far back the model's local layers see, in tokens, or 0 if it states no such limit."""
    return max(setting(config, name) or 0 for name in ("sliding_window", "attention_chunk_size"))


def holds_attention_scores(model: Any) -> bool:
    """Whether a plain pass of one of transformers' models keeps a score for each pair of tokens."""
    if not is_transformers_model(model):
        return False
    is_eager = setting(model.config, "_attn_implementation") == "eager"
    # torch's own kernels for a CPU need keys and values of one size.
    has_narrow_values = bool(setting(model.config, "v_head_dim"))
    return is_eager or has_narrow_values or bool(setting(model.config, "attn_logit_softcapping"))


def rope_regimes(config: Any) -> Callable[[int], int]:
    """A function from an input's length to the number of its rotary frequencies, 0 if it is short.

    With LongRoPE and dynamic RoPE, a batch's longest input picks the frequencies for all. So only
    inputs with the same number may share a batch.
    """
    ropes_by_type = {rope["rope_type"]: rope for rope in _rope_settings(config)}
    if "longrope" in ropes_by_type:  # one set for short inputs, and one for long ones
        trained_length = ropes_by_type["longrope"].get(_TRAINED_LENGTH) or setting(
            config, _TRAINED_LENGTH
        )
        return lambda length: 1 if length > trained_length else 0
    if "dynamic" in ropes_by_type:  # a new set for every length past the limit
        limit = _stated_limit(config)
        return lambda length: max(0, length - limit)
    return lambda length: 0


def is_stock(model: Any) -> bool:
    """Whether transformers defines the class. Any other may do anything in its forward pass."""
    return type(model).__module__.startswith("transformers.models.")


def is_transformers_layer(module: Any, class_name: str) -> bool:
    """Whether a module is exactly of this class. It spares a bare module importing transformers."""
    layer_class = type(module)
    return layer_class.__name__ == class_name and layer_class.__module__.startswith("transformers.")


def is_library_code(module: Any) -> bool:
    """Whether a module's class is from a library whose layers are known to keep no state."""
    return type(module).__module__.startswith(_KNOWN_LIBRARIES)


def has_own_code(model: Any) -> bool:
    """Whether some part of the model is a class that its user, or an unknown library, wrote."""
    return not is_stock(model) or not all(map(is_library_code, model.modules()))


@contextmanager
def attention_by(model: Any, implementation: str) -> Iterator[None]:
    """Switch the model to another attention function for a while.

    `set_attn_implementation` reads the model's source, which is too slow for every batch.
    """
    config = model.config.get_text_config()
    previous = config._attn_implementation
    config._attn_implementation = implementation
    try:
        yield
    finally:
        config._attn_implementation = previous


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
    """Whether a GPU rounds float32 matrix products to TF32, which moves the scores."""
    matmul = torch.backends.cuda.matmul
    if hasattr(matmul, "fp32_precision"):
        return bool(matmul.fp32_precision == "tf32")
    return bool(matmul.allow_tf32)


def quantisation_section(config: Any) -> dict[str, Any] | None:
    """The config's section on quantisation, which may stand in its part for text."""
    section = getattr(config, "quantization_config", None) or setting(config, "quantization_config")
    as_dict: dict[str, Any] | None = section.to_dict() if hasattr(section, "to_dict") else section
    return as_dict or None


def quantisation_name(config: Any) -> str | None:
    """Name the method, and its bits where the config says them, as in "awq, 4 bits"."""
    section = quantisation_section(config)
    if section is None:
        return None
    method = section.get("quant_method", "quantised")
    method = getattr(method, "value", method)  # a loaded model's is a member of an enum
    bits = section.get("bits")
    if section.get("load_in_4bit") or section.get("load_in_8bit"):
        bits = 4 if section.get("load_in_4bit") else 8
    return f"{method}, {bits} bits" if bits else str(method)


def lm_evals_limit(config: Any) -> int | None:
    """The length limit that lm-eval finds in a config. It knows of no stretching."""
    text_config = getattr(config, "text_config", None) or config
    for name in ("n_positions", "max_position_embeddings", "n_ctx"):
        if limit := getattr(text_config, name, None):
            return int(limit)
    return None
