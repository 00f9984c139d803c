"""How large attention's tiles and an MLP's pieces are on each device."""

import sys
from typing import NamedTuple

import torch

CPU_VECTOR = 8  # floats; the CPU's kernel takes the keys past the last whole vector one by one
GPU_VECTOR = 16  # the GPU's kernels want a mask's width to be a multiple of this


class Tiling(NamedTuple):
    tile_size: int  # queries
    most_tiles: int  # in one call of the kernel
    key_step: int  # a tile's number of keys is a multiple of this
    many_keys: int  # among more keys than this, it pays to drop those that a window hides
    kept_masks: int  # pairs of a query and a key; each layer makes anew the masks that are not kept
    piece_size: int  # slots that go through an MLP at once; an ordinary batch is one piece


GPU_TILING = Tiling(
    tile_size=256,
    most_tiles=sys.maxsize,
    key_step=GPU_VECTOR,
    many_keys=8192,  # dropping keys waits for the GPU
    kept_masks=1 << 26,
    piece_size=16_384,
)

CPU_TILING = Tiling(
    tile_size=64,
    most_tiles=1,
    key_step=CPU_VECTOR,
    many_keys=0,
    kept_masks=1 << 24,
    piece_size=4096,
)


def tiling_on(device: torch.device) -> Tiling:
    if device.type != "cpu":
        return GPU_TILING
    # A stack's tiles are padded to the widest, so take no more than keep the cores busy.
    return CPU_TILING._replace(most_tiles=torch.get_num_threads() // 2)
