"""Each setting of a model changes what is scored or is refused, for every kind of model."""

import json
from pathlib import Path

import peft
import pytest
import tiny
import torch
import transformers

import zseval
from perf.shared.llama_files import write_gguf
from zseval.errors import InputError
from zseval.models import live
from zseval.models.source import ModelSource
from zseval.settings import ModelSettings

OLD_COMMIT, NEW_COMMIT = "0" * 40, "1" * 40
REMOTE_CODE = """
from transformers import LlamaForCausalLM

class Sharper(LlamaForCausalLM):
    def forward(self, *args, **kwargs):
        output = super().forward(*args, **kwargs)
        output.logits = 2 * output.logits
        return output
"""


def scores(model, **settings):
    questions = {"benchmarks": "sample:copa", "limit": 2, "formats": "cloze", "rules": "sum"}
    return tiny.logprobs(zseval.evaluate(model, **questions, **settings))


@pytest.fixture
def hub_name(offline, tmp_path, monkeypatch):
    """A downloaded repository whose branch `old` has other weights and another tokenizer."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    repository = tmp_path / "hub/models--team--tiny"
    tiny.save(tiny.model("llama"), repository / "snapshots" / NEW_COMMIT)
    tiny.model("llama", seed=1).save_pretrained(repository / "snapshots" / OLD_COMMIT)
    tiny.llama_tokenizer().save_pretrained(repository / "snapshots" / OLD_COMMIT)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(NEW_COMMIT)
    (repository / "refs/old").write_text(OLD_COMMIT)
    return "team/tiny"


def load(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder)


@pytest.fixture(
    params=[
        "Hub name",
        "folder",
        pytest.param("GGUF file", marks=tiny.needs_llama_cpp_python),
        "adapter",
        "in memory",
    ]
)
def model(request):
    if request.param == "Hub name":
        return request.getfixturevalue("hub_name")
    if request.param == "GGUF file":
        request.getfixturevalue("no_children")
        write_gguf(tiny.model("llama"), tiny.tokenizer(), "model.gguf")
        return "model.gguf"
    folder = tiny.save(tiny.model("llama"), "folder")
    if request.param == "adapter":
        peft.get_peft_model(load(folder), peft.LoraConfig(r=2)).save_pretrained("adapter")
        return "adapter"
    return load(folder) if request.param == "in memory" else folder


def test_no_setting_is_accepted_without_effect(model):
    tiny.llama_tokenizer().save_pretrained("pieces")
    usual = scores(model)
    refused = set()
    for name, value in {
        "dtype": "bfloat16",
        "revision": "old",
        "device": "cuda:99",
        "tokenizer": "pieces",
        "bos": True,
    }.items():
        try:
            assert scores(model, **{name: value}) != pytest.approx(usual, abs=0.001), name
        except InputError:
            refused.add(name)
    expected = {"device"}
    if model != "team/tiny":
        expected.add("revision")
    if isinstance(model, torch.nn.Module) or model == "model.gguf":
        expected.add("dtype")
    assert refused == expected


@pytest.mark.parametrize("tokenizer", [None, "team/tiny"])
def test_a_revision_brings_its_own_tokenizer(tokenizer, hub_name):
    expected = scores(tiny.model("llama", seed=1), tokenizer=tiny.llama_tokenizer())
    assert scores(hub_name, revision="old", tokenizer=tokenizer) == tiny.close_to(expected)


def test_trusting_a_models_code_changes_its_cache_key(tmp_path, monkeypatch):
    """Where transformers has a class for the model's type, it uses that unless told to trust."""
    modules = str(tmp_path / "modules")
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", modules)
    monkeypatch.syspath_prepend(modules)
    folder = tiny.save(tiny.model("llama"), Path("model"))
    (folder / "sharper.py").write_text(REMOTE_CODE)
    config = json.loads((folder / "config.json").read_text())
    config["auto_map"] = {"AutoModelForCausalLM": "sharper.Sharper"}
    (folder / "config.json").write_text(json.dumps(config))
    untrusted = scores(folder)
    expected = scores(folder, trust_remote_code=True, cache=False)
    assert expected != pytest.approx(untrusted, abs=0.01)
    assert scores(folder, trust_remote_code=True) == tiny.close_to(expected)


def test_checkpoints_share_a_tokenizer_key_only_while_they_share_the_files(monkeypatch):
    for step in (1, 2, 3):
        tiny.save(tiny.model(seed=step), f"checkpoint-{step}")
    tiny.llama_tokenizer().save_pretrained("checkpoint-3")
    sources = [ModelSource(f"checkpoint-{step}", ModelSettings()) for step in (1, 2, 3)]
    tokenizer = sources[0].load_tokenizer()
    monkeypatch.setattr(transformers.AutoTokenizer, "from_pretrained", None)
    first, second, third = sources
    assert first.tokenizer_key == second.tokenizer_key != third.tokenizer_key

    recorded = second.info("cpu")
    second.use_tokenizer(tokenizer)
    assert second.load_tokenizer() is tokenizer
    assert second.info("cpu") == recorded

    in_memory = load("checkpoint-2")
    info, used = live.describe(in_memory, ModelSettings(), tokenizer)
    assert (info.tokenizer, used) == ("checkpoint-2", tokenizer)


def test_a_tokenizer_that_was_passed_is_its_own_key(model_folder):
    def key(tokenizer):
        return ModelSource(str(model_folder), ModelSettings(tokenizer=tokenizer)).tokenizer_key

    tokenizer = tiny.tokenizer()
    assert key(tokenizer) == key(tokenizer) != key(tiny.llama_tokenizer())
