"""What a run records of quantised weights, and caches them under, comes from the loaded model."""

import json
from pathlib import Path

import pytest
import tiny
import torch
from safetensors.torch import load_file, save_file
from transformers.quantizers.quantizer_finegrained_fp8 import FineGrainedFP8HfQuantizer

from zseval.backends.local.backend import LocalBackend
from zseval.errors import InputError
from zseval.models.source import ModelSource
from zseval.settings import ModelSettings

RUN = ("run", "fp8", "-b", "sample:copa", "--limit", 2, "-f", "cloze", "--json")
BLOCK = 16


def set_quantisation(folder, section):
    path = Path(folder, "config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"quantization_config": section}))


@pytest.fixture(autouse=True)
def fp8_folder():
    path = tiny.save(tiny.model("llama"), Path("fp8")) / "model.safetensors"
    tensors = load_file(path)
    for name in [name for name in tensors if name.endswith("_proj.weight")]:
        rows, columns = tensors[name].shape
        tensors[name] = tensors[name].to(torch.float8_e4m3fn)
        tensors[f"{name}_scale_inv"] = torch.ones(rows // BLOCK, columns // BLOCK)
    save_file(tensors, path, {"format": "pt"})
    set_quantisation("fp8", {"quant_method": "fp8", "weight_block_size": [BLOCK, BLOCK]})


def test_weights_count_as_dequantised_only_where_they_were(monkeypatch):
    def info():
        return LocalBackend.stored(ModelSource("fp8", ModelSettings(device="cpu"))).info

    with monkeypatch.context() as patched:
        patched.setattr(torch.cuda, "is_available", lambda: False)
        without_gpu = info()
    # On a machine with a recent GPU this finds nothing to change, whatever --device says.
    monkeypatch.setattr(FineGrainedFP8HfQuantizer, "validate_environment", lambda *_, **__: None)
    with_gpu = info()
    assert (without_gpu.dequantised, with_gpu.dequantised) == (True, False)
    assert without_gpu.cache_key != with_gpu.cache_key


def test_a_dtype_that_the_method_picks_is_recorded_and_keyed(zseval, monkeypatch):
    (usual,) = zseval(*RUN).json["runs"]
    # AWQ does the like on a machine with a GPU.
    monkeypatch.setattr(FineGrainedFP8HfQuantizer, "update_dtype", lambda *_: torch.bfloat16)
    (overruled,) = zseval(*RUN, "--out", "run").json["runs"]
    assert (usual["dtype"], overruled["dtype"]) == ("float32", "bfloat16")
    assert overruled["counts"]["cached"] == 0
    assert "already in" in zseval(*RUN, "--out", "run").err
    assert "not in float32" in zseval(*RUN, "--dtype", "float32", code=2).err


def test_a_method_that_transformers_would_skip_is_refused():
    folder = tiny.save(tiny.model("llama"), "model")
    set_quantisation(folder, {"quant_method": "homemade"})
    with pytest.raises(InputError, match=r"quantised with homemade.*--server"):
        ModelSource(folder, ModelSettings())
