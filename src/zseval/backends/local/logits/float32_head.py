"""Keep a half-precision head from rounding its logits.

GPT-2's logits lie near -100, where bfloat16 steps by 0.5, and so its options would tie.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from zseval.backends.local.folds.operations import Operation, ProductKind
from zseval.backends.local.folds.survey import Survey
from zseval.backends.local.layers.products import is_autocasting, without_autocast
from zseval.backends.local.logits.head import Head, is_plain_matrix, sliced_products
from zseval.patches import replaced


def _float32_logits(hidden: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    products = sliced_products(weight, bias)
    with without_autocast(weight):
        flat = hidden.to(weight.device).flatten(0, -2)
        logits = torch.cat([product(flat) for product in products], dim=-1)
    return logits.view(*hidden.shape[:-1], -1)


class _Float32Product(TorchFunctionMode):
    """Takes over the product that makes a bare module's logits."""

    def __init__(self, kind: ProductKind) -> None:
        self._kind = kind

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        operation = Operation(func, args, kwargs or {})
        if operation.product_kind == self._kind:
            return _float32_logits(args[0], *operation.weight_and_bias)
        return operation.run()


def _float32_product_of(survey: Survey) -> AbstractContextManager[Any]:
    if survey.half_precision_head is None:
        return nullcontext()
    mode = _Float32Product(survey.half_precision_head)
    if not isinstance(survey.head, nn.Module):
        return mode
    own_forward = survey.head.forward

    # A mode costs a call of Python for every operation, so it is on only within the head.
    def forward(inputs: Tensor) -> Any:
        with mode:
            return own_forward(inputs)

    return replaced(survey.head, "forward", forward)


def float32_head(head: Head) -> AbstractContextManager[Any]:
    """Make the model's head give float32 logits, if it would not."""
    module = head.module
    if module is None:
        return _float32_product_of(head.survey)
    if not is_plain_matrix(module):
        return nullcontext()
    if module.weight.dtype == torch.float32 and not is_autocasting(module.weight):
        return nullcontext()
    forward = partial(_float32_logits, weight=module.weight, bias=module.bias)
    return replaced(module, "forward", forward)


def module_to_leave_alone(head: Head) -> nn.Module | None:
    """Give the head's module if it must get no stand-in, which would round the logits again."""
    module: nn.Module | None = head.module
    if module is None and head.survey.half_precision_head:
        return head.survey.head if isinstance(head.survey.head, nn.Module) else None
    return module
