"""The tree's attention mask, and attention that skips the parts which the mask hides."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from torch.overrides import TorchFunctionMode

TILE = 96  # queries


def additive(visible: Tensor, dtype: torch.dtype) -> Tensor:
    """Eager attention adds its mask to the scores, so a boolean one would be silently wrong."""
    mask = torch.zeros(visible.shape, dtype=dtype, device=visible.device)
    return mask.masked_fill_(~visible, torch.finfo(dtype).min)


def tree_mask(ends: Tensor, dtype: torch.dtype) -> Tensor:
    """(rows, 1, queries, keys): a slot sees itself and its ancestors."""
    slots = torch.arange(ends.shape[1], device=ends.device)
    queries = slots[:, None]
    return additive((slots <= queries) & (queries < ends[:, None, None, :]), dtype)


class TiledAttention(TorchFunctionMode):
    """Run each tile of queries against only the keys that it sees.

    A tile of a tree sees itself and one path, so a wide row costs no more per token than a
    narrow one. A whole batch can then be one row, with no padding and no prefix repeated.
    """

    def __init__(self, mask: Tensor) -> None:
        super().__init__()
        self.mask = mask
        self.tiles = []
        for start in range(0, mask.shape[2], TILE):
            queries = slice(start, start + TILE)
            keys = (mask[:, 0, queries].amax((0, 1)) == 0).nonzero()[:, 0]
            self.tiles.append((queries, keys, mask[:, :, queries][..., keys]))

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func is not scaled_dot_product_attention or kwargs.get("attn_mask") is not self.mask:
            return func(*args, **kwargs)
        query, key, value = args
        parts = [
            func(
                query[:, :, queries],
                key.index_select(2, keys),
                value.index_select(2, keys),
                **{**kwargs, "attn_mask": mask},
            ).transpose(1, 2)
            for queries, keys, mask in self.tiles
        ]
        # Joined as (rows, slots, heads, size), the order that the model asks for next.
        return torch.cat(parts, dim=1).transpose(1, 2)
