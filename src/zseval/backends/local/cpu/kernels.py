"""Faster stand-ins for a model's layers on a CPU, in place only while a batch runs."""

import inspect
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

from zseval.backends.local.cpu.chunks import forward_with_short_chunks
from zseval.backends.local.cpu.onednn import (
    Activation,
    OneDnn,
    computes_in_float32_on_cpu,
    lacks_hardware,
    prefers_onednn,
)
from zseval.backends.local.products import Product, float32_product
from zseval.models.architectures import is_stock
from zseval.models.sharding import is_sharded
from zseval.patches import replaced

MOST_PACKED = 1 << 30  # weights; a larger model's copy might not fit in memory
GELU_BLOCK = 1 << 19  # floats, few enough to stay in the cache from one pass to the next
_GELU_SLOPE = -2 * math.sqrt(2 / math.pi) * math.log2(math.e)
_ACTIVATIONS = (
    Activation("swish"),
    Activation("gelu", "tanh"),
    Activation("gelu", "none"),
    Activation("relu"),
)
# The names of an MLP's layers: the activated one, the one that it gates, if any, and the last.
_MLP_LAYERS = (
    ("gate_proj", "up_proj", "down_proj"),
    ("w1", "w3", "w2"),
    ("wi_0", "wi_1", "wo"),
    ("c_fc", "c_proj"),
    ("wi", "wo"),
    ("dense_h_to_4h", "dense_4h_to_h"),
)


class _StandIn(NamedTuple):
    name: str  # as the run records it
    forward: Product


def _gelu_(inputs: Tensor) -> Tensor:
    """Apply GPT-2's GELU, written as x / (1 + 2^u) because torch's tanh is slow on a CPU.

    It overwrites its input. A model that reads that again fails the probe.
    """
    if not inputs.is_cpu or inputs.dtype != torch.float32:
        return functional.gelu(inputs, approximate="tanh")
    slope = inputs.new_tensor(_GELU_SLOPE)
    inputs = inputs.contiguous()
    for block in inputs.view(-1).split(GELU_BLOCK):
        # u = slope * (x + 0.044715 * x^3)
        exponent = torch.addcmul(slope, block, block, value=0.044715 * _GELU_SLOPE).mul_(block)
        block.div_(exponent.exp2_().add_(1))
    return inputs


def _rms_norm(weight: Tensor, epsilon: float, inputs: Tensor) -> Tensor:
    """Apply an RMS norm without writing the squares of the inputs to memory."""
    sum_of_squares = torch.linalg.vector_norm(inputs, dim=-1, keepdim=True).square_()
    scale = sum_of_squares.div_(inputs.shape[-1]).add_(epsilon).rsqrt_()
    normed: Tensor = inputs * scale
    return normed.mul_(weight)


def _fused_mlp(layers: Sequence[OneDnn], activation: Activation, inputs: Tensor) -> Tensor:
    hidden = layers[0](inputs, activation)
    is_gated = len(layers) == 3
    if is_gated:
        hidden.mul_(layers[1](inputs))
    return layers[-1](hidden)


def _first_equal(module: nn.Module, candidates: Iterable[Product], width: int) -> Product | None:
    """Find the candidate that gives the module's output. Names do not tell what it computes."""
    if not is_stock(module):  # it might mix positions that are further apart than the trial's
        return None
    generator = torch.Generator().manual_seed(0)
    inputs = torch.randn(1, 4, width, generator=generator, device="cpu")
    # The small inputs show a norm's epsilon, and the large ones show any clamp.
    inputs *= torch.tensor([[1e-3], [1], [3], [100]], device="cpu")
    try:
        expected = module.forward(inputs)
    except (TypeError, RuntimeError):  # it takes other inputs
        return None
    if not isinstance(expected, Tensor):
        return None
    allowed_gap = 2e-5 * expected.abs().amax(-1, keepdim=True)
    for candidate in candidates:
        gap = (candidate(inputs) - expected).abs()
        if (gap <= allowed_gap).all():
            return candidate
    return None


def is_untouched(module: Any) -> bool:
    """Say whether a module has its class's forward. accelerate sets one that moves tensors."""
    return "forward" not in vars(module)


def _takes_more_inputs(module: nn.Module) -> bool:
    """Say whether a module, such as a gated norm, takes an input that a trial would leave out."""
    return len(inspect.signature(module.forward).parameters) > 1


def _weight_matrix(module: Any) -> Tensor | None:
    """Give an ordinary linear layer's weights as (outputs, inputs), or None for anything else."""
    # Exact types: a subclass, such as a quantised layer, or a pruned weight does something else.
    if type(module) not in (nn.Linear, Conv1D) or type(module.weight) is not nn.Parameter:
        return None
    weight = module.weight.detach()
    return weight.t() if type(module) is Conv1D else weight


class Kernels:
    """A model's stand-ins. They hold copies of weights, so they must not outlive a change to it."""

    def __init__(self, model: nn.Module, head: nn.Module | None) -> None:
        self.names: set[str] = set()
        self._forwards: dict[nn.Module, Product] = {}
        self._packs_weights = sum(weight.numel() for weight in model.parameters()) <= MOST_PACKED
        if is_sharded(model):  # its weights are whole only within a forward pass
            return
        modules = [
            module for module in model.modules() if module is not head and is_untouched(module)
        ]
        with torch.no_grad():
            # MLPs come last, since they are built from their layers' stand-ins.
            for find_stand_in in (self._for_layer, self._for_norm, self._for_mlp):
                for module in modules:
                    if stand_in := find_stand_in(module):
                        self.names.add(stand_in.name)
                        self._forwards[module] = stand_in.forward

    @contextmanager
    def installed(self) -> Iterator[None]:
        with ExitStack() as stack:
            for module, forward in self._forwards.items():
                stack.enter_context(replaced(module, "forward", forward))
            yield

    def _for_layer(self, module: Any) -> _StandIn | None:
        if type(module) is NewGELUActivation:
            return _StandIn("gelu", _gelu_)
        if forward := forward_with_short_chunks(module):
            return _StandIn("short-chunks", forward)
        weight = _weight_matrix(module)
        if weight is None:
            return None
        if lacks_hardware(weight):
            # Sum in float32 and round once, as hardware does. torch's emulation is far slower.
            product = float32_product(weight, module.bias)
            return _StandIn("widened", lambda inputs: product(inputs).to(inputs.dtype))
        if prefers_onednn(weight):
            name = "onednn-packed" if self._packs_weights else "onednn"
            return _StandIn(name, OneDnn(weight, module.bias, self._packs_weights))
        return None

    def _for_norm(self, module: Any) -> _StandIn | None:
        if not hasattr(module, "variance_epsilon"):
            return None
        weight = getattr(module, "weight", None)
        if weight is None or weight.ndim > 1 or not computes_in_float32_on_cpu(weight):
            return None
        if _takes_more_inputs(module):
            return None
        candidate = partial(_rms_norm, weight, module.variance_epsilon)
        norm = _first_equal(module, [candidate], len(weight))
        return _StandIn("rms-norm", norm) if norm else None

    def _for_mlp(self, module: Any) -> _StandIn | None:
        layers = self._onednn_layers_of_mlp(module)
        if not layers or _takes_more_inputs(module):
            return None
        candidates = [partial(_fused_mlp, layers, activation) for activation in _ACTIVATIONS]
        fused = _first_equal(module, candidates, layers[0].input_width)
        return _StandIn("fused-mlp", fused) if fused else None

    def _onednn_layers_of_mlp(self, module: nn.Module) -> list[OneDnn]:
        """Give the stand-ins of an MLP's layers, or none unless all of them are oneDNN's."""
        children = dict(module.named_children())
        for names in _MLP_LAYERS:
            if all(name in children for name in names):
                forwards = [self._forwards.get(children[name]) for name in names]
                layers = [forward for forward in forwards if isinstance(forward, OneDnn)]
                return layers if len(layers) == len(names) else []
        return []
