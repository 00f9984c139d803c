"""Faster stand-ins for a model's layers on a CPU, in place only while a batch runs."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from zseval.backends.local.cpu.chunks import forward_with_short_chunks
from zseval.backends.local.cpu.onednn import OneDnn, lacks_hardware, prefers_onednn
from zseval.backends.local.layers.products import Product, float32_product
from zseval.models.architectures import is_transformers_layer
from zseval.models.sharding import is_sharded
from zseval.patches import replaced

GELU_BLOCK = 1 << 19  # floats, few enough to stay in the cache from one pass to the next
_GELU_SLOPE = -2 * math.sqrt(2 / math.pi) * math.log2(math.e)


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


def is_untouched(module: Any) -> bool:
    """Say whether a module has its class's forward. accelerate sets one that moves tensors."""
    return "forward" not in vars(module)


def _weight_matrix(module: Any) -> Tensor | None:
    """Give an ordinary linear layer's weights as (outputs, inputs), or None for anything else."""
    # Exact types: a subclass, such as a quantised layer, or a pruned weight does something else.
    is_transposed = is_transformers_layer(module, "Conv1D")
    is_linear = type(module) is nn.Linear or is_transposed
    if not is_linear or type(module.weight) is not nn.Parameter:
        return None
    weight = module.weight.detach()
    return weight.t() if is_transposed else weight


def _stand_in_for(module: Any) -> _StandIn | None:
    if is_transformers_layer(module, "NewGELUActivation"):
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
        return _StandIn("onednn", OneDnn(weight, module.bias))
    return None


class Kernels:
    """A model's stand-ins. Some copy weights, so they must not outlive a change to it."""

    def __init__(self, model: nn.Module, head: nn.Module | None) -> None:
        self.names: set[str] = set()
        self._forwards: dict[nn.Module, Product] = {}
        if is_sharded(model):  # its weights are whole only within a forward pass
            return
        modules = [
            module for module in model.modules() if module is not head and is_untouched(module)
        ]
        for module in modules:
            if stand_in := _stand_in_for(module):
                self.names.add(stand_in.name)
                self._forwards[module] = stand_in.forward

    @contextmanager
    def installed(self) -> Iterator[None]:
        with ExitStack() as stack:
            for module, forward in self._forwards.items():
                stack.enter_context(replaced(module, "forward", forward))
            yield
