"""Faster stand-ins for a model's layers on a CPU, in place only while a batch runs."""

import inspect
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

from zseval.backends.local.products import (
    OneDnn,
    Product,
    float32_product,
    is_autocasting,
    lacks_hardware,
    prefers_onednn,
)
from zseval.patching import replaced

MOST_PACKED = 1 << 30  # weights; a larger model's copy might not fit in memory
GELU_BLOCK = 1 << 19  # floats, few enough to stay in the cache from one pass to the next
_GELU_SLOPE = -2 * math.sqrt(2 / math.pi) * math.log2(math.e)
_ACTIVATIONS = (("swish", ""), ("gelu", "tanh"), ("gelu", "none"), ("relu", ""))
# An MLP's layers: the activated one, the one that it gates, if any, and the last.
_MLP_LAYERS = (
    ("gate_proj", "up_proj", "down_proj"),
    ("w1", "w3", "w2"),
    ("wi_0", "wi_1", "wo"),
    ("c_fc", "c_proj"),
    ("wi", "wo"),
    ("dense_h_to_4h", "dense_4h_to_h"),
)


def _gelu_(inputs: Tensor) -> Tensor:
    """GPT-2's GELU. On a CPU torch's tanh is slow, so it is written as x / (1 + 2^u).

    It overwrites its input. A model that reads that again fails the probe.
    """
    if not inputs.is_cpu or inputs.dtype != torch.float32:
        return functional.gelu(inputs, approximate="tanh")
    slope, inputs = inputs.new_tensor(_GELU_SLOPE), inputs.contiguous()
    for block in inputs.view(-1).split(GELU_BLOCK):
        power = torch.addcmul(slope, block, block, value=0.044715 * _GELU_SLOPE).mul_(block).exp2_()
        block.div_(power.add_(1))
    return inputs


def _rms_norm(weight: Tensor, epsilon: float, inputs: Tensor) -> Tensor:
    """Never writes the squares out."""
    scale = torch.linalg.vector_norm(inputs, dim=-1, keepdim=True).square_()
    normed: Tensor = inputs * scale.div_(inputs.shape[-1]).add_(epsilon).rsqrt_()
    return normed.mul_(weight)


def _mlp(layers: Sequence[OneDnn], activation: tuple[str, str], inputs: Tensor) -> Tensor:
    first, *gated, last = layers
    hidden = first(inputs, activation)
    return last(hidden.mul_(gated[0](inputs)) if gated else hidden)


def _equal_one(module: nn.Module, candidates: Iterable[Product], width: int) -> Product | None:
    """Names do not tell what a module computes, so try it. Large inputs would meet any clamp."""
    inputs = torch.randn(1, 4, width, generator=torch.Generator().manual_seed(0), device="cpu")
    inputs *= torch.tensor([[1e-3], [1], [3], [100]], device="cpu")
    try:
        expected = module.forward(inputs)
    except (TypeError, RuntimeError):  # it takes other inputs
        return None
    if not isinstance(expected, Tensor):
        return None
    allowed = 2e-5 * expected.abs().amax(-1, keepdim=True)
    return next(
        (own for own in candidates if ((own(inputs) - expected).abs() <= allowed).all()), None
    )


def is_untouched(module: Any) -> bool:
    """accelerate gives a module its own forward, which moves inputs or weights."""
    return "forward" not in vars(module)


def _matrix(module: Any) -> Tensor | None:
    # Exact types: a subclass, such as a quantised layer, or a pruned weight does something else.
    if type(module) not in (nn.Linear, Conv1D) or type(module.weight) is not nn.Parameter:
        return None
    return module.weight.detach().t() if type(module) is Conv1D else module.weight.detach()


class Kernels:
    """Holds copies of some weights, so it must not outlive a change to the model."""

    def __init__(self, model: nn.Module, head: nn.Module | None) -> None:
        self.names: set[str] = set()
        self._forwards: dict[nn.Module, Product] = {}
        self._packs = sum(weight.numel() for weight in model.parameters()) <= MOST_PACKED
        modules = [m for m in model.modules() if m is not head and is_untouched(m)]
        with torch.no_grad():
            for finder in (self._for_layer, self._for_norm, self._for_mlp):
                for module in modules:
                    if found := finder(module):
                        self.names.add(found[0])
                        self._forwards[module] = found[1]

    def _for_layer(self, module: Any) -> tuple[str, Product] | None:
        if type(module) is NewGELUActivation:
            return "gelu", _gelu_
        if (weight := _matrix(module)) is None:
            return None
        if lacks_hardware(weight):  # round once, as hardware does; torch's emulation is far slower
            widened = float32_product(weight, module.bias)
            return "widened", lambda inputs: widened(inputs).to(inputs.dtype)
        if prefers_onednn(weight):
            return "onednn-packed" if self._packs else "onednn", OneDnn(
                weight, module.bias, self._packs
            )
        return None

    def _for_norm(self, module: Any) -> tuple[str, Product] | None:
        weight = getattr(module, "weight", None) if hasattr(module, "variance_epsilon") else None
        if (
            weight is None
            or not weight.is_cpu
            or weight.dtype != torch.float32
            or is_autocasting(weight)
        ):
            return None
        # A gated norm takes a second input, which the trial would leave out.
        if weight.ndim > 1 or len(inspect.signature(module.forward).parameters) > 1:
            return None
        norm = _equal_one(
            module, [partial(_rms_norm, weight, module.variance_epsilon)], len(weight)
        )
        return ("rms-norm", norm) if norm else None

    def _for_mlp(self, module: Any) -> tuple[str, Product] | None:
        children = dict(module.named_children())
        names = next((own for own in _MLP_LAYERS if children.keys() >= set(own)), ())
        layers = [self._forwards.get(children[name]) for name in names]
        fusable = [layer for layer in layers if isinstance(layer, OneDnn)]
        if not names or fusable != layers or len(inspect.signature(module.forward).parameters) > 1:
            return None
        candidates = [partial(_mlp, fusable, activation) for activation in _ACTIVATIONS]
        fused = _equal_one(module, candidates, fusable[0].width)
        return ("fused-mlp", fused) if fused else None

    @contextmanager
    def installed(self) -> Iterator[None]:
        with ExitStack() as stack:
            for module, forward in self._forwards.items():
                stack.enter_context(replaced(module, "forward", forward))
            yield
