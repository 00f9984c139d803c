"""Faster stand-ins for a model's linear layers and GELUs, in place only while a batch runs."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

# Blocks in which a GELU directly follows the named linear layer, so that oneDNN can fuse them.
_LAYER_BEFORE_GELU = {"GPT2MLP": "c_fc", "T5DenseGatedActDense": "wi_0"}
_SMALLEST_WORTH_TIMING = 1 << 16  # weights
_HAS_ONEDNN = torch.backends.mkldnn.is_available()


def _onednn(inputs: Tensor, weight: Tensor, bias: Tensor | None, gelu: bool = False) -> Tensor:
    after: tuple[str, list[float], str] = ("gelu", [], "tanh") if gelu else ("none", [], "")
    result: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, *after)
    return result


@cache
def _onednn_is_faster() -> bool:
    """Which of torch's two matrix libraries wins depends on the processor, so time both."""
    inputs, weight = torch.ones(512, 768), torch.ones(2048, 768)

    def seconds(multiply: Callable[[Tensor, Tensor, None], Tensor]) -> float:
        start = time.perf_counter()
        multiply(inputs, weight, None)
        return time.perf_counter() - start

    rounds = [(seconds(_onednn), seconds(functional.linear)) for _ in range(6)]
    onednn, default = map(min, zip(*rounds, strict=True))
    return bool(onednn < default)


def _suits_onednn(weight: Tensor) -> bool:
    is_large = weight.numel() >= _SMALLEST_WORTH_TIMING
    return _HAS_ONEDNN and is_large and weight.is_cpu and weight.dtype == torch.float32


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if _suits_onednn(weight) and _onednn_is_faster():
        return _onednn(inputs, weight, bias)
    return functional.linear(inputs, weight, bias)


def _lacks_hardware(weight: Tensor) -> bool:
    if not weight.is_cpu or weight.dtype not in (torch.bfloat16, torch.float16):
        return False
    name = "bf16" if weight.dtype == torch.bfloat16 else "fp16"
    return not (_HAS_ONEDNN and getattr(torch.ops.mkldnn, f"_is_mkldnn_{name}_supported")())


def _widened_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Sum in float32 and round once, as hardware does. Torch's own emulation is far slower."""
    wide_bias = None if bias is None else bias.float()
    return linear(inputs.float(), weight.float(), wide_bias).to(inputs.dtype)


def _is_stock(module: Any, *kinds: type) -> bool:
    """Subclasses, accelerate and hooks all change what a module does; those are left alone."""
    return type(module) in kinds and "forward" not in vars(module) and not module._forward_hooks


def _weight(layer: Any) -> Tensor:
    """The weight as (outputs, inputs)."""
    weight: Tensor = layer.weight.detach()
    return weight.t() if isinstance(layer, Conv1D) else weight


class Kernels:
    """Holds copies of some weights, so it must not outlive a change to the model."""

    def __init__(self, model: nn.Module, head: nn.Module | None) -> None:
        self._forwards: dict[nn.Module, Callable[[Tensor], Tensor]] = {}
        for module in model.modules():
            if module is head or module in self._forwards:
                continue
            if _is_stock(module, nn.Linear, Conv1D):
                self._replace_linear(module)
            elif _is_stock(module, NewGELUActivation):
                self._forwards[module] = partial(functional.gelu, approximate="tanh")
            elif name := _LAYER_BEFORE_GELU.get(type(module).__name__):
                self._fuse_gelu(getattr(module, name), module.act)

    def _replace_linear(self, layer: Any) -> None:
        weight = _weight(layer)
        if _lacks_hardware(weight):
            self._forwards[layer] = partial(_widened_linear, weight=weight, bias=layer.bias)
        elif _suits_onednn(weight) and _onednn_is_faster():
            self._forwards[layer] = partial(_onednn, weight=weight.contiguous(), bias=layer.bias)

    def _fuse_gelu(self, layer: Any, activation: Any) -> None:
        is_stock = _is_stock(layer, nn.Linear, Conv1D) and _is_stock(activation, NewGELUActivation)
        if is_stock and _suits_onednn(layer.weight):
            weight = _weight(layer).contiguous()
            self._forwards[layer] = partial(_onednn, weight=weight, bias=layer.bias, gelu=True)
            self._forwards[activation] = lambda activated: activated

    @contextmanager
    def installed(self) -> Iterator[None]:
        with ExitStack() as stack:
            for module, forward in self._forwards.items():
                stack.enter_context(patch.object(module, "forward", forward))
            yield
