"""Which of torch's operations treat each slot of a (rows, positions, ...) tensor by itself."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

_MATRIX_PRODUCTS = (torch.matmul, Tensor.matmul, Tensor.__matmul__)
# These read no values and no sizes, or only change the type.
_CASTS_AND_QUERIES = {
    *("to", "type", "type_as", "float", "half", "bfloat16", "contiguous", "clone"),
    *("dtype", "device", "ndim", "dim"),
}
_ELEMENTWISE = {
    *("add", "radd", "iadd", "sub", "rsub", "mul", "rmul", "imul", "div", "truediv", "neg"),
    *("pow", "square", "sqrt", "rsqrt", "exp", "erf", "abs", "clamp", "dropout"),
    *("relu", "leaky_relu", "gelu", "silu", "mish", "elu", "softplus", "sigmoid", "tanh"),
}
_NORMS = {"layer_norm", "rms_norm"}
# These work along one dimension. The number is that argument's place, if it is not named.
_DIM_ARGUMENT = {"size": 1, "mean": 1, "sum": 1, "var": 1, "chunk": 2, "split": 2}


class ProductKind(NamedTuple):
    """What tells products apart. The weight's identity would not: a cast makes a new tensor."""

    input_width: int
    output_width: int


class Operation(NamedTuple):
    """One call of a torch function."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def run(self) -> Any:
        return self.function(*self.args, **self.kwargs)

    def run_on(self, inputs: Tensor) -> Any:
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
        if name in _CASTS_AND_QUERIES:
            return True
        if self.product_kind:
            return not is_activation(self.args[1])
        # A constant with more than one dimension may differ by position, as a rotary table does.
        if any(tensor.ndim > 1 and not is_activation(tensor) for tensor in self.tensors):
            return False
        if name in _NORMS:
            return len(self._argument(1, "normalized_shape")) == 1
        if name in _DIM_ARGUMENT:
            return bool(self._argument(_DIM_ARGUMENT[name], "dim") == -1)
        return name in _ELEMENTWISE

    @property
    def name(self) -> str:
        """The plain name: "mul" for `mul_` and `__mul__`, and "dtype" for reading `x.dtype`."""
        function: Any = self.function
        name = getattr(function, "__name__", "")
        if name == "__get__":
            name = getattr(function.__self__, "__name__", "")
        return name.strip("_")

    def _argument(self, place: int, name: str) -> Any:
        return self.args[place] if len(self.args) > place else self.kwargs.get(name)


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
