"""Watch a model's forward pass, to learn which of its parts may be folded.

A part is slotwise if it treats each slot by itself. Names do not tell that of a user's module, and
a short trial would miss a layer that mixes distant positions. So a module is folded whole only if
each operation in it is known to be slotwise.
"""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial, wraps
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from transformers.pytorch_utils import Conv1D

from zseval.backends.local.caller import Caller
from zseval.backends.local.cpu.kernels import is_untouched
from zseval.backends.local.folds.operations import Operation, ProductKind, has_slots, tensors_in
from zseval.errors import ZsevalError, first_line
from zseval.models.architectures import device_of
from zseval.patches import replaced

log = logging.getLogger(__name__)

# Rows and positions. All four differ, so that no other size, such as the number of heads, can pass
# for one of them in both passes.
_BATCH_SHAPES = ((2, 5), (3, 7))

# What is folded: a whole module, or the products of one kind that lie in no such module.
Part = nn.Module | ProductKind


class Survey(NamedTuple):
    parts: frozenset[Part] = frozenset()
    head: Part | None = None  # the part that makes the logits
    has_rounded_products: bool = False  # some give half precision
    # The head's product, if it gives half precision and no other product is of its kind.
    rounded_head_product: ProductKind | None = None


class _Product(NamedTuple):
    kind: ProductKind
    inside: tuple[nn.Module, ...]  # the modules that were running, the outermost first
    is_rounded: bool


class _ModuleCall:
    """Follows what a running module does with its input."""

    def __init__(self, module: nn.Module, inputs: Any, batch_shape: tuple[int, int]) -> None:
        self.module = module
        self.is_slotwise = has_slots(inputs, batch_shape)
        self._inputs = inputs
        # The input and all that is computed from it. Holding them keeps their ids from reuse.
        self._activations = {id(inputs): inputs}

    def is_activation(self, value: Any) -> bool:
        return id(value) in self._activations

    def follow(self, operation: Operation, result: Any) -> None:
        if not self.is_slotwise or not any(map(self.is_activation, operation.tensors)):
            return
        outputs = tensors_in([result])
        keeps_slots = all(output.shape[:-1] == self._inputs.shape[:-1] for output in outputs)
        self.is_slotwise = keeps_slots and operation.is_slotwise(self.is_activation)
        for output in outputs:
            self._activations[id(output)] = output


class _Watcher(TorchFunctionMode):
    """Records the products of forward passes, and rules out what cannot be folded."""

    def __init__(self) -> None:
        self.batch_shape = (0, 0)
        self.products: list[_Product] = []
        self.ruled_out: set[Part] = set()
        self._running: list[_ModuleCall] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        operation = Operation(func, args, kwargs or {})
        result = operation.run()
        for call in self._running:
            call.follow(operation, result)
        if kind := operation.product_kind:
            inside = tuple(call.module for call in self._running)
            is_rounded = result.dtype in (torch.bfloat16, torch.float16)
            self.products.append(_Product(kind, inside, is_rounded))
            if not has_slots(args[0], self.batch_shape):
                self.ruled_out.add(kind)
        return result

    def watched_forward(self, module: nn.Module) -> Callable[..., Any]:
        forward: Callable[..., Any] = module.forward
        if type(module) is Conv1D and is_untouched(module):
            forward = partial(_conv1d_as_linear, module)

        @wraps(module.forward)
        def watched(*args: Any, **kwargs: Any) -> Any:
            only_input = args[0] if len(args) == 1 and not kwargs else None
            # This reads the input's shape, which must not count against the modules around it.
            with replaced(self, "_running", []):
                call = _ModuleCall(module, only_input, self.batch_shape)
            self._running.append(call)
            try:
                output = forward(*args, **kwargs)
            finally:
                self._running.pop()
            # An output that we did not see being made comes from a kernel that torch does not know.
            if not call.is_slotwise or not call.is_activation(output):
                self.ruled_out.add(module)
            return output

        return watched

    def part_holding(self, product: _Product) -> Part | None:
        """Give the largest part around a product that may be folded."""
        largest_first: list[Part] = [*product.inside, product.kind]
        for part in largest_first:
            if part not in self.ruled_out:
                return part
        return None


def _conv1d_as_linear(layer: Any, inputs: Tensor) -> Tensor:
    """Compute GPT-2's linear layer without its reshaping, which would hide that it is slotwise."""
    return functional.linear(inputs, layer.weight.t(), layer.bias)


def _watch(caller: Caller) -> _Watcher:
    """Run the model on each tiny batch. The watcher's products are those of the last."""
    model = caller.model
    vocabulary = caller.vocabulary
    watcher = _Watcher()
    with torch.no_grad(), ExitStack() as stack:
        for module in model.modules():
            if module is not model and not isinstance(module, torch.jit.ScriptModule):
                stack.enter_context(replaced(module, "forward", watcher.watched_forward(module)))
        for rows, positions in _BATCH_SHAPES:
            tokens = torch.arange(rows * positions, device=device_of(model)) % vocabulary
            input_ids = tokens.view(rows, positions)
            watcher.batch_shape = (rows, positions)
            watcher.products.clear()
            with watcher:
                caller.logits(input_ids, {"attention_mask": torch.ones_like(input_ids)})
    return watcher


def survey(caller: Caller) -> Survey:
    """Find the model's slotwise parts, and its head. A model that cannot be watched has none."""
    try:
        watcher = _watch(caller)
    except ZsevalError:
        raise
    except Exception as error:  # whatever the model raises, the other paths may still suit it
        log.info("The model's layers could not be watched (%s).", first_line(error))
        return Survey()
    products = watcher.products
    holders = [watcher.part_holding(product) for product in products]
    found = Survey(
        parts=frozenset(part for part in holders if part is not None),
        has_rounded_products=any(product.is_rounded for product in products),
    )

    # The head is the last product that is wide enough. Some models pad it past the vocabulary.
    wide = [product for product in products if product.kind.output_width >= caller.vocabulary]
    if not wide:
        return found
    head_product = wide[-1]
    head = watcher.part_holding(head_product)
    # Outside a module, only its kind tells the head from other products.
    if isinstance(head, nn.Module) or holders.count(head) == 1:
        found = found._replace(head=head)
    kinds = [product.kind for product in products]
    if head_product.is_rounded and kinds.count(head_product.kind) == 1:
        found = found._replace(rounded_head_product=head_product.kind)
    return found
