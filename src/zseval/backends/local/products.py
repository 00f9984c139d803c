"""Matrix products, by the fastest way that this machine and torch offer."""

import statistics
import time
from collections.abc import Callable
from functools import cache, partial
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional

Product = Callable[[Tensor], Tensor]

_SMALLEST_FOR_ONEDNN = 1 << 16  # weights
# A smaller lead may be the trial's noise, and oneDNN needs a copy of the weights.
_CLEAR_LEAD = 1.2
_USUAL_ROWS = 1024


def _onednn_operator(name: str) -> Any:
    """These are private to torch. Where one is absent, its ordinary operators do the work."""
    return getattr(torch.ops.mkldnn, name, None) if torch.backends.mkldnn.is_available() else None


class OneDnn:
    """A float32 linear layer, with an activation applied as it writes its output."""

    def __init__(self, weight: Tensor, bias: Tensor | None, pack: bool) -> None:
        """Packing saves a rearranging in every call, and costs a copy of the weights."""
        packed = _onednn_operator("_reorder_linear_weight")
        self._weight = packed(weight, _USUAL_ROWS) if pack else weight.contiguous()
        self._bias = bias
        self.width = weight.shape[1]
        self._linear = _onednn_operator("_linear_pointwise")

    def __deepcopy__(self, _: Any) -> Self:
        """A copy of the model shares the packed weights, which never change."""
        return self

    def __call__(self, inputs: Tensor, activation: tuple[str, str] = ("none", "")) -> Tensor:
        name, algorithm = activation
        result: Tensor = self._linear(inputs, self._weight, self._bias, name, [], algorithm)
        return result


@cache
def onednn_lead() -> float:
    """Its speed over that of torch's default matrix library, which depends on the processor."""
    matrix = torch.ones(768, 768, dtype=torch.float32, device="cpu")

    def seconds(multiply: Product) -> float:
        start = time.perf_counter()
        multiply(matrix)
        return time.perf_counter() - start

    try:
        onednn = OneDnn(matrix, None, pack=True)
        rounds = [
            (seconds(onednn), seconds(partial(functional.linear, weight=matrix))) for _ in range(10)
        ]
    except (TypeError, RuntimeError, AttributeError):  # an operator is absent, or has changed
        return 0.0
    # By pairs, since a shared machine's speed changes from one moment to the next.
    return statistics.median(default / ours for ours, default in rounds)


def is_autocasting(weight: Tensor) -> bool:
    return not weight.is_meta and torch.is_autocast_enabled(weight.device.type)


def prefers_onednn(weight: Tensor) -> bool:
    is_candidate = weight.is_cpu and weight.dtype == torch.float32 and not is_autocasting(weight)
    return is_candidate and weight.numel() >= _SMALLEST_FOR_ONEDNN and onednn_lead() > _CLEAR_LEAD


def lacks_hardware(weight: Tensor) -> bool:
    if not weight.is_cpu or weight.dtype not in (torch.bfloat16, torch.float16):
        return False
    name = "bf16" if weight.dtype == torch.bfloat16 else "fp16"
    is_supported = _onednn_operator(f"_is_mkldnn_{name}_supported")
    return not (is_supported and is_supported())


def float32_product(weight: Tensor, bias: Tensor | None) -> Product:
    """Sums in float32, and does not round the result."""
    wide_bias = None if bias is None else bias.float()

    def widened(inputs: Tensor) -> Tensor:
        return functional.linear(inputs.float(), weight.float(), wide_bias)

    def on_tensor_cores(inputs: Tensor) -> Tensor:
        result = torch.mm(inputs.to(weight.dtype), weight.t(), out_dtype=torch.float32)
        return result if wide_bias is None else result.add_(wide_bias)

    if prefers_onednn(weight):
        return OneDnn(weight, bias, pack=True)
    is_half = weight.dtype in (torch.bfloat16, torch.float16)
    has_operator = hasattr(torch.ops.aten.mm, "dtype")
    if weight.is_cuda and is_half and has_operator and _has_wide_sums(weight.device):
        return on_tensor_cores
    return widened


def _has_wide_sums(device: torch.device) -> bool:
    return not torch.version.hip and torch.cuda.get_device_capability(device) >= (8, 0)
