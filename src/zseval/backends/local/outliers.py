"""The 8-bit layers of bitsandbytes, whose result for one token depends on the other tokens.

Such a layer rounds its input to 8 bits, but for the columns in which any token of the batch has a
large value. Those columns are the outliers.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import nn

from zseval.patches import replaced


def eight_bit_layers(model: nn.Module) -> list[Any]:
    """Find them by the name of their state's class, so that bitsandbytes need not be imported."""
    layers = []
    for module in model.modules():
        state = getattr(module, "state", None)
        if type(state).__name__ == "MatmulLtState":
            layers.append(module)
    return layers


def has_outliers(model: nn.Module) -> bool:
    return any(layer.state.threshold > 0 for layer in eight_bit_layers(model))


@contextmanager
def without_outliers(model: nn.Module) -> Iterator[None]:
    """Make the 8-bit layers round every column, so that each token is computed by itself."""
    with ExitStack() as stack:
        for layer in eight_bit_layers(model):
            stack.enter_context(replaced(layer.state, "threshold", 0.0))
        yield
