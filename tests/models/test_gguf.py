"""A GGUF file gets llama.cpp's tokens and scores, or is refused by name."""

import json
import re
import shutil
import subprocess
from contextlib import contextmanager
from itertools import pairwise

import pytest
import tiny
import torch
import transformers
from tokenizers import pre_tokenizers

import zseval
from perf.shared.llama_files import free_port, llama_server, write_gguf
from zseval.errors import InputError
from zseval.models.gguf.checks import ARCHITECTURES
from zseval.models.gguf.tokenizer import KNOWN_SPLITS
from zseval.models.source import ModelSource
from zseval.settings import ModelSettings

needs_llama_cpp = pytest.mark.skipif(
    not (shutil.which("llama-server") and shutil.which("llama-tokenize")),
    reason="needs llama.cpp's programs",
)
SMALL = {"benchmarks": "sample:copa", "limit": 2, "formats": "cloze", "rules": "sum"}
EXACT = ("--flash-attn", "off", "--cache-type-k", "f32", "--cache-type-v", "f32")
GAP = 0.005  # nats; llama.cpp looks GELU up in a half-precision table

_GEMMA = {"head_dim": 256, "sliding_window": 4, "num_attention_heads": 2}
_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 768}
_QWEN35 = tiny.FAMILIES["qwen3_5_text"]["config"]
MODELS = {
    "llama": lambda: tiny.model("llama"),
    "qwen2": lambda: tiny.model("qwen2"),
    "qwen3": lambda: tiny.model("qwen3", head_dim=128),
    "qwen3moe": lambda: tiny.model("qwen3_moe", head_dim=8, norm_topk_prob=True, **_EXPERTS),
    "qwen35": lambda: tiny.family("qwen3_5_text"),
    "qwen35moe": lambda: tiny.model(
        "qwen3_5_moe_text", **_QWEN35 | _EXPERTS, shared_expert_intermediate_size=16
    ),
    "gemma2": lambda: tiny.model("gemma2", **_GEMMA, final_logit_softcapping=30.0),
    # Its sixth layer is the first that sees every token.
    "gemma3": lambda: tiny.model(
        "gemma3_text", **_GEMMA, num_hidden_layers=6, final_logit_softcapping=None
    ),
    "phi3": lambda: tiny.model("phi3"),
    "gpt2": lambda: tiny.model("gpt2", max_position_embeddings=1024),
    "lfm2": lambda: tiny.model("lfm2", block_auto_adjust_ff_dim=False),
}


def write(architecture="llama", tokenizer=None, keys=None, tensors=None):
    model = MODELS[architecture]()
    write_gguf(model, tokenizer or tiny.tokenizer(), "model.gguf", keys=keys, tensors=tensors)
    return model


def scores(model="model.gguf", **settings):
    return tiny.logprobs(zseval.evaluate(model, **SMALL, **settings))


@contextmanager
def served():
    port = free_port()
    with llama_server("model.gguf", port, "--threads", 1, "--ctx-size", 256, "-np", 1, *EXACT):
        yield f"http://127.0.0.1:{port}"


def test_a_rounded_file_scores_as_its_source_and_is_recorded_as_dequantised():
    model = tiny.model("qwen2")
    write_gguf(model, tiny.tokenizer(), "model.gguf", rounded="q_proj.weight")
    run = zseval.evaluate("model.gguf", **SMALL)
    assert tiny.logprobs(run) == tiny.close_to(scores(model, tokenizer=tiny.tokenizer()))
    assert run.info["model"]["dequantised"]


@needs_llama_cpp
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_each_architecture_gets_llama_servers_scores(architecture):
    write(architecture)
    with served() as address:
        expected = scores(server=address)
    assert scores() == pytest.approx(expected, abs=GAP)


def scaling(architecture, rope_type):
    settings = {"type": rope_type, "factor": 8.0, "original_context_length": 32}
    return {f"{architecture}.rope.scaling.{key}": value for key, value in settings.items()}


SCALED_ROPES = {
    "rope_freqs.weight": {"tensors": {"rope_freqs.weight": torch.tensor([1.0, 4.0, 8.0, 8.0])}},
    "llama.rope.scaling.type = linear": {"keys": scaling("llama", "linear")},
    "qwen2.rope.scaling.type = yarn": {"architecture": "qwen2", "keys": scaling("qwen2", "yarn")},
    "gemma3.rope.scaling.type = linear": {
        "architecture": "gemma3",
        "keys": scaling("gemma3", "linear"),
    },
}
OTHER_DROPPED_PARTS = {
    "llama.rope.scale_linear": {"keys": {"llama.rope.scale_linear": 4.0}},
    "llama.logit_scale": {"keys": {"llama.logit_scale": 0.5}},
    "llama.attention.sliding_window": {"keys": {"llama.attention.sliding_window": 4}},
    "llama.attention.causal": {"keys": {"llama.attention.causal": False}},
    "split.count": {"keys": {"split.count": 2}},
    "blk.0.attn_q.bias": {"tensors": {"blk.0.attn_q.bias": torch.ones(32)}},
    # transformers takes a file with this name for Mistral, and gives it a window.
    "lacks the key llama.attention.sliding_window": {"keys": {"general.name": "mistral"}},
    "phi3.rope.dimension_count": {"architecture": "phi3", "keys": {"phi3.rope.dimension_count": 4}},
    "gemma2.final_logit_softcapping": {
        "architecture": "gemma2",
        "keys": {"gemma2.final_logit_softcapping": 2.0},
    },
    "gemma2.attention.key_length": {
        "architecture": "gemma2",
        "keys": {"gemma2.attention.key_length": 128, "gemma2.attention.value_length": 128},
    },
}


@pytest.mark.parametrize(("name", "file"), (SCALED_ROPES | OTHER_DROPPED_PARTS).items())
def test_what_transformers_would_drop_is_refused_by_name(name, file):
    write(**file)
    with pytest.raises(InputError, match=f"{re.escape(name)}.*--server"):
        scores()


def test_keys_that_change_nothing_are_accepted():
    keys = {"general.license": "mit", "quantize.imatrix.chunks_count": 3, "split.count": 1}
    keys |= {"llama.rope.scaling.type": "none", "llama.expert_count": 0, "llama.vocab_size": 600}
    model = write(keys=keys)
    assert scores() == tiny.close_to(scores(model, tokenizer=tiny.tokenizer()))


@needs_llama_cpp
@pytest.mark.parametrize("name", SCALED_ROPES)
def test_a_server_scores_a_file_with_scaled_rope(name):
    unscaled = write(**SCALED_ROPES[name])
    with served() as address:
        scaled_scores = scores(server=address)
    assert scaled_scores != pytest.approx(scores(unscaled, tokenizer=tiny.tokenizer()), abs=0.02)


@needs_llama_cpp
def test_an_architecture_that_transformers_cannot_read_is_left_to_a_server():
    model = tiny.model("olmo2")
    write_gguf(model, tiny.tokenizer(), "model.gguf")
    with pytest.raises(InputError, match=r"architecture, olmo2.*--server"):
        scores()
    with served() as address:
        served_scores = scores(server=address)
    assert served_scores == pytest.approx(scores(model, tokenizer=tiny.tokenizer()), abs=GAP)


TEXT = "Ice is cold.  12345 x\n\n7 it's I'LL isCold: a/b (é e\u0301) 雪<|endoftext|> the zq\n  end "


def tokenizer_that_shows_every_split():
    """Any two neighbouring bytes of TEXT merge, and no merge leads to its word " zq"."""
    settings = tiny.vocabulary_and_merges("bytes")
    vocabulary = {token: index for token, index in settings["vocab"].items() if index <= 256}
    splitter = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    ((spelling, _),) = splitter.pre_tokenize_str(TEXT)
    merges = list(dict.fromkeys(pairwise(spelling)))
    for token in [*map("".join, merges), "Ġzq"]:
        vocabulary[token] = len(vocabulary)
    return transformers.GPT2Tokenizer(vocab=vocabulary, merges=merges)


def our_tokens(text):
    return ModelSource("model.gguf", ModelSettings()).load_tokenizer().encode(text)


def llama_cpp_tokens(text):
    command = ["llama-tokenize", "-m", "model.gguf", "--ids", "--stdin", "--no-escape"]
    return json.loads(
        subprocess.run(command, input=text.encode(), check=True, capture_output=True).stdout
    )


@needs_llama_cpp
@pytest.mark.parametrize("split", KNOWN_SPLITS)
def test_each_byte_pair_vocabulary_gets_llama_cpps_tokens(split):
    write(tokenizer=tokenizer_that_shows_every_split(), keys={"tokenizer.ggml.pre": split})
    assert our_tokens(TEXT) == llama_cpp_tokens(TEXT)


@needs_llama_cpp
@pytest.mark.parametrize("architecture", ["llama", "gemma2", "phi3"])
@pytest.mark.parametrize("adds_space", [None, False])
def test_a_sentencepiece_vocabulary_gets_llama_cpps_tokens(architecture, adds_space):
    keys = {"tokenizer.ggml.add_space_prefix": adds_space}
    write(architecture, tiny.llama_tokenizer(), keys)
    for text in (TEXT, " Ice is</s>cold"):
        assert our_tokens(text) == llama_cpp_tokens(text)


@needs_llama_cpp
def test_a_server_accepts_our_reading_of_a_sentencepiece_vocabulary():
    write(tokenizer=tiny.llama_tokenizer())
    with served() as address:
        expected = scores(server=address)
    assert scores() == pytest.approx(expected, abs=GAP)


@pytest.mark.parametrize(("key", "starts"), [(None, True), (True, True), (False, False)])
def test_llama_3_gets_a_start_token_unless_the_file_says_no(key, starts):
    model = write(keys={"tokenizer.ggml.pre": "llama-bpe", "tokenizer.ggml.add_bos_token": key})
    assert scores() == tiny.close_to(scores(model, tokenizer=tiny.tokenizer(), bos=starts))


@pytest.mark.parametrize(
    ("key", "value"), [("pre", "deepseek-coder"), ("pre", None), ("remove_extra_whitespaces", True)]
)
def test_a_tokenizer_with_unknown_rules_needs_the_original_named(key, value, model_folder):
    model = write(keys={f"tokenizer.ggml.{key}": value})
    with pytest.raises(InputError, match=rf"tokenizer\.ggml\.{key}.*--tokenizer"):
        scores()
    assert scores(tokenizer=model_folder) == tiny.close_to(scores(model, tokenizer=model_folder))
