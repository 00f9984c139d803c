"""Models as they are stored: in folders, and on the Hub."""

import base64
import http.server
import json
import os
import shutil
import threading
from pathlib import Path
from types import SimpleNamespace

import accelerate
import pytest
import tiny
import torch
import transformers
from safetensors.torch import load_file, save_file

import zseval
from zseval.backends.local.backend import LocalBackend
from zseval.errors import InputError
from zseval.models.devices import choose_device
from zseval.models.source import ModelSource
from zseval.settings import ModelSettings

SMALL = {"benchmarks": "sample:copa", "limit": 3}


def scores(model, **settings):
    return tiny.logprobs(zseval.evaluate(model, **{**SMALL, **settings}))


@pytest.fixture
def base(tmp_path):
    folder = tiny.save(tiny.model("llama"), tmp_path / "base")
    return transformers.AutoModelForCausalLM.from_pretrained(folder)


def drop_tensor(path, fragment):
    tensors = load_file(path)
    del tensors[next(name for name in tensors if fragment in name)]
    save_file(tensors, path)


def with_tensors(folder, change):
    path = folder / "model.safetensors"
    save_file(change(load_file(path)), path, {"format": "pt"})
    return folder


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
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    folder = tiny.save(tiny.model().to(torch.bfloat16), tmp_path / "model")
    info = LocalBackend.stored(ModelSource(str(folder), ModelSettings(device=asked))).info
    assert (info.device, info.dtype) == (device, dtype)


def test_a_gpu_whose_driver_is_too_old_is_not_the_default(monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert choose_device(None) == "cpu"
    assert "Update the driver" in caplog.text


def test_no_kernel_is_fetched_from_the_hub(model_folder, monkeypatch):
    """transformers fetches them only for a GPU, so this watches what it is told to do."""
    asked = []
    monkeypatch.setattr(
        transformers.PreTrainedModel, "set_use_kernels", lambda _, use, *rest: asked.append(use)
    )
    monkeypatch.delenv("USE_HUB_KERNELS", raising=False)
    zseval.evaluate(model_folder, **SMALL)
    assert asked == [False]
    assert "USE_HUB_KERNELS" not in os.environ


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


@pytest.mark.parametrize(
    "name", ["model.layers.0.self_attn.q_proj.bias", "model.layers.2.mlp.up_proj.weight"]
)
def test_a_tensor_that_the_config_does_not_use_is_refused(name, base, tmp_path):
    with pytest.raises(InputError, match=f"config does not use.*{name}"):
        scores(with_tensors(tmp_path / "base", lambda saved: {**saved, name: torch.ones(32)}))


def test_harmless_tensors_get_one_line(base, tmp_path, caplog):
    caplog.set_level("INFO", "zseval")
    names = ("v_head.summary.weight", "vision_tower.fc.weight", "mtp.fc.weight")
    folder = with_tensors(
        tmp_path / "base", lambda saved: saved | {n: torch.ones(2) for n in names}
    )
    assert scores(folder) == tiny.close_to(scores(base))
    assert sum("Not using 3 tensors" in message for message in caplog.messages) == 1


def test_names_from_a_compiled_model_are_the_named_cause(base, tmp_path):
    folder = with_tensors(
        tmp_path / "base", lambda saved: {f"_orig_mod.{n}": t for n, t in saved.items()}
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


def test_tf32_is_in_the_key(model_folder, monkeypatch):
    source = ModelSource(str(model_folder), ModelSettings())
    exact = source.cache_key("cuda"), source.cache_key("cpu")
    monkeypatch.setattr(torch.backends.cuda, "matmul", SimpleNamespace(fp32_precision="tf32"))
    assert source.cache_key("cuda") != exact[0]
    assert source.cache_key("cpu") == exact[1]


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
    assert len([path for path in asked if "team/tiny" in path]) == 1


def save_as(form, model, folder):
    """Add one more saving of weights to a folder, and remove nothing."""
    if form == "pytorch_model.bin":
        torch.save(model.state_dict(), folder / form)
    else:
        model.save_pretrained("shards", max_shard_size="40KB")
        shutil.copytree("shards", folder, dirs_exist_ok=True)


@pytest.mark.parametrize("form", ["model.safetensors.index.json", "pytorch_model.bin"])
def test_weights_saved_over_other_ones_are_refused_and_equal_copies_are_not(form, model_folder):
    folder = tiny.save(tiny.model(), Path("model"))
    save_as(form, tiny.model(), folder)
    assert scores(folder) == scores(model_folder)
    save_as(form, tiny.model(seed=1), folder)
    with pytest.raises(InputError, match=rf"model\.safetensors and {form} disagree"):
        scores(folder)


def test_shards_of_any_name_are_in_the_cache_key():
    folder = tiny.save(tiny.model(), Path("model"))
    names = load_file(folder / "model.safetensors").keys()
    index = {"metadata": {}, "weight_map": dict.fromkeys(names, "parts/all.safetensors")}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    (folder / "model.safetensors").unlink()
    (folder / "parts").mkdir()
    for seed in (0, 1):
        other = tiny.save(tiny.model(seed=seed), Path("other"))
        shutil.copy(other / "model.safetensors", folder / "parts/all.safetensors")
        assert scores(folder) == tiny.close_to(scores(other))


def test_a_head_that_differs_from_the_embeddings_is_kept_although_the_config_ties_them():
    model = tiny.model("llama", tie_word_embeddings=False)
    expected = scores(model, tokenizer=tiny.tokenizer())
    model.config.tie_word_embeddings = True
    folder = tiny.save(tiny.model("llama", tie_word_embeddings=False), Path("model"))
    model.config.save_pretrained(folder)
    assert scores(folder) == tiny.close_to(expected)


def test_spare_biases_of_zeros_as_gptq_saves_them_are_harmless(base, tmp_path):
    names = [f"model.layers.{layer}.mlp.down_proj.bias" for layer in (0, 1)]
    biases = {name: torch.zeros(32) for name in names}
    folder = with_tensors(tmp_path / "base", lambda saved: saved | biases)
    assert scores(folder) == tiny.close_to(scores(base))
    biases[names[1]][5] = 0.01
    with pytest.raises(InputError, match=rf"1 tensor that its config does not use.*{names[1]}"):
        scores(with_tensors(folder, lambda saved: saved | biases))


def test_a_fully_cached_run_loads_no_weights(model_folder, monkeypatch):
    expected = scores(model_folder)
    monkeypatch.setattr(transformers.AutoModelForCausalLM, "from_pretrained", None)
    assert scores(model_folder) == expected
