"""Matrix products with float32 results, by the fastest way that the device offers."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from zseval.backends.local.cpu.onednn import OneDnn, prefers_onednn

Product = Callable[[Tensor], Tensor]


def is_autocasting(tensor: Tensor) -> bool:
    """Say whether autocast is on for the tensor's device."""
    return not tensor.is_meta and torch.is_autocast_enabled(tensor.device.type)


def without_autocast(tensor: Tensor) -> AbstractContextManager[Any]:
    """Turn autocast off for the tensor's device."""
    if is_autocasting(tensor):
        return torch.autocast(tensor.device.type, enabled=False)
    return nullcontext()


def float32_product(weight: Tensor, bias: Tensor | None) -> Product:
    """Make a linear layer that sums in float32, and does not round its result.

    Under autocast, a GPU rounds the layer's inputs as it does any other's, to use its tensor cores.
    """
    if weight.is_cuda and is_autocasting(weight):
        rounded = weight.to(torch.get_autocast_dtype("cuda"))
        weight = rounded if _gpu_can_give_float32(rounded) else weight
    float32_bias = None if bias is None else bias.float()

    def widened(inputs: Tensor) -> Tensor:
        return functional.linear(inputs.float(), weight.float(), float32_bias)

    def on_tensor_cores(inputs: Tensor) -> Tensor:
        result = torch.mm(inputs.to(weight.dtype), weight.t(), out_dtype=torch.float32)
        return result if float32_bias is None else result.add_(float32_bias)

    if prefers_onednn(weight):
        return OneDnn(weight, bias)
    if _gpu_can_give_float32(weight):
        return on_tensor_cores
    return widened


def _gpu_can_give_float32(weight: Tensor) -> bool:
    """Say whether a GPU can give float32 from these half-precision weights without a copy."""
    return (
        weight.is_cuda
        and weight.dtype in (torch.bfloat16, torch.float16)
        and hasattr(torch.ops.aten.mm, "dtype")
        and not torch.version.hip
        and torch.cuda.get_device_capability(weight.device) >= (8, 0)
    )
