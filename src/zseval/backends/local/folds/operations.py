"""Which of torch's operations treat each slot of a (rows, positions, ...) tensor by itself."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

_MATRIX_PRODUCTS = (torch.matmul, Tensor.matmul, Tensor.__matmul__)
# These read no values and no sizes.
QUERIES = {"dtype", "device", "ndim", "dim", "is_cuda", "is_cpu", "is_meta", "requires_grad"}
QUERIES |= {"is_floating_point"}
CASTS = {"to", "type", "type_as", "double", "float", "half", "bfloat16"}
CASTS |= {"contiguous", "clone", "detach"}
ELEMENTWISE = {
    *("add", "radd", "iadd", "sub", "rsub", "isub", "mul", "rmul", "imul", "div", "truediv"),
    *("neg", "pow", "square", "sqrt", "rsqrt", "exp", "erf", "abs", "clamp", "dropout", "lerp"),
    *("relu", "leaky_relu", "gelu", "silu", "mish", "elu", "softplus", "sigmoid", "tanh"),
}
NORMS = {"layer_norm", "rms_norm"}
# These work along one dimension. The number is that argument's place, if it is not named.
ALONG_ONE_DIMENSION = {
    **dict.fromkeys(("mean", "sum", "var", "softmax", "unbind", "squeeze", "unflatten"), 1),
    **dict.fromkeys(("chunk", "split", "normalize", "repeat_interleave"), 2),
}
_ASSIGNMENTS = {"__setitem__", "__iadd__", "__isub__", "__imul__", "__idiv__", "__itruediv__"}


class ProductKind(NamedTuple):
    """What tells products apart. The weight's identity would not: a cast makes a new tensor."""

    input_width: int
    output_width: int


@lru_cache(maxsize=4096)
def name_of(function: Any) -> str:
    """The plain name: "mul" for `mul_` and `__mul__`, and "dtype" for reading `x.dtype`."""
    name = getattr(function, "__name__", "")
    if name == "__get__":
        name = getattr(function.__self__, "__name__", "")
    return name.strip("_")


class Operation(NamedTuple):
    """One call of a torch function."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def run(self) -> Any:
        return self.function(*self.args, **self.kwargs)

    def run_on(self, inputs: Any) -> Any:
        """Run it with another first argument."""
        return self.function(inputs, *self.args[1:], **self.kwargs)

    @property
    def tensors(self) -> list[Tensor]:
        return tensors_in([*self.args, *self.kwargs.values()])

    @property
    def product_kind(self) -> ProductKind | None:
        """Its kind if it multiplies its first argument by a matrix, and otherwise None."""
        is_linear = self.function is functional.linear
        if not is_linear and self.function not in _MATRIX_PRODUCTS:
            return None
        if len(self.args) < 2 or self.args[1].ndim != 2:
            return None
        rows, columns = self.args[1].shape
        return ProductKind(columns, rows) if is_linear else ProductKind(rows, columns)

    @property
    def weight_and_bias(self) -> tuple[Tensor, Tensor | None]:
        """Of a product, as a linear layer would hold them."""
        if self.function is not functional.linear:
            return self.args[1].t(), None
        bias = self.args[2] if len(self.args) > 2 else self.kwargs.get("bias")
        return self.args[1], bias

    def is_slotwise(self, is_activation: Callable[[Tensor], bool]) -> bool:
        """Say whether it is known to treat each slot of the activations alone, and all the same."""
        name = self.name
        if name in CASTS or name in QUERIES:
            return True
        if self.product_kind:
            return not is_activation(self.args[1])
        # A constant with more than one dimension may differ by position, as a rotary table does.
        if any(tensor.ndim > 1 and not is_activation(tensor) for tensor in self.tensors):
            return False
        if name in NORMS:
            return len(self.argument(1, "normalized_shape")) == 1
        if name == "size":
            return bool(self.argument(1, "dim") == -1)
        if name in ALONG_ONE_DIMENSION:
            return bool(self.argument(ALONG_ONE_DIMENSION[name], "dim") == -1)
        return name in ELEMENTWISE

    @property
    def name(self) -> str:
        return name_of(self.function)

    @property
    def changed_argument(self) -> Any:
        """The argument that it writes to, or None."""
        name = getattr(self.function, "__name__", "")
        is_in_place = name.endswith("_") and not name.endswith("__")
        if is_in_place or name in _ASSIGNMENTS or self.kwargs.get("inplace"):
            return self.args[0]
        return self.kwargs.get("out")

    @property
    def listed_numbers(self) -> list[int] | None:
        """The sizes or dimensions of a call such as `x.view(2, 3)` or `x.view((2, 3))`."""
        numbers = self.args[1:]
        if len(numbers) == 1 and isinstance(numbers[0], list | tuple):
            numbers = tuple(numbers[0])
        are_numbers = all(isinstance(number, int) for number in numbers)
        return list(numbers) if numbers and are_numbers else None

    def argument(self, place: int, name: str, default: Any = None) -> Any:
        return self.args[place] if len(self.args) > place else self.kwargs.get(name, default)


def tensors_in(values: Iterable[Any]) -> list[Tensor]:
    """Collect the tensors among some values, and in their lists and tuples."""
    tensors = []
    for value in values:
        if isinstance(value, Tensor):
            tensors.append(value)
        elif isinstance(value, list | tuple):
            tensors += tensors_in(value)
    return tensors


def has_slots(value: Any, batch_shape: tuple[int, ...]) -> bool:
    """Say whether a value is a tensor of (rows, positions, features) for a batch of this shape."""
    return isinstance(value, Tensor) and value.ndim > 2 and value.shape[:2] == batch_shape
