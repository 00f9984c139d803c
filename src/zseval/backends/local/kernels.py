"""Faster stand-ins for a model's linear layers and GELUs, in place only while a batch runs."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

from zseval.patching import replaced

_SMALLEST_FOR_ONEDNN = 1 << 16  # weights
_CLEAR_LEAD = 1.15  # a smaller one may be noise, and oneDNN needs copies of GPT-2's weights
_GELU_SLOPE = -2 * math.sqrt(2 / math.pi) * math.log2(math.e)


def _onednn_operator(name: str) -> Any:
    """These are private to torch. Where one is absent, its ordinary operators do the work."""
    return getattr(torch.ops.mkldnn, name, None) if torch.backends.mkldnn.is_available() else None


def _gelu(inputs: Tensor) -> Tensor:
    """GPT-2's GELU. On a CPU torch's tanh is slow, so it is written as x / (1 + 2^u)."""
    if not inputs.is_cpu or inputs.dtype != torch.float32:
        return functional.gelu(inputs, approximate="tanh")
    slope = inputs.new_tensor(_GELU_SLOPE)
    power = torch.addcmul(slope, inputs, inputs, value=0.044715 * _GELU_SLOPE).mul_(inputs).exp2_()
    return torch.div(inputs, power.add_(1), out=power)


def _onednn(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    result: Tensor = _onednn_operator("_linear_pointwise")(inputs, weight, bias, "none", [], "")
    return result


@cache
def _onednn_is_faster() -> bool:
    """Which of torch's two matrix libraries wins depends on the processor."""
    matrix = torch.ones(768, 768, dtype=torch.float32, device="cpu")

    def seconds(multiply: Callable[[Tensor, Tensor, None], Tensor]) -> float:
        start = time.perf_counter()
        multiply(matrix, matrix, None)
        return time.perf_counter() - start

    try:
        rounds = [(seconds(_onednn), seconds(functional.linear)) for _ in range(10)]
    except (TypeError, RuntimeError):  # the operator is absent, or takes other arguments
        return False
    onednn, default = map(min, zip(*rounds, strict=True))
    return bool(onednn * _CLEAR_LEAD < default)


def _prefers_onednn(weight: Tensor) -> bool:
    is_candidate = weight.is_cpu and weight.dtype == torch.float32
    return is_candidate and weight.numel() >= _SMALLEST_FOR_ONEDNN and _onednn_is_faster()


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if _prefers_onednn(weight):
        return _onednn(inputs, weight.contiguous(), bias)
    return functional.linear(inputs, weight, bias)


def _lacks_hardware(weight: Tensor) -> bool:
    if not weight.is_cpu or weight.dtype not in (torch.bfloat16, torch.float16):
        return False
    name = "bf16" if weight.dtype == torch.bfloat16 else "fp16"
    is_supported = _onednn_operator(f"_is_mkldnn_{name}_supported")
    return not (is_supported and is_supported())


def _widened_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Sum in float32 and round once, as hardware does. Torch's own emulation is far slower."""
    wide_bias = None if bias is None else bias.float()
    return functional.linear(inputs.float(), weight.float(), wide_bias).to(inputs.dtype)


def _stand_in(module: Any) -> Callable[[Tensor], Tensor] | None:
    if "forward" in vars(module):  # accelerate's, which moves inputs or weights
        return None
    # Exact types: a subclass, such as a quantised layer, does something else.
    if type(module) is NewGELUActivation:
        return _gelu
    if type(module) not in (nn.Linear, Conv1D):
        return None
    weight = module.weight.detach().t() if type(module) is Conv1D else module.weight.detach()
    if type(module.weight) is not nn.Parameter:  # pruned, or quantised in place
        return None
    if _lacks_hardware(weight):
        return partial(_widened_linear, weight=weight, bias=module.bias)
    if _prefers_onednn(weight):
        return partial(_onednn, weight=weight.contiguous(), bias=module.bias)
    return None


class Kernels:
    """Holds copies of some weights, so it must not outlive a change to the model."""

    def __init__(self, model: nn.Module, head: nn.Module | None) -> None:
        found = {module: _stand_in(module) for module in model.modules() if module is not head}
        self._forwards = {module: forward for module, forward in found.items() if forward}

    @contextmanager
    def installed(self) -> Iterator[None]:
        with ExitStack() as stack:
            for module, forward in self._forwards.items():
                stack.enter_context(replaced(module, "forward", forward))
            yield
