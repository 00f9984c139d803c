"""Shorter chunks for recurrent layers on a CPU.

transformers' plain code for such a layer pads its input to whole chunks, of 64 tokens in Qwen3.5
and 256 in Mamba2. A chunk costs the square of its length, and an option has only a few tokens.
The chunks' length changes nothing but the rounding.
"""

import inspect
from collections.abc import Callable
from functools import partial
from types import FunctionType
from typing import Any

from torch import nn

from zseval.models.architectures import is_stock
from zseval.patches import replaced

SHORT_CHUNK = 16  # tokens
_DELTA_RULE = "torch_chunk_gated_delta_rule"


def forward_with_short_chunks(layer: nn.Module) -> Callable[..., Any] | None:
    """Give a stand-in for a recurrent layer's forward, or None for any other module."""
    is_recurrent = hasattr(layer, "A_log")  # transformers' name for the rates of decay
    if not is_recurrent or not is_stock(layer) or not next(layer.parameters()).is_cpu:
        return None
    if getattr(layer, "chunk_size", 0) > SHORT_CHUNK:
        return partial(_mamba_forward, layer)
    forward = inspect.unwrap(type(layer).forward)
    if _DELTA_RULE in forward.__code__.co_names:
        return partial(_with_short_delta_rule(forward), layer)
    return None


def _mamba_forward(layer: nn.Module, *arguments: Any, **keywords: Any) -> Any:
    with replaced(layer, "chunk_size", SHORT_CHUNK):
        return type(layer).forward(layer, *arguments, **keywords)


def _with_short_delta_rule(forward: FunctionType) -> FunctionType:
    """Copy a forward that has no setting for its chunks, so that it calls its rule with ours.

    To replace the rule in transformers' own module would change it for the whole process.
    """
    short_rule = partial(forward.__globals__[_DELTA_RULE], chunk_size=SHORT_CHUNK)
    global_names = forward.__globals__ | {_DELTA_RULE: short_rule}
    return FunctionType(
        forward.__code__, global_names, forward.__name__, forward.__defaults__, forward.__closure__
    )
