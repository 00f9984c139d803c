"""Run a layer that treats each slot by itself on a long row, one piece after another.

Inside, an MLP is several times as wide as its input. On a long input it would set the peak memory.
"""

from collections.abc import Callable

import torch
from torch import Tensor

# In slots. An ordinary batch is one piece.
CPU_PIECE = 4096
GPU_PIECE = 16_384


def piece_size_on(device: torch.device) -> int:
    return CPU_PIECE if device.type == "cpu" else GPU_PIECE


def in_pieces(layer: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    """Apply a layer to inputs of the shape (rows, slots, ...)."""
    size = piece_size_on(inputs.device)
    if inputs.shape[1] <= size:
        return layer(inputs)
    return torch.cat([layer(piece) for piece in inputs.split(size, dim=1)], dim=1)
