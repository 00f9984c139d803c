"""Write a transformers model as a GGUF file, and serve such a file on loopback."""

import json
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import gguf
import httpx
import transformers

from zseval.plans.plan import make_plan
from zseval.settings import TaskSettings

# GGUF's names for model types, where they differ from those of transformers.
ARCHITECTURES = {
    "qwen3_moe": "qwen3moe",
    "gemma3_text": "gemma3",
    "qwen3_5_text": "qwen35",
    "qwen3_5_moe_text": "qwen35moe",
}
# Keys that hold a setting of the config as it is, where the config has it.
SETTINGS = {
    "block_count": "num_hidden_layers",
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "attention.value_length": "head_dim",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
    "attention.layer_norm_epsilon": "layer_norm_epsilon",
    "attention.sliding_window": "sliding_window",
    "attn_logit_softcapping": "attn_logit_softcapping",
    "final_logit_softcapping": "final_logit_softcapping",
    "expert_count": "num_experts",
    "expert_used_count": "num_experts_per_tok",
    "expert_feed_forward_length": "moe_intermediate_size",
    "expert_shared_feed_forward_length": "shared_expert_intermediate_size",
    "shortconv.l_cache": "conv_L_cache",
    "ssm.conv_kernel": "linear_conv_kernel_dim",
    "ssm.state_size": "linear_key_head_dim",
    "ssm.group_count": "linear_num_key_heads",
    "ssm.time_step_rank": "linear_num_value_heads",
}


def _model_keys(config, architecture):
    keys = {key: getattr(config, name, None) for key, name in SETTINGS.items()}
    if rope := getattr(config, "rope_parameters", None):
        keys["rope.freq_base"] = float(rope.get("full_attention", rope)["rope_theta"])
    if architecture == "gpt2":
        keys["feed_forward_length"] = 4 * config.hidden_size
    if architecture in ("llama", "phi3"):
        keys["rope.dimension_count"] = config.hidden_size // config.num_attention_heads
    if architecture == "lfm2":
        keys["attention.layer_norm_rms_epsilon"] = config.norm_eps
        keys["attention.head_count_kv"] = [
            0 if layer == "conv" else config.num_key_value_heads for layer in config.layer_types
        ]
    if architecture.startswith("qwen35"):
        keys["rope.dimension_count"] = int(config.head_dim * rope["partial_rotary_factor"])
        keys["rope.dimension_sections"] = [*rope["mrope_section"], 0]
        keys["full_attention_interval"] = config.layer_types.index("full_attention") + 1
        keys["ssm.inner_size"] = config.linear_num_value_heads * config.linear_value_head_dim
    return {f"{architecture}.{key}": value for key, value in keys.items()}


def _tokenizer_keys(tokenizer, architecture):
    trained = json.loads(tokenizer.backend_tokenizer.to_str())["model"]
    tokens = sorted(trained["vocab"], key=trained["vocab"].get)
    types = [gguf.TokenType.NORMAL] * len(tokens)
    for index in tokenizer.added_tokens_decoder:
        types[index] = gguf.TokenType.CONTROL
    keys = {"tokens": tokens, "token_type": types}
    keys |= {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id}
    if trained["byte_fallback"]:  # SentencePiece, where a higher score merges earlier
        for byte in range(256):
            types[tokens.index(f"<0x{byte:02X}>")] = gguf.TokenType.BYTE
        keys |= {"model": "llama", "scores": [-float(index) for index in range(len(tokens))]}
    else:
        keys |= {"model": "gpt2", "merges": [" ".join(pair) for pair in trained["merges"]]}
        keys["pre"] = "smollm" if architecture == "llama" else "qwen2"
    return {f"tokenizer.ggml.{key}": value for key, value in keys.items()}


def _interleaved(weight, heads):
    """llama.cpp's Llama rotates neighbouring features, where transformers' rotates halves."""
    return weight.reshape(heads, 2, -1, *weight.shape[1:]).swapaxes(1, 2).reshape(weight.shape)


def _as_llama_cpp_holds(name, weight, config, architecture):
    """A parameter as one or two tensors, by names that the gguf package can look up."""
    layer = name.split(".")[-2]
    if architecture == "llama" and layer == "q_proj":
        weight = _interleaved(weight, config.num_attention_heads)
    elif architecture == "llama" and layer == "k_proj":
        weight = _interleaved(weight, config.num_key_value_heads)
    elif architecture == "gpt2" and layer.startswith("c_"):
        weight = weight.t()
    elif architecture.startswith(("gemma", "qwen35")) and name.endswith("norm.weight"):
        weight = weight if "linear_attn" in name else weight + 1
    elif layer in ("conv", "conv1d", "shared_expert_gate"):
        weight = weight.squeeze()
    elif name.endswith("A_log"):
        weight = -weight.exp()
    elif name.endswith("dt_bias"):
        name = name.replace("dt_bias", "dt_proj.bias")
    elif name.endswith("experts.down_proj"):
        name += ".weight"
    elif name.endswith("experts.gate_up_proj"):
        gate, up = weight.chunk(2, dim=1)
        stem = name.removesuffix("gate_up_proj")
        return {f"{stem}gate_proj.weight": gate, f"{stem}up_proj.weight": up}
    return {name: weight}


def _add_key(writer, key, value):
    value_type = gguf.GGUFValueType.get_type(value)
    if value_type == gguf.GGUFValueType.INT32:
        value_type = gguf.GGUFValueType.UINT32
    writer.add_key_value(key, value, value_type)


def write_gguf(model, tokenizer, path, keys=None, tensors=None):
    """Write the model, with any further `keys` and `tensors`. A key that is None is left out.

    A Qwen3.5 must have as many value heads as key heads, or llama.cpp would want them reordered.
    """
    config = model.config
    architecture = ARCHITECTURES.get(config.model_type, config.model_type)
    writer = gguf.GGUFWriter(path, architecture)
    all_keys = _model_keys(config, architecture) | _tokenizer_keys(tokenizer, architecture)
    all_keys["tokenizer.ggml.padding_token_id"] = config.pad_token_id
    for key, value in (all_keys | (keys or {})).items():
        if value is not None:
            _add_key(writer, key, value)
    name_map = gguf.get_tensor_name_map(
        gguf.MODEL_ARCH[architecture.upper()], config.num_hidden_layers
    )
    for parameter_name, parameter in model.named_parameters():
        weights = _as_llama_cpp_holds(parameter_name, parameter.detach(), config, architecture)
        for name, weight in weights.items():
            tensor_name = name_map.get_name(name, (".weight", ".bias"))
            writer.add_tensor(tensor_name, weight.contiguous().numpy())
    for tensor_name, weight in (tensors or {}).items():
        writer.add_tensor(tensor_name, weight.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def quantise(source, target, kind):
    """Round a file's weights to a type such as Q4_0."""
    subprocess.run(["llama-quantize", source, target, kind], check=True, capture_output=True)


def quantised_files(name, folder, kinds):
    """Give a Hub model's file of each type, such as F16 or Q4_K_M. Those in the folder are kept."""
    paths = [Path(folder, f"{kind}.gguf") for kind in kinds]
    whole = Path(folder, "F32.gguf")
    if not whole.exists():
        whole.parent.mkdir(parents=True, exist_ok=True)
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype="float32")
        write_gguf(model, transformers.AutoTokenizer.from_pretrained(name), whole)
    for kind, path in zip(kinds, paths, strict=True):
        if not path.exists():
            quantise(whole, path, kind)
    return paths


def write_wikitext(folder, data_dir):
    """Write wiki.test.raw, which llama-perplexity reads."""
    plan = make_plan(TaskSettings("wikitext-chunks", data_dir=data_dir))
    path = Path(folder, "wiki.test.raw")
    path.write_text(plan.items["question"][0].as_py(), "utf-8")
    return path


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def llama_server(path, port, *options):
    """Serve the file on loopback, and yield the process once it answers."""
    command = [
        "llama-server",
        "-m",
        path,
        "--host",
        "127.0.0.1",
        "--port",
        port,
        "--offline",
        *options,
    ]
    with subprocess.Popen(
        list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        try:
            while not _is_ready(port):
                assert process.poll() is None, f"llama-server did not start on {path}"
                time.sleep(0.05)
            yield process
        finally:
            process.kill()


def _is_ready(port):
    with suppress(httpx.TransportError):
        return httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success
    return False
