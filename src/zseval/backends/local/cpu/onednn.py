"""Matrix products by oneDNN, which on some processors beats torch's default library."""

import statistics
import time
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional

_SMALLEST_FOR_ONEDNN = 1 << 16  # weights
# A smaller lead may be the trial's noise, and oneDNN needs a copy of the weights.
_CLEAR_LEAD = 1.2
_USUAL_ROWS = 1024  # of an input; oneDNN packs the weights to suit it


class Activation(NamedTuple):
    """An activation function, in oneDNN's words."""

    name: str
    algorithm: str = ""


_NO_ACTIVATION = Activation("none")


def _operator(name: str) -> Any:
    """Find one of torch's private oneDNN operators, or give None where it is absent."""
    if not torch.backends.mkldnn.is_available():
        return None
    return getattr(torch.ops.mkldnn, name, None)


class OneDnn:
    """A float32 linear layer, which can apply an activation as it writes its output."""

    def __init__(self, weight: Tensor, bias: Tensor | None, pack: bool) -> None:
        """With `pack`, keep a rearranged copy of the weights, and save that work in every call."""
        if pack:
            self._weight = _operator("_reorder_linear_weight")(weight, _USUAL_ROWS)
        else:
            self._weight = weight.contiguous()
        self._bias = bias
        self._linear = _operator("_linear_pointwise")
        self.input_width = weight.shape[1]

    def __deepcopy__(self, _: Any) -> Self:
        """Let a copy of the model share the packed weights, which never change."""
        return self

    def __call__(self, inputs: Tensor, activation: Activation = _NO_ACTIVATION) -> Tensor:
        result: Tensor = self._linear(
            inputs, self._weight, self._bias, activation.name, [], activation.algorithm
        )
        return result


@cache
def onednn_lead() -> float:
    """Measure how many times faster oneDNN is here than torch's default matrix library."""
    matrix = torch.ones(768, 768, dtype=torch.float32, device="cpu")

    def seconds(multiply: Callable[[Tensor], Tensor]) -> float:
        start = time.perf_counter()
        multiply(matrix)
        return time.perf_counter() - start

    leads = []
    try:
        onednn = OneDnn(matrix, None, pack=True)
        default = partial(functional.linear, weight=matrix)
        # Time them in pairs, since a shared machine's speed changes from one moment to the next.
        for _ in range(10):
            onednn_seconds = seconds(onednn)
            leads.append(seconds(default) / onednn_seconds)
    except (TypeError, RuntimeError, AttributeError):  # an operator is absent, or has changed
        return 0.0
    return statistics.median(leads)


def computes_in_float32_on_cpu(weight: Tensor) -> bool:
    return weight.is_cpu and weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")


def prefers_onednn(weight: Tensor) -> bool:
    return (
        computes_in_float32_on_cpu(weight)
        and weight.numel() >= _SMALLEST_FOR_ONEDNN
        and onednn_lead() > _CLEAR_LEAD
    )


def lacks_hardware(weight: Tensor) -> bool:
    """Say whether the weight is in half precision, on a CPU that has no instructions for that."""
    if not weight.is_cpu or weight.dtype not in (torch.bfloat16, torch.float16):
        return False
    dtype_name = "bf16" if weight.dtype == torch.bfloat16 else "fp16"
    is_supported = _operator(f"_is_mkldnn_{dtype_name}_supported")
    return is_supported is None or not is_supported()
