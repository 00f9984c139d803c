"""Write a Llama or Qwen2 model as a GGUF file, and serve such a file on loopback."""

import json
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

import gguf
import httpx
import torch


def _interleaved(weight, heads):
    """llama.cpp's Llama rotates neighbouring features, where transformers' rotates halves."""
    return weight.reshape(heads, 2, -1, weight.shape[-1]).swapaxes(1, 2).reshape(weight.shape)


def _add_tokenizer(writer, tokenizer, pre_tokenizer):
    trained = json.loads(tokenizer.backend_tokenizer.to_str())["model"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre_tokenizer)
    writer.add_token_list(sorted(trained["vocab"], key=trained["vocab"].get))
    special = tokenizer.added_tokens_decoder
    writer.add_token_types([3 if token in special else 1 for token in range(len(trained["vocab"]))])
    writer.add_token_merges([" ".join(pair) for pair in trained["merges"]])
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)


def write_gguf(model, tokenizer, path, rounded=None):
    """Tensors whose names end in `rounded` are stored as Q8, and the model takes those values."""
    config, is_llama = model.config, model.config.model_type == "llama"
    writer = gguf.GGUFWriter(path, config.model_type)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    _add_tokenizer(writer, tokenizer, "smollm" if is_llama else "qwen2")
    names = gguf.get_tensor_name_map(
        gguf.MODEL_ARCH[config.model_type.upper()], config.num_hidden_layers
    )
    heads = {"q_proj": config.num_attention_heads, "k_proj": config.num_key_value_heads}
    for name, tensor in model.named_parameters():
        values, kind = tensor.detach().numpy(), None
        if is_llama and name.split(".")[-2] in heads:
            values = _interleaved(values, heads[name.split(".")[-2]])
        if rounded and name.endswith(rounded):
            kind = gguf.GGMLQuantizationType.Q8_0
            values = gguf.quantize(values, kind)
            tensor.data.copy_(torch.from_numpy(gguf.dequantize(values, kind)))
        writer.add_tensor(names.get_name(name, (".weight", ".bias")), values, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def quantise(source, target, kind):
    subprocess.run(["llama-quantize", source, target, kind], check=True, capture_output=True)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def llama_server(path, port, *options):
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
