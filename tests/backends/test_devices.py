"""Every path with its tensors on a device other than the CPU, where no GPU is needed."""

import pytest
import tiny
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from zseval.backends.local.batches import Batch
from zseval.backends.local.caller import Caller
from zseval.backends.local.layers.products import float32_product
from zseval.backends.local.logits import head
from zseval.backends.local.logits.logit_transform import LogitTransform
from zseval.backends.local.paths.fork import ForkPath
from zseval.backends.local.paths.padded import PaddedPath
from zseval.backends.local.paths.plain import PlainPath
from zseval.backends.local.paths.shared_encoder import SharedEncoderPath
from zseval.backends.local.paths.tree import TreePath
from zseval.models.architectures import decoder_start
from zseval.scoring.prefixes import sorted_sequences
from zseval.types import TokenRequest

aten = torch.ops.aten
REQUESTS = [
    TokenRequest((*range(1, 70), *[n] * n), tail) for n in (5, 9) for tail in ((1, 2), (3, 4, 5))
]


class OneDevice(TorchDispatchMode):
    """Meta tensors have no values, so reading one gives ones. Mixing devices is an error."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [t for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor) and t.ndim]
        assert len({t.device for t in tensors}) <= 1, f"{func} mixes devices"
        if func is aten._local_scalar_dense.default and args[0].is_meta:
            return 1
        if func is aten._to_copy.default and args[0].is_meta and str(kwargs.get("device")) == "cpu":
            return torch.ones(args[0].shape, dtype=args[0].dtype)
        return func(*args, **kwargs)


@pytest.mark.parametrize(
    ("kind", "path"),
    [
        ("gpt2", TreePath),
        ("gemma2", TreePath),
        ("lfm2", TreePath),
        ("lfm2", ForkPath),
        ("t5", SharedEncoderPath),
        ("llama", PaddedPath),
        ("bart", PaddedPath),
        ("llama", PlainPath),
    ],
)
def test_no_tensor_is_on_the_wrong_device(kind, path, monkeypatch):
    model = tiny.model(kind).to("meta", torch.bfloat16)
    # To zseval, a weight on "meta" is an offloaded one.
    for module in ("caller", "paths.path", "paths.plain"):
        monkeypatch.setattr(
            f"zseval.backends.local.{module}.device_of", lambda _: torch.device("meta")
        )
    monkeypatch.setattr(
        head.Head, "_transform", None if kind == "bart" else LogitTransform(2.0, 3.0)
    )
    sequences = sorted_sequences(REQUESTS, range(4), decoder_start(model))
    caller = Caller(model)
    with torch.no_grad(), OneDevice():
        batches = list(path(caller, head.Head(caller)).score(sequences, 80))
    scores = [score for batch in batches for score in batch.wait_for_scores()]
    assert sorted(score.index for score in scores) == [0, 1, 2, 3]


def test_a_gpus_head_sums_in_float32_without_a_copy_of_its_weights(monkeypatch):
    from torch._subclasses import FakeTensorMode

    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
    monkeypatch.setattr(torch.Tensor, "float", lambda _: pytest.fail("recast"))
    with FakeTensorMode():
        weight, hidden = (torch.empty(n, 8, dtype=torch.bfloat16, device="cuda") for n in (50, 3))
        logits = float32_product(weight, None)(hidden)
    assert (logits.dtype, logits.shape, logits.device.type) == (torch.float32, (3, 50), "cuda")


def test_verify_shows_the_path_and_fails_on_a_gap(zseval, tmp_path, monkeypatch):
    folder = tiny.save(tiny.model(max_position_embeddings=1024), tmp_path / "model")
    _, shown, progress = zseval("verify", folder)
    assert "requests the usual way 100%" in progress
    assert "requests one at a time 100%" in progress
    assert "Allowed gap  0.001 nats, plus 0.01% of each request's score" in shown
    assert shown.startswith("The tree path agrees with the plain scorer.")
    assert all(word in shown for word in ("Largest gap", "Speed", "Peak memory"))
    # Wrong only past the probe's few positions.
    monkeypatch.setattr(Batch, "depths", lambda self, real=Batch.depths: real(self).clip(0, 20))
    assert "DOES NOT agree" in zseval("verify", folder, code=1).out
