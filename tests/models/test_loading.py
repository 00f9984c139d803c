"""Models as they are stored: folders, adapters and GGUF files."""

import json

import accelerate
import gguf
import peft
import pytest
import tiny
import torch
import transformers
from safetensors.torch import load_file, save_file

import zseval
from zseval.backends.local.backend import LocalBackend
from zseval.backends.local.runner import Runner
from zseval.errors import InputError
from zseval.models.source import ModelSource
from zseval.settings import ModelSettings
from zseval.types import TokenRequest

SMALL = {"benchmarks": "sample:copa", "limit": 3}


def scores(model, **settings):
    return tiny.logprobs(zseval.evaluate(model, **{**SMALL, **settings}))


def drop_tensor(path, fragment):
    tensors = load_file(path)
    del tensors[next(name for name in tensors if fragment in name)]
    save_file(tensors, path)


def test_a_missing_tensor_is_refused_by_name(tmp_path):
    folder = tiny.save(tiny.model(), tmp_path / "model")
    drop_tensor(folder / "model.safetensors", "h.1.mlp.c_fc.weight")
    with pytest.raises(InputError, match=r"h\.1\.mlp\.c_fc\.weight"):
        scores(folder)


def test_a_t5_that_lacks_its_own_head_is_refused(tmp_path):
    folder = tiny.save(tiny.model("t5"), tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps({**config, "tie_word_embeddings": False}))
    with pytest.raises(InputError, match=r"lm_head\.weight"):
        scores(folder)


def test_cut_weights_are_refused(tmp_path):
    weights = tiny.save(tiny.model(), tmp_path / "model") / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:5000])
    with pytest.raises(InputError, match="Cannot load"):
        scores(weights.parent)


def test_a_folder_without_a_tokenizer_needs_one_named(tmp_path, model_folder):
    tiny.model().save_pretrained(tmp_path / "bare")
    with pytest.raises(InputError, match="--tokenizer"):
        scores(tmp_path / "bare")
    expected = tiny.close_to(scores(model_folder))
    assert scores(tmp_path / "bare", tokenizer=model_folder) == expected
    assert scores(tmp_path / "bare", tokenizer=tiny.tokenizer()) == expected


@pytest.mark.parametrize(
    ("asked", "gpus", "device", "dtype"),
    [
        (None, 0, "cpu", "float32"),
        ("auto", 0, "cpu", "float32"),
        ("cpu", 2, "cpu", "float32"),
        (None, 2, "cuda", "bfloat16"),
        ("cuda:1", 2, "cuda:1", "bfloat16"),
        ("auto", 2, "auto", "bfloat16"),
        ("mps", 0, "mps", "bfloat16"),
    ],
)
def test_the_device_and_its_default_dtype(asked, gpus, device, dtype, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    folder = tiny.save(tiny.model().to(torch.bfloat16), tmp_path / "model")
    info = LocalBackend.stored(ModelSource(str(folder), ModelSettings(device=asked))).info
    assert (info.device, info.dtype) == (device, dtype)


@pytest.mark.parametrize(("kind", "path"), [("llama", "tree"), ("t5", "padded")])
def test_a_model_spread_by_accelerate_scores_the_same(kind, path, tmp_path):
    """Offloading a layer to disk stands in for a second GPU."""
    model = tiny.model(kind, tie_word_embeddings=False)
    expected = scores(model, tokenizer=tiny.tokenizer())
    accelerate.disk_offload(
        model.get_decoder().get_submodule("block.1" if kind == "t5" else "layers.1"),
        tmp_path,
        "cpu",
    )
    run = zseval.evaluate(model, tokenizer=tiny.tokenizer(), **SMALL)
    assert tiny.logprobs(run) == tiny.close_to(expected)
    assert run.info["engine"] == path


@pytest.fixture
def base(tmp_path):
    folder = tiny.save(tiny.model("llama"), tmp_path / "base")
    return transformers.AutoModelForCausalLM.from_pretrained(folder)


def with_lora(model, **settings):
    config = peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False, r=2, **settings)
    return peft.get_peft_model(model, config)


def test_an_adapter_scores_as_its_merged_model_and_not_as_its_base(base):
    unadapted = scores("base")
    adapted = with_lora(base)
    adapted.save_pretrained("adapter")
    stored, live = (zseval.evaluate(model, **SMALL) for model in ("adapter", adapted))
    merged = scores(adapted.merge_and_unload())
    assert tiny.logprobs(stored) == tiny.close_to(merged)
    assert tiny.logprobs(live) == tiny.close_to(merged)
    assert merged != pytest.approx(unadapted, abs=0.01)
    assert stored.info["engine"] == live.info["engine"] == "tree"


def test_an_adapters_cache_key_covers_its_base(base, tmp_path):
    with_lora(base).save_pretrained("adapter")
    before = scores("adapter")
    tiny.save(tiny.model("llama", seed=1), tmp_path / "base")
    assert scores("adapter") != pytest.approx(before, abs=0.01)
    (tmp_path / "base").rename(tmp_path / "moved")
    with pytest.raises(InputError, match="Set base_model_name_or_path"):
        scores("adapter")


@pytest.mark.filterwarnings("ignore:Setting `save_embedding_layers`")
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"modules_to_save": ["embed_tokens", "lm_head"]},
        {"trainable_token_indices": [600]},
        {"target_modules": ["embed_tokens", "lm_head"]},
    ],
)
def test_an_adapter_with_added_tokens(base, settings):
    tokenizer = tiny.tokenizer()
    assert tokenizer.add_tokens(["Sentence"]) == 1
    base.resize_token_embeddings(len(tokenizer))
    adapted = with_lora(base, **settings)
    adapted.save_pretrained("adapter")
    tokenizer.save_pretrained("adapter")
    assert scores("adapter") == tiny.close_to(
        scores(adapted.merge_and_unload(), tokenizer=tokenizer)
    )


def test_prompt_tuning_is_not_dropped(base):
    unadapted = scores(base)
    adapted = peft.get_peft_model(
        base, peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3)
    )
    adapted.save_pretrained("adapter")
    assert scores("adapter") == tiny.close_to(scores(adapted))
    ids = torch.tensor([[5, 6, 7, 8]])
    loss = adapted.eval()(input_ids=ids, labels=ids.where(ids > 6, -100)).loss.item()
    (score,) = tiny.all_scores(Runner(adapted), [TokenRequest((5, 6), (7, 8))])
    assert score.logprob == tiny.close_to(-2 * loss)
    assert scores("adapter") != pytest.approx(unadapted, abs=0.01)


@pytest.mark.filterwarnings("ignore:Found missing adapter keys")
def test_an_adapter_that_lacks_a_tensor_is_refused(base, tmp_path):
    with_lora(base).save_pretrained("adapter")
    drop_tensor(tmp_path / "adapter/adapter_model.safetensors", "lora_B")
    with pytest.raises(InputError, match="lora_B"):
        scores("adapter")


def write_gguf(model, path):
    config, writer = model.config, gguf.GGUFWriter(path, "qwen2")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    trained = tiny.vocabulary_and_merges("bytes")
    writer.add_tokenizer_model("gpt2")
    writer.add_token_list(sorted(trained["vocab"], key=trained["vocab"].get))
    writer.add_token_types([3] + [1] * (tiny.VOCABULARY - 1))
    writer.add_token_merges([" ".join(pair) for pair in trained["merges"]])
    writer.add_bos_token_id(0)
    writer.add_eos_token_id(0)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN2, config.num_hidden_layers)
    for name, tensor in model.state_dict().items():
        values, kind = tensor.numpy(), None
        if "q_proj.weight" in name:  # quantised, and the source takes the rounded values
            kind = gguf.GGMLQuantizationType.Q8_0
            values = gguf.quantize(values, kind)
            tensor.copy_(torch.from_numpy(gguf.dequantize(values, kind)))
        writer.add_tensor(names.get_name(name, (".weight", ".bias")), values, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def test_a_gguf_file_scores_as_its_source():
    source = tiny.model("qwen2")
    write_gguf(source, "model.gguf")
    run = zseval.evaluate("model.gguf", **SMALL, formats="plain")
    assert tiny.logprobs(run) == tiny.close_to(
        scores(source, tokenizer=tiny.tokenizer(), formats="plain")
    )
    assert run.info["model"]["dequantised"]
