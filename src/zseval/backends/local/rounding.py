"""Show how far a model's own rounding moves its scores, and so how far two right ways may differ.

A plain pass gives the same score every time, so repeating it shows nothing. But once each layer's
output is nudged by about one rounding step, all later layers round differently, as on another path.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn


@contextmanager
def nudged(model: nn.Module, head: nn.Module | None, seed: int) -> Iterator[None]:
    """Move each layer's output at random, but not the head's, which is never rounded."""
    # A generator of our own leaves the caller's random state as it is.
    generator = torch.Generator().manual_seed(seed)

    def nudge(_layer: nn.Module, _inputs: Any, output: Any) -> Any:
        if not isinstance(output, Tensor) or not output.is_floating_point():
            return output
        # A float32 output may come from a TF32 product, which keeps as many bits as float16.
        step = max(torch.finfo(output.dtype).eps, torch.finfo(torch.float16).eps)
        draws = torch.rand(output.shape, generator=generator, device="cpu", dtype=torch.float32)
        factors = 1 + step * (draws.to(output.device) - 0.5)
        return (output * factors).to(output.dtype)

    with ExitStack() as stack:
        for layer in model.modules():
            is_innermost = not list(layer.children())
            if is_innermost and layer is not head:
                stack.enter_context(layer.register_forward_hook(nudge))
        yield
