"""`zseval.evaluate` on a model in memory."""

import os
import random
import socket
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import tiny
import torch
from torch import nn

import zseval
from zseval.scoring.cache import cache_path

TOKENIZER = tiny.tokenizer()


def evaluate(model, **settings):
    return zseval.evaluate(
        model, **{"tokenizer": TOKENIZER, "benchmarks": "sample:copa", "limit": 3, **settings}
    )


class Bare(nn.Module):
    def __init__(self, finish=lambda logits: logits):
        super().__init__()
        self.inner, self.finish = tiny.model(), finish

    def forward(self, ids):
        return self.finish(self.inner(ids).logits)


@pytest.fixture
def process_group(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", socket.if_nameindex()[0][1])  # loopback
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    yield
    torch.distributed.destroy_process_group()


def never_compile(graph, inputs):
    pytest.fail("scoring compiled the model")


def compiled_in_place():
    module = Bare()
    module.compile(backend=never_compile)
    return module


@pytest.mark.parametrize(
    ("make", "path"),
    [
        (lambda: torch.compile(tiny.model(), backend=never_compile), "tree"),
        (lambda: nn.parallel.DistributedDataParallel(tiny.model()), "tree"),
        (
            lambda: torch.compile(
                nn.parallel.DistributedDataParallel(Bare()), backend=never_compile
            ),
            "folded",
        ),
        (compiled_in_place, "folded"),
        (lambda: Bare(lambda logits: (logits, None)), "folded"),
        (lambda: Bare(lambda logits: {"logits": logits}), "folded"),
    ],
)
def test_wrapped_and_bare_modules(make, path, process_group, model_folder):
    run = evaluate(make().train())
    assert tiny.logprobs(run) == tiny.close_to(tiny.logprobs(evaluate(model_folder)))
    assert run.info["engine"] == path


@pytest.mark.parametrize("last", [lambda logits: logits[:, -1:], lambda logits: logits[:, -1]])
def test_a_module_that_gives_only_the_last_logits_is_refused(last):
    with pytest.raises(zseval.ZsevalError, match="not only the last position's"):
        evaluate(Bare(last))


def snapshot(model):
    modules = [
        (
            module,
            module.training,
            set(vars(module)),
            dict(module._forward_hooks),
            dict(module._forward_pre_hooks),
        )
        for module in model.modules()
    ]
    weights = [(w.dtype, w.requires_grad, w.tolist()) for w in model.parameters()]
    generators = (
        random.getstate(),
        np.random.get_state()[1].tolist(),
        np.random.get_state()[2],
        torch.get_rng_state().tolist(),
    )
    return modules, weights, generators, torch.is_grad_enabled()


@pytest.mark.parametrize("kind", ["gpt2", "bloom", "t5"])
@pytest.mark.parametrize("raises", [False, True])
def test_the_model_and_every_generator_come_back_as_they_were(kind, raises):
    model, calls = tiny.model(kind).to(torch.bfloat16).train(), []
    model.get_input_embeddings().eval()

    def draw(module, args):
        calls.append((random.random(), np.random.rand(), torch.rand(1)))
        if raises and len(calls) == (17 if kind == "t5" else 9):  # inside the first fast batch
            raise KeyboardInterrupt

    for module in model.modules():
        if isinstance(module, nn.Embedding) and module.num_embeddings == tiny.VOCABULARY:
            module.register_forward_pre_hook(draw)
    before = snapshot(model)
    with pytest.raises(KeyboardInterrupt) if raises else nullcontext():
        evaluate(model)
    assert snapshot(model) == before
    assert calls
    assert not cache_path().exists()


def test_autocast_does_not_reach_the_scores():
    expected = tiny.logprobs(evaluate(tiny.model()))
    with torch.autocast("cpu", torch.bfloat16):
        assert tiny.logprobs(evaluate(tiny.model())) == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tokenizer": None}, "Pass tokenizer="),
        ({"dtype": torch.float16}, "as it is"),
        ({"workers": 2}, "stored models"),
    ],
)
def test_settings_that_cannot_apply_are_refused(settings, message):
    with pytest.raises(zseval.ZsevalError, match=message):
        evaluate(tiny.model(), **settings)


def test_only_the_command_line_tunes_the_process(zseval, monkeypatch):
    tuned = []
    monkeypatch.setattr(
        "ctypes.CDLL", lambda _: SimpleNamespace(mallopt=lambda *a: tuned.append(a))
    )
    monkeypatch.setattr("platform.libc_ver", lambda: ("glibc", ""))
    monkeypatch.delenv("ONEDNN_PRIMITIVE_CACHE_CAPACITY", raising=False)
    environment = dict(os.environ)
    evaluate(tiny.model())
    assert (tuned, dict(os.environ)) == ([], environment)
    zseval("list")
    assert tuned
    assert "ONEDNN_PRIMITIVE_CACHE_CAPACITY" in os.environ


@pytest.mark.parametrize(
    ("offered", "chosen", "expected"), [(True, None, "1"), (True, "0", "0"), (False, None, None)]
)
def test_huge_pages_are_asked_for_where_offered_unless_the_user_chose(
    offered, chosen, expected, zseval, monkeypatch, tmp_path
):
    folder = tmp_path if offered else tmp_path / "absent"
    monkeypatch.setattr("zseval.backends.local.cpu.process._HUGE_PAGES", folder)
    monkeypatch.setenv("THP_MEM_ALLOC_ENABLE", chosen or "")
    if not chosen:
        monkeypatch.delenv("THP_MEM_ALLOC_ENABLE")
    zseval("list")
    assert os.environ.get("THP_MEM_ALLOC_ENABLE") == expected


@pytest.mark.parametrize("how", ["fsdp", "tensor parallel"])
def test_a_model_that_is_split_over_processes_is_refused(how, process_group):
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module

    model, mesh = tiny.model("llama"), torch.distributed.init_device_mesh("cpu", (1,))
    if how == "fsdp":
        fully_shard(model, mesh=mesh)
    else:
        parallelize_module(model.model.layers[0].mlp.up_proj, mesh, ColwiseParallel())
    advice = "Pass distributed=True" if how == "fsdp" else "zseval run FOLDER"
    with pytest.raises(zseval.InputError, match=advice):
        evaluate(model, distributed=how != "fsdp")


def test_a_models_size_counts_tied_weights_once_and_is_left_out_where_it_is_hidden():
    model = tiny.model()
    options = {"tokenizer": tiny.tokenizer(), "benchmarks": "sample:copa", "limit": 1}
    size = zseval.evaluate(model, **options).info["model"]["weights_bytes"]
    assert size == 4 * model.num_parameters()
    model.register_buffer("mask", torch.eye(4).to_sparse())
    assert zseval.evaluate(model, **options).info["model"]["weights_bytes"] is None
