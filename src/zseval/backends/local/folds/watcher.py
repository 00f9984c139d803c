"""Run a model on two tiny batches, and note each matrix product and what cannot be folded.

A part is slotwise if it treats each slot by itself. Names do not tell that of a user's module, and
a short trial would miss a layer that mixes distant positions. So a module is folded whole only if
each operation between its input and its output is known to be slotwise.
"""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial, wraps
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from zseval.backends.local.caller import Caller
from zseval.backends.local.cpu.kernels import is_untouched
from zseval.backends.local.folds.memory import MemoryWatch
from zseval.backends.local.folds.operations import Operation, ProductKind, has_slots, tensors_in
from zseval.backends.local.folds.sightings import Sightings
from zseval.models.architectures import device_of, is_transformers_layer
from zseval.patches import replaced

# Rows and positions. All four differ, so that no other size, such as the number of heads, can pass
# for one of them in both passes.
_BATCH_SHAPES = ((2, 5), (3, 7))

# What is folded: a whole module, or the products of one kind that lie in no such module.
Part = nn.Module | ProductKind


class SeenProduct(NamedTuple):
    """A multiplication by a matrix of weights."""

    kind: ProductKind
    dtype: torch.dtype
    largest_part: Part | None  # that holds it and may be folded, such as its whole MLP

    @property
    def is_half_precision(self) -> bool:
        return self.dtype in (torch.bfloat16, torch.float16)


class _ProductCall(NamedTuple):
    kind: ProductKind
    dtype: torch.dtype
    enclosing_modules: list[nn.Module]  # the outermost first


class _ModuleCall:
    """Follows what a running module does with its input."""

    def __init__(self, module: nn.Module, inputs: Any, batch_shape: tuple[int, int]) -> None:
        self.module = module
        self.is_slotwise = has_slots(inputs, batch_shape)  # as far as it has run
        self._inputs = inputs
        # The input and all that is computed from it. Holding them keeps their ids from reuse.
        self._activations_by_id = {id(inputs): inputs}

    def is_activation(self, value: Any) -> bool:
        """Say whether a value comes from the module's input, unlike a weight or a constant."""
        return id(value) in self._activations_by_id

    def follow(self, operation: Operation, result: Any) -> None:
        """Check an operation that has run inside the module."""
        if not self.is_slotwise:
            return
        if not any(map(self.is_activation, operation.tensors)):  # such as a cast of a weight
            return
        outputs = tensors_in([result])
        keeps_slots = all(output.shape[:-1] == self._inputs.shape[:-1] for output in outputs)
        self.is_slotwise = keeps_slots and operation.is_slotwise(self.is_activation)
        for output in outputs:
            self._activations_by_id[id(output)] = output


class _Watcher(TorchFunctionMode):
    """While this mode is on, torch hands it every operation."""

    def __init__(self) -> None:
        self.batch_shape = (0, 0)
        self.product_calls: list[_ProductCall] = []
        self.unfoldable_parts: set[Part] = set()
        self.sightings = Sightings()
        self.memory = MemoryWatch()
        self._running_modules: list[_ModuleCall] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        operation = Operation(func, args, kwargs or {})
        result = operation.run()
        self.sightings.note(operation, result, self.batch_shape)
        self.memory.note(operation, result, self.batch_shape)
        for call in self._running_modules:
            call.follow(operation, result)
        if kind := operation.product_kind:
            enclosing_modules = [call.module for call in self._running_modules]
            self.product_calls.append(_ProductCall(kind, result.dtype, enclosing_modules))
            if not has_slots(args[0], self.batch_shape):  # such as a product on x[:, 1:]
                self.unfoldable_parts.add(kind)
        return result

    def watched_forward(self, module: nn.Module) -> Callable[..., Any]:
        """Make a stand-in for a module's forward, which notes if the module is not slotwise."""
        forward: Callable[..., Any] = module.forward
        if is_transformers_layer(module, "Conv1D") and is_untouched(module):
            forward = partial(_conv1d_as_linear, module)

        @wraps(module.forward)
        def watched(*args: Any, **kwargs: Any) -> Any:
            # A module with several inputs is never folded whole.
            only_input = args[0] if len(args) == 1 and not kwargs else None
            # Reading the input's shape is an operation too. It is ours, so no module must see it.
            with replaced(self, "_running_modules", []):
                call = _ModuleCall(module, only_input, self.batch_shape)
            self._running_modules.append(call)
            try:
                output = forward(*args, **kwargs)
            finally:
                self._running_modules.pop()
            # An output that we did not see being made comes from a kernel that torch does not know.
            if not call.is_slotwise or not call.is_activation(output):
                self.unfoldable_parts.add(module)
            return output

        return watched


def _conv1d_as_linear(layer: Any, inputs: Tensor) -> Tensor:
    """Compute GPT-2's linear layer without its reshaping, which would hide that it is slotwise."""
    return functional.linear(inputs, layer.weight.t(), layer.bias)


def watch(caller: Caller) -> tuple[list[SeenProduct], Sightings]:
    """Give the products of one forward pass, in their order, and what else was seen."""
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
            watcher.product_calls.clear()  # but what either pass finds unfoldable stays so
            with watcher:
                caller.logits(input_ids)

    products = []
    for call in watcher.product_calls:
        largest_first: list[Part] = [*call.enclosing_modules, call.kind]
        foldable = [part for part in largest_first if part not in watcher.unfoldable_parts]
        largest_part = foldable[0] if foldable else None
        products.append(SeenProduct(call.kind, call.dtype, largest_part))
    watcher.sightings.needs_ordinary_tensors_because = watcher.memory.objection
    return products, watcher.sightings
