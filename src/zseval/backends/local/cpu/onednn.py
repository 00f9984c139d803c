"""Matrix products by oneDNN, which on some processors beats torch's default library."""

import statistics
import time
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from typing_extensions import Self

_SMALLEST_FOR_ONEDNN = 1 << 16  # weights
# A smaller lead may be the trial's noise.
_CLEAR_LEAD = 1.2
_USUAL_ROWS = 1024  # of an input; oneDNN lays the weights out to suit it
_NO_ACTIVATION: tuple[Any, ...] = ("none", [], "")  # its name, numbers and algorithm


def _operator(name: str) -> Any:
    """Find one of torch's private oneDNN operators, or give None where it is absent."""
    if not torch.backends.mkldnn.is_available():
        return None
    return getattr(torch.ops.mkldnn, name, None)


class OneDnn:
    """A float32 linear layer."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self._weight = weight
        if not weight.is_contiguous():
            # Transposed weights, such as GPT-2's, need a copy, so it gets oneDNN's own layout.
            self._weight = _operator("_reorder_linear_weight")(weight, _USUAL_ROWS)
        self._bias = bias
        self._linear = _operator("_linear_pointwise")

    def __deepcopy__(self, _: Any) -> Self:
        """Let a copy of the model share the weights, which never change."""
        return self

    def __call__(self, inputs: Tensor) -> Tensor:
        result: Tensor = self._linear(inputs, self._weight, self._bias, *_NO_ACTIVATION)
        return result


@cache
def onednn_lead() -> float:
    """Measure how many times faster oneDNN is here than torch's default matrix library.

    A timing can differ between runs, and with it the last digits of their float32 scores.
    """
    matrix = torch.ones(768, 768, dtype=torch.float32, device="cpu")

    def seconds(multiply: Callable[[Tensor], Tensor]) -> float:
        start = time.perf_counter()
        multiply(matrix)
        return time.perf_counter() - start

    leads = []
    try:
        onednn = OneDnn(matrix.t(), None)  # transposed, so that both operators are tried
        default = partial(functional.linear, weight=matrix)
        # Time them in pairs, since a shared machine's speed changes from one moment to the next.
        for _ in range(10):
            onednn_seconds = seconds(onednn)
            leads.append(seconds(default) / onednn_seconds)
    except (TypeError, RuntimeError, AttributeError):  # an operator is absent, or has changed
        return 0.0
    return statistics.median(leads)


def _computes_in_float32_on_cpu(weight: Tensor) -> bool:
    return weight.is_cpu and weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")


def prefers_onednn(weight: Tensor) -> bool:
    return (
        _computes_in_float32_on_cpu(weight)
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
