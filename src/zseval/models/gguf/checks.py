"""Refuse a GGUF file unless transformers builds the very model that it describes.

transformers reads the keys and tensors that it knows, and drops the others without a word. Some
of those, such as the scaling of rotary positions, move scores by several nats. So each one must
be known to be harmless, or be found again in the model that was built.
"""

import math
import re
from typing import Any, NoReturn

from zseval.errors import InputError
from zseval.models.gguf.header import GgufHeader

# Those whose scores the tests compare with llama-server's. A file does not state all that its
# architecture implies, such as the activation function, so keys alone cannot vouch for another.
ARCHITECTURES = (
    *("llama", "qwen2", "qwen3", "qwen3moe", "qwen35", "qwen35moe"),
    *("gemma2", "gemma3", "phi3", "gpt2", "lfm2"),
)

# Descriptions of the file, and the tokenizer, which is checked when it is loaded.
_HARMLESS_PREFIXES = ("general.", "quantize.", "tokenizer.")
# These two say nothing unless `rope.scaling.type` or a tensor turns scaling on.
_HARMLESS_KEYS = ("rope.scaling.original_context_length", "rope.scaling.finetuned")
# The first of several files has `split.count` above 1, which is refused below.
_HARMLESS_KEYS_OF_SPLITS = ("split.no", "split.tensors.count")

# What llama.cpp assumes where a file is silent. transformers may assume something else.
_LLAMA_CPP_DEFAULTS = {
    "rope.freq_base": 10_000,
    "rope.freq_base_swa": 10_000,
    "rope.scaling.type": "none",
    "rope.scaling.factor": 1,
    "attention.sliding_window": 0,
    "attention.causal": True,
    "expert_count": 0,
    "expert_used_count": 0,
    "split.count": 1,
}

# For each key that a config holds as it is, the names that the config may have for it.
_CONFIG_NAMES = {
    "vocab_size": ["vocab_size"],
    "context_length": ["max_position_embeddings"],
    "embedding_length": ["hidden_size"],
    "feed_forward_length": ["intermediate_size", "n_inner"],
    "attention.head_count": ["num_attention_heads"],
    "attention.head_count_kv": ["num_key_value_heads", "num_attention_heads"],
    "attention.layer_norm_rms_epsilon": ["rms_norm_eps", "norm_eps"],
    "attention.layer_norm_epsilon": ["layer_norm_epsilon"],
    "attention.sliding_window": ["sliding_window"],
    "attn_logit_softcapping": ["attn_logit_softcapping"],
    "final_logit_softcapping": ["final_logit_softcapping"],
    "expert_count": ["num_experts", "num_local_experts"],
    "expert_used_count": ["num_experts_per_tok"],
    "expert_feed_forward_length": ["moe_intermediate_size"],
    "expert_shared_feed_forward_length": ["shared_expert_intermediate_size"],
    "shortconv.l_cache": ["conv_L_cache"],
    "ssm.conv_kernel": ["linear_conv_kernel_dim"],
    "ssm.state_size": ["linear_key_head_dim"],
    "ssm.group_count": ["linear_num_key_heads"],
    "ssm.time_step_rank": ["linear_num_value_heads"],
}

# Parameters that the gguf package has no name for, by how their names end.
_TENSORS_BY_PARAMETER = {
    "experts.gate_up_proj": ["ffn_gate_exps.weight", "ffn_up_exps.weight"],
    "experts.down_proj": ["ffn_down_exps.weight"],
    "dt_bias": ["ssm_dt.bias"],
}


def _refuse(name: str, fault: str) -> NoReturn:
    raise InputError(
        f"Cannot score {name} here: {fault}, so the scores could be another model's. "
        f"Serve it with `llama-server -m {name}`, and add --server http://127.0.0.1:8080."
    )


def _head_size(config: Any) -> int:
    return int(getattr(config, "head_dim", 0) or config.hidden_size // config.num_attention_heads)


def _rope_keys(config: Any) -> dict[str, Any]:
    rope = getattr(config, "rope_parameters", None)
    if not rope:
        return {}
    keys = {}
    if "sliding_attention" in rope:  # Gemma 3 has one set for each type of layer.
        keys["rope.freq_base_swa"] = rope["sliding_attention"]["rope_theta"]
        rope = rope["full_attention"]
    keys["rope.freq_base"] = rope["rope_theta"]
    keys["rope.dimension_count"] = _head_size(config) * rope.get("partial_rotary_factor", 1)
    if rope["rope_type"] != "default":
        keys["rope.scaling.type"] = rope["rope_type"]
    if sections := rope.get("mrope_section"):
        keys["rope.dimension_sections"] = [*sections, 0]  # A file always lists four.
    return keys


def _keys_of(config: Any, prediction_layers: int) -> dict[str, Any]:
    """The model that a config builds, described by GGUF's keys."""
    keys: dict[str, Any] = _LLAMA_CPP_DEFAULTS | _rope_keys(config)
    for key, config_names in _CONFIG_NAMES.items():
        values = [getattr(config, config_name, None) for config_name in config_names]
        if stated_values := [value for value in values if value is not None]:
            keys[key] = stated_values[0]
    keys["attention.key_length"] = keys["attention.value_length"] = _head_size(config)
    # A file counts the layers that predict further tokens, which scoring never runs.
    keys["block_count"] = config.num_hidden_layers + prediction_layers
    keys["nextn_predict_layers"] = prediction_layers

    layer_types = getattr(config, "layer_types", None) or []
    if config.model_type == "gpt2":
        keys.setdefault("feed_forward_length", 4 * config.hidden_size)
    if "conv" in layer_types:  # LFM2 marks its convolution layers by a count of 0.
        keys["attention.head_count_kv"] = [
            0 if layer_type == "conv" else config.num_key_value_heads for layer_type in layer_types
        ]
    if "linear_attention" in layer_types:
        keys["full_attention_interval"] = layer_types.index("full_attention") + 1
        keys["ssm.inner_size"] = config.linear_num_value_heads * config.linear_value_head_dim
    return keys


def _are_equal(in_file: Any, in_config: Any) -> bool:
    if isinstance(in_file, float) and isinstance(in_config, int | float):
        return math.isclose(in_file, in_config, rel_tol=1e-6)  # A file holds float32.
    return bool(in_file == in_config)


def _check_keys(name: str, header: GgufHeader, config: Any) -> None:
    prefix = f"{header.architecture}."
    stated_keys = {
        key.removeprefix(prefix): value
        for key, value in header.keys.items()
        if not key.startswith(_HARMLESS_PREFIXES)
    }
    built_keys = _keys_of(config, stated_keys.get("nextn_predict_layers", 0))
    for key, value in stated_keys.items():
        is_harmless = key in _HARMLESS_KEYS or key in _HARMLESS_KEYS_OF_SPLITS
        if not is_harmless and not _are_equal(value, built_keys.get(key)):
            full_key = key if key in header.keys else prefix + key
            _refuse(name, f"transformers would ignore its key {full_key} = {value}")
    for key, default in _LLAMA_CPP_DEFAULTS.items():
        if key not in stated_keys and built_keys[key] != default:
            _refuse(
                name,
                f"it lacks the key {prefix}{key}, which transformers would take as "
                f"{built_keys[key]} and llama.cpp as {default}",
            )
    # No key holds Gemma's scale of attention. llama.cpp works it out from the model's shape.
    if getattr(config, "query_pre_attn_scalar", _head_size(config)) != _head_size(config):
        _refuse(
            name,
            f"transformers would scale its attention for heads of {config.query_pre_attn_scalar}, "
            f"and it has {prefix}attention.key_length = {_head_size(config)}",
        )


def _tensors_of(model: Any, architecture: str) -> set[str]:
    """GGUF's names of the tensors that the model has a place for."""
    import gguf

    architecture_ids = {name: number for number, name in gguf.MODEL_ARCH_NAMES.items()}
    name_map = gguf.get_tensor_name_map(
        architecture_ids[architecture], model.config.num_hidden_layers
    )
    tensor_names = set()
    for parameter in model.state_dict():
        if tensor_name := name_map.get_name(parameter, try_suffixes=(".weight", ".bias")):
            tensor_names.add(tensor_name)
        for ending, tensors in _TENSORS_BY_PARAMETER.items():
            if parameter.endswith(ending):
                tensor_names.update(f"blk.{_layer_of(parameter)}.{tensor}" for tensor in tensors)
    return tensor_names


def _layer_of(name: str) -> int:
    """The number in a name such as `blk.3.attn_q.weight`, or -1 outside the layers."""
    match = re.search(r"\.(\d+)\.", name)
    return int(match[1]) if match else -1


def _check_tensors(name: str, header: GgufHeader, model: Any) -> None:
    used_tensors = _tensors_of(model, header.architecture)
    block_count = header.keys[f"{header.architecture}.block_count"]
    prediction_layers = range(model.config.num_hidden_layers, block_count)
    for tensor in header.tensor_names:
        if tensor not in used_tensors and _layer_of(tensor) not in prediction_layers:
            _refuse(name, f"transformers would ignore its tensor {tensor}")


def check_architecture(name: str, header: GgufHeader) -> None:
    """Refuse an architecture before transformers tries to build it."""
    if header.architecture not in ARCHITECTURES:
        _refuse(
            name,
            f"its architecture, {header.architecture}, has not been checked against llama.cpp",
        )


def check_nothing_is_dropped(name: str, header: GgufHeader, model: Any) -> None:
    """Compare the file with `model`, which transformers built from it. No weights are needed."""
    _check_keys(name, header, model.config)
    _check_tensors(name, header, model)
