"""Models as they are stored: folders, adapters and GGUF files."""

import base64
import http.server
import json
import threading
from pathlib import Path
from types import SimpleNamespace

import accelerate
import peft
import pytest
import tiny
import torch
import transformers
from llama_files import write_gguf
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


def test_a_gguf_file_scores_as_its_source():
    source = tiny.model("qwen2")
    write_gguf(source, tiny.tokenizer(), "model.gguf", rounded="q_proj.weight")
    run = zseval.evaluate("model.gguf", **SMALL, formats="plain")
    assert tiny.logprobs(run) == tiny.close_to(
        scores(source, tokenizer=tiny.tokenizer(), formats="plain")
    )
    assert run.info["model"]["dequantised"]


def with_tensors(folder, change):
    path = folder / "model.safetensors"
    save_file(change(load_file(path)), path, {"format": "pt"})
    return folder


@pytest.mark.parametrize(
    "name", ["model.layers.0.self_attn.q_proj.bias", "model.layers.2.mlp.up_proj.weight"]
)
def test_a_tensor_that_the_config_does_not_use_is_refused(name, base, tmp_path):
    with pytest.raises(InputError, match=f"config does not use.*{name}"):
        scores(with_tensors(tmp_path / "base", lambda own: {**own, name: torch.ones(32)}))


def test_harmless_tensors_get_one_line(base, tmp_path, caplog):
    caplog.set_level("INFO", "zseval")
    names = ("v_head.summary.weight", "vision_tower.fc.weight", "mtp.fc.weight")
    folder = with_tensors(tmp_path / "base", lambda own: own | {n: torch.ones(2) for n in names})
    assert scores(folder) == tiny.close_to(scores(base))
    assert sum("Not using 3 tensors" in message for message in caplog.messages) == 1


def test_names_from_a_compiled_model_are_the_named_cause(base, tmp_path):
    folder = with_tensors(
        tmp_path / "base", lambda own: {f"_orig_mod.{n}": t for n, t in own.items()}
    )
    with pytest.raises(InputError, match="compiled model"):
        scores(folder)


@pytest.mark.parametrize("name", ["mistral3", "qwen3_vl", "gemma3", "qwen3_5", "llama4"])
def test_a_multimodal_folder_is_scored_as_text(name):
    model = tiny.family(name)
    assert scores(tiny.save(model, "model"), tokenizer=tiny.tokenizer()) == tiny.close_to(
        scores(model, tokenizer=tiny.tokenizer())
    )


def test_a_dtype_that_only_the_text_config_has():
    config = tiny.save(tiny.family("qwen3_5"), Path("model")) / "config.json"
    saved = json.loads(config.read_text())
    del saved["dtype"]
    saved["text_config"]["dtype"] = "bfloat16"
    config.write_text(json.dumps(saved))
    assert ModelSource("model", ModelSettings()).dtype_on("cuda") == "bfloat16"


def test_a_mistral_folder_with_only_tekken_json():
    tiny.model("mistral").save_pretrained("model")
    pieces = [bytes([n]) for n in range(256)] + [b" t", b"he", b" the"]
    vocab = [
        {"rank": n, "token_bytes": base64.b64encode(p).decode(), "token_str": None}
        for n, p in enumerate(pieces)
    ]
    special = [
        {"rank": n, "token_str": t, "is_control": True}
        for n, t in enumerate(["<unk>", "<s>", "</s>"])
    ]
    config = {
        "pattern": r" ?\w+|\W",
        "num_vocab_tokens": 259,
        "default_vocab_size": 262,
        "default_num_special_tokens": 3,
        "version": "v3",
    }
    Path("model/tekken.json").write_text(
        json.dumps({"config": config, "vocab": vocab, "special_tokens": special})
    )
    run = zseval.evaluate("model", **SMALL)
    assert run.info["start_token"]
    assert run.info["engine"] == "tree"


@pytest.mark.parametrize("kind", ["4-bit", "bfloat16"])
def test_a_small_adapter_is_not_rounded_away(kind):
    pytest.importorskip("bitsandbytes")
    load = transformers.AutoModelForCausalLM.from_pretrained
    tiny.save(tiny.model("llama", hidden_size=64, intermediate_size=64), "base")
    dtype = "bfloat16" if kind == "bfloat16" else "float32"
    if kind == "4-bit":
        tiny.save(
            load("base", quantization_config=transformers.BitsAndBytesConfig(load_in_4bit=True)),
            "base4",
        )
    adapted = with_lora(load("base4" if kind == "4-bit" else "base", dtype=dtype), lora_alpha=0.02)
    adapted.save_pretrained("adapter")
    unadapted = scores(adapted.name_or_path, dtype=dtype)
    assert scores("adapter", dtype=dtype) == tiny.close_to(scores(adapted))
    assert scores(adapted) != pytest.approx(unadapted, abs=0.005)


@pytest.mark.filterwarnings("ignore")
def test_trainable_tokens_on_a_tied_head():
    tiny.save(tiny.model("llama", tie_word_embeddings=True), "base")
    model, tokenizer = transformers.AutoModelForCausalLM.from_pretrained("base"), tiny.tokenizer()
    tokenizer.add_tokens(["Sentence"])
    model.resize_token_embeddings(len(tokenizer))
    adapted = with_lora(model, trainable_token_indices=[600])
    adapted.save_pretrained("adapter")
    tokenizer.save_pretrained("adapter")
    reloaded = peft.AutoPeftModelForCausalLM.from_pretrained("adapter")
    assert scores("adapter") == tiny.close_to(scores(reloaded, tokenizer=tokenizer))


def test_prompt_tuning_leaves_room_for_its_virtual_tokens():
    tiny.save(tiny.model(max_position_embeddings=40), "base")
    config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=5)
    adapted = peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained("base"), config)
    adapted.save_pretrained("adapter")
    stored, live = (zseval.evaluate(model, **SMALL) for model in ("adapter", adapted))
    assert stored.info["counts"]["truncated"] == live.info["counts"]["truncated"] > 0


def test_fp8_on_a_cpu_is_recorded_and_tf32_is_in_the_key(model_folder, monkeypatch):
    source = ModelSource(str(model_folder), ModelSettings())
    exact = source.cache_key("cuda"), source.cache_key("cpu")
    monkeypatch.setattr(torch.backends.cuda, "matmul", SimpleNamespace(fp32_precision="tf32"))
    assert source.cache_key("cuda") != exact[0]
    assert source.cache_key("cpu") == exact[1]
    source.config.quantization_config = {"quant_method": "fp8"}
    assert [source.info(device).dequantised for device in ("cpu", "cuda")] == [True, False]


def refused(status):
    error = OSError("Cannot access the repository")
    error.response = SimpleNamespace(status_code=status)
    return error


@pytest.mark.parametrize(
    ("error", "fix"),
    [
        (torch.OutOfMemoryError("CUDA out of memory"), "--dtype bfloat16"),
        (ImportError("It requires gptqmodel"), "gptqmodel. Install"),
        (refused(401), "hf auth login"),
    ],
)
def test_a_failed_load_names_its_own_cause(error, fix, model_folder, monkeypatch):
    def fail(**_):
        raise error

    monkeypatch.setattr(transformers.AutoModelForCausalLM, "from_pretrained", fail)
    with pytest.raises(InputError, match=fix):
        scores(model_folder)


def test_a_hub_that_answers_503_is_asked_once(tmp_path, monkeypatch):
    asked = []

    class Busy(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked.append(self.path)
            self.send_error(503)

        do_GET = do_HEAD  # noqa: N815

    repository = tmp_path / "hub/models--team--tiny"
    tiny.save(tiny.model(), repository / "snapshots" / ("0" * 40))
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("0" * 40)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Busy) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        for name, value in {
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": template,
        }.items():
            monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
        assert len(scores("team/tiny")) == 24
        server.shutdown()
    assert len(asked) == 1
