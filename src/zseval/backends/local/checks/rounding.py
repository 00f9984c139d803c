"""Show how far a model's own rounding moves its scores, and so how far two right ways may differ.

A plain pass gives the same score every time, so repeating it shows nothing. But once each layer's
output is nudged by about one rounding step, all later layers round differently, as on another path.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from zseval.backends.local.checks.tolerance import FULL_PRECISION_TOLERANCE, largest_gap
from zseval.backends.local.logits.float32_head import module_to_leave_alone
from zseval.backends.local.logits.head import Head
from zseval.models.architectures import device_of, has_own_code, uses_tf32

# In half precision, right paths differ from the plain one by less than its noise. In bfloat16,
# a position that is off by one makes SmolLM2 differ by 3 times, and one hidden token by 6.
_MOST_TIMES_THE_NOISE = 2
_MOST_TIMES_WITH_EXPERTS = 4  # rounding may now and then send a token to another expert
# One gap says less than the typical gap of several requests, so it gets more room and more trials.
_ROOM_FOR_ONE_GAP = 2
_TRIALS_FOR_ONE_GAP = 8


class Rounding:
    def __init__(self, model: nn.Module, head: Head) -> None:
        self._model = model
        self._head = head

    @cached_property
    def is_half_precision(self) -> bool:
        """Whether products are rounded to about 16 bits, as with the TF32 that trainers turn on."""
        device_type = device_of(self._model).type
        half_dtypes = (torch.bfloat16, torch.float16)
        return (
            any(weight.dtype in half_dtypes for weight in self._model.parameters())
            or torch.is_autocast_enabled(device_type)
            or (device_type == "cuda" and uses_tf32())
            # A bare module may keep float32 weights, and cast within its forward pass.
            or (self._head.module is None and self._head.survey.has_half_precision_products)
        )

    @cached_property
    def has_experts(self) -> bool:
        if any(hasattr(module, "experts") for module in self._model.modules()):
            return True
        return has_own_code(self._model) and self._head.survey.sightings.has_router

    @property
    def most_times_the_noise(self) -> int:
        return _MOST_TIMES_WITH_EXPERTS if self.has_experts else _MOST_TIMES_THE_NOISE

    def explains(
        self, found: ArrayLike, expected: ArrayLike, compute_expected: Callable[[], ArrayLike]
    ) -> bool:
        """Say whether rounding alone could lead from the expected scores to those found."""
        if FULL_PRECISION_TOLERANCE.allows(found, expected):
            return True
        if not self.is_half_precision:
            return False
        gap = largest_gap(found, expected)
        for seed in range(_TRIALS_FOR_ONE_GAP):
            with self.nudged(seed):
                noise = largest_gap(compute_expected(), expected)
            if gap <= _ROOM_FOR_ONE_GAP * self.most_times_the_noise * noise:
                return True
        return False

    @contextmanager
    def nudged(self, seed: int) -> Iterator[None]:
        """Move each layer's output at random, but not the head's, which is never rounded."""
        head = module_to_leave_alone(self._head)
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
            for layer in self._model.modules():
                is_innermost = not list(layer.children())
                if is_innermost and layer is not head:
                    stack.enter_context(layer.register_forward_hook(nudge))
            yield
