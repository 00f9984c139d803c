"""Tiny random models and tokenizers, which need no download."""

import copy
import importlib.util
import json
from functools import cache
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scripted
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from zseval.backends.local.paths.plain import plain_score
from zseval.backends.local.runner import Runner
from zseval.scoring.backend import until_checks_pass

FIXTURES = Path(__file__).with_name("fixtures")
INPUTS = FIXTURES / "inputs"
VOCABULARY = 600
END = "<|endoftext|>"
TARGET_AND_TEXT = (
    {"benchmarks": {"ends": [{"context": "Ice is", "continuation": "cold"}]}, "kind": "target"},
    {"benchmarks": {"t": [{"text": "Ice is cold. " * 20}]}, "kind": "text", "max_length": 24},
)
WITH_KL = TARGET_AND_TEXT[1] | {"kl": True}

needs_llama_cpp_python = pytest.mark.skipif(
    importlib.util.find_spec("llama_cpp") is None, reason="needs llama-cpp-python"
)

_COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 256,
    # Large weights make a wrong mask or position move the scores far past the tolerance.
    "initializer_range": 0.2,
    "bos_token_id": 0,
    "eos_token_id": 0,
    "pad_token_id": 0,
}
_LLAMA = {"intermediate_size": 48, "num_key_value_heads": 2}
_T5 = {"d_kv": 8, "d_ff": 48, "decoder_start_token_id": 0, "max_position_embeddings": None}
_BART = {"decoder_layers": 2, "decoder_attention_heads": 4, "init_std": 0.2}
_BART |= {"encoder_ffn_dim": 48, "decoder_ffn_dim": 48, "decoder_start_token_id": 2}
_GEMMA = {**_LLAMA, "head_dim": 8, "final_logit_softcapping": 2.0}
_SETTINGS = {
    "gpt2": {},
    "gpt_neox": {"intermediate_size": 48},
    "opt": {"ffn_dim": 48, "word_embed_proj_dim": 16, "init_std": 0.2},
    "gptj": {"rotary_dim": 4},
    "qwen3": {**_LLAMA, "head_dim": 8},
    "gemma2": _GEMMA,
    "gemma3_text": _GEMMA,
    "mpt": {"max_position_embeddings": None, "max_seq_len": 256},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]], "window_size": 4},
    "bloom": {"max_position_embeddings": None},
    "falcon": {"alibi": True},
    "mamba": {"state_size": 4, "max_position_embeddings": None},
    "jamba": {
        **_LLAMA,
        "attn_layer_period": 2,
        "attn_layer_offset": 1,
        "num_experts": 2,
        "use_mamba_kernels": False,
    },
    "lfm2": {**_LLAMA, "layer_types": ["conv", "full_attention"]},
    "qwen3_next": {
        **_LLAMA,
        "head_dim": 8,
        "layer_types": ["linear_attention", "full_attention"],
        "mlp_only_layers": [0, 1],
        "linear_key_head_dim": 8,
        "linear_value_head_dim": 8,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 2,
    },
    "granite": {**_LLAMA, "logits_scaling": 0.5},
    "cohere": {**_LLAMA, "logit_scale": 3.0},
    "t5": _T5,
    "mt5": _T5,
    "bart": _BART,
}


def model(kind="gpt2", seed=0, causal=False, attention=None, **overrides):
    settings = {**_COMMON, **_SETTINGS.get(kind, _LLAMA), **overrides}
    config = transformers.AutoConfig.for_model(
        kind, **{k: v for k, v in settings.items() if v is not None}
    )
    is_seq2seq = config.is_encoder_decoder and not causal
    auto = transformers.AutoModelForSeq2SeqLM if is_seq2seq else transformers.AutoModelForCausalLM
    torch.manual_seed(seed)
    built = auto.from_config(config, attn_implementation=attention).eval()
    with torch.no_grad():  # biases start at zero, where dropping one would go unseen
        for name, tensor in built.state_dict().items():
            if name.endswith(("lm_head.bias", "final_logits_bias", "c_fc.bias")):
                tensor.normal_()
    return built


FAMILIES = json.loads((FIXTURES / "tiny_configs.json").read_text())


def family(name, attention=None, **overrides):
    """One of today's families. Its norms, sinks and decays are moved off their neutral values."""
    config = transformers.AutoConfig.for_model(
        name, **copy.deepcopy(FAMILIES[name]["config"]) | overrides
    )
    torch.manual_seed(0)
    built = getattr(transformers, FAMILIES[name]["auto_class"]).from_config(
        config, attn_implementation=attention
    )
    with torch.no_grad():
        for weight in built.parameters():
            noise = 0.1 * torch.randn_like(weight)
            if weight.ndim == 1:
                weight.add_(noise)
    return built.eval()


@cache
def trained_as_json(pre_tokenizer):
    backend = Tokenizer(models.BPE())
    if pre_tokenizer == "bytes":
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        backend.decoder = decoders.ByteLevel()
        trainer = {"special_tokens": [END], "initial_alphabet": pre_tokenizers.ByteLevel.alphabet()}
    else:
        backend.pre_tokenizer = pre_tokenizers.Metaspace()
        trainer = {
            "special_tokens": ["<unk>", "<s>", "</s>", *(f"<0x{n:02X}>" for n in range(256))]
        }
    items = [item for benchmark in scripted.benchmarks("sample") for _, item in benchmark.items]
    texts = [" ".join([item.context, item.question, *item.options]) for item in items]
    texts += ["Answer", "Ice is cold"] * 200
    backend.train_from_iterator(
        texts, trainers.BpeTrainer(vocab_size=VOCABULARY, show_progress=False, **trainer)
    )
    return backend.to_str()


def vocabulary_and_merges(pre_tokenizer):
    trained = json.loads(trained_as_json(pre_tokenizer))["model"]
    return {"vocab": trained["vocab"], "merges": [tuple(pair) for pair in trained["merges"]]}


def tokenizer():
    """Byte-level, with no start token, like GPT-2's."""
    return transformers.GPT2Tokenizer(**vocabulary_and_merges("bytes"))


def llama_tokenizer(add_eos_token=False):
    """Puts a start token and a space of its own before every text."""
    pieces = vocabulary_and_merges("pieces")
    return transformers.LlamaTokenizer(**pieces, add_bos_token=True, add_eos_token=add_eos_token)


def save(built, folder):
    built.save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return folder


def noised(built, size, seed=1):
    """A copy that is near the model, as a quantised one is."""
    changed = copy.deepcopy(built)
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for weight in changed.parameters():
            weight += size * torch.randn(weight.shape, generator=generator)
    return changed


def write_wikitext(lines=None):
    """Put a stand-in where --data-dir . finds it. No two of its windows are the same."""
    if lines is None:
        (benchmark,) = scripted.benchmarks("sample:siqa")
        lines = [f" {item.context} {item.question} \n" for _, item in benchmark.items]
    Path("wikitext").mkdir()
    pq.write_table(pa.table({"text": lines}), "wikitext/test.parquet")


def all_scores(runner, requests):
    return until_checks_pass(lambda: sorted(chain.from_iterable(runner.score(requests))))


def assert_equals_plain(built, requests, paths, budget=None, oracle=None):
    """The engine's scores are the oracle's, and came by the named paths."""
    runner = Runner(built, budget)
    scores = all_scores(runner, requests)
    with torch.no_grad():
        expected = [
            plain_score(oracle or built, request, index) for index, request in enumerate(requests)
        ]
    assert set(runner.work.paths) == set(paths.split())
    assert [s.logprob for s in scores] == pytest.approx(
        [s.logprob for s in expected], rel=1e-5, abs=1e-4
    )
    assert [s._replace(logprob=0) for s in scores] == [s._replace(logprob=0) for s in expected]
    return runner


def logprobs(run):
    return run._analysis.record.scores["logprob"].to_pylist()


def close_to(values):
    return pytest.approx(values, rel=1e-5, abs=1e-4)


def trainer(built=None, callbacks=None, **settings):
    """Four steps with dropout, evaluated and saved at steps 2 and 4."""
    rows = [{"input_ids": ids, "labels": ids} for ids in torch.arange(1, 65).view(8, 8).tolist()]
    arguments = transformers.TrainingArguments(
        "output",
        per_device_train_batch_size=2,
        learning_rate=0.01,
        eval_steps=2,
        save_steps=2,
        use_cpu=True,
        report_to=[],
        disable_tqdm=True,
        **{"max_steps": 4, "eval_strategy": "steps", **settings},
    )
    return transformers.Trainer(
        built or model(),
        arguments,
        data_collator=transformers.default_data_collator,
        train_dataset=rows,
        eval_dataset=rows,
        processing_class=tokenizer(),
        callbacks=callbacks,
    )
