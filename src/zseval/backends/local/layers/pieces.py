"""Run a layer that treats each slot by itself on a long row, one piece after another.

Inside, an MLP is several times as wide as its input. On a long input it would set the peak memory.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from zseval.backends.local.layers.tile_sizes import tiling_on


def in_pieces(layer: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    """Apply a layer to inputs of the shape (rows, slots, ...)."""
    size = tiling_on(inputs.device).piece_size
    if inputs.shape[1] <= size:
        return layer(inputs)
    return torch.cat([layer(piece) for piece in inputs.split(size, dim=1)], dim=1)
