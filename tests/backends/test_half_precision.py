"""In half precision, the probe and `verify` tell a fault from rounding."""

import numpy as np
import pytest
import tiny
import torch
import transformers

from zseval.backends.local.batches import Batch
from zseval.backends.local.caller import Caller
from zseval.backends.local.layers import attention, tiles
from zseval.backends.local.logits.head import Head
from zseval.backends.local.paths.tree import TreePath
from zseval.backends.local.runner import Runner
from zseval.types import TokenRequest
from zseval.verification import far_reaching_requests

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
REQUESTS = [TokenRequest((5, 6, 7), (8, 9)), TokenRequest((5, 6, 7), (10,))]
real_depths = Batch.depths


def hides_the_third_token(queries, keys, ends):
    return (keys <= queries) & (queries < ends) & ((keys != 2) | (queries == 2))


def slots_for_positions(batch):
    return np.arange(batch.tokens.shape[1])[None] + batch.rows[0].past


def a_gap_before_the_options(batch):
    depths = real_depths(batch)
    return np.where(depths >= 6, depths + 1, depths)


def test_smollm2_fails_the_probe_only_with_a_wrong_mask_or_position(monkeypatch):
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.bfloat16).eval()
    probe = Runner(model)._self_check.probe
    tree = TreePath(Caller(model), Head(Caller(model)))
    assert probe.passes(tree)
    for owner, name, fault in [
        (tiles, "sees", hides_the_third_token),
        (Batch, "depths", slots_for_positions),
        (Batch, "depths", a_gap_before_the_options),
    ]:
        with monkeypatch.context() as patch:
            patch.setattr(owner, name, fault)
            assert not probe.passes(tree), fault.__name__


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("name", ["gemma2", "gpt_oss", "qwen3_moe", "lfm2"])
def test_rounding_alone_passes_the_probe(name, dtype):
    runner = Runner(tiny.family(name).to(dtype))
    tiny.all_scores(runner, REQUESTS)
    assert set(runner.work.paths) == {"tree"}


@pytest.mark.parametrize("wrong_window", [256, 1024])
def test_a_wrong_window_of_real_size_fails_verify(wrong_window, zseval, tmp_path, monkeypatch):
    # With large weights, attention picks out single tokens, as a trained model's does.
    model = tiny.model(
        "mistral", sliding_window=512, max_position_embeddings=2048, initializer_range=0.4
    )
    command = ("verify", tiny.save(model, tmp_path / "model"), "--dtype", "bfloat16")
    assert "The tree path agrees" in zseval(*command).out

    def wrong_mask(**_):
        return attention._make_mask(lambda _batch, _head, query, key: query - key < wrong_window)

    functions = transformers.AttentionMaskInterface._global_mapping
    monkeypatch.setitem(functions, attention.IMPLEMENTATION, wrong_mask)
    assert "The tree path DOES NOT agree" in zseval(*command, code=1).out


@pytest.mark.parametrize(
    ("window", "limit", "length", "inner_distance"),
    [(4096, None, 4224, 3072), (0, None, 2176, 1536), (4096, 1024, 1012, 759), (4, 256, 132, 12)],
)
def test_the_long_requests_repeat_from_outside_and_inside_the_window(
    window, limit, length, inner_distance
):
    outer, inner = far_reaching_requests(range(1000), window, limit)
    assert len(outer.context) == length
    assert outer.continuation == outer.context[:12]
    assert inner.continuation == outer.context[-inner_distance:][:12]
