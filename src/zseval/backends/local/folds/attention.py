"""Attention that runs the queries of a prefix that all rows share only once."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def attend_with_shared_start(
    batch_shape: tuple[int, ...],
    shared: int,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> Tensor:
    """Stand in for `scaled_dot_product_attention`, where the rows' first `shared` tokens agree."""
    attend = functional.scaled_dot_product_attention
    rows, length = batch_shape
    is_along_positions = all(
        tensor.ndim == 4
        and tensor.shape[0] == rows
        and tensor.shape[2] == length != tensor.shape[1]
        for tensor in (query, key, value)
    )
    has_one_mask = is_causal != (attn_mask is not None)
    if not is_along_positions or not has_one_mask:
        return attend(query, key, value, attn_mask, dropout_p, is_causal, **options)

    if attn_mask is None:
        attn_mask = torch.ones(length, length, dtype=torch.bool, device=query.device).tril()
    # A mask may leave out any of the four dimensions, or have one value for all the queries.
    mask = attn_mask[(None,) * (4 - attn_mask.ndim)].expand(-1, -1, length, -1)
    start = attend(
        query[:1, :, :shared], key[:1], value[:1], mask[:1, :, :shared], dropout_p, **options
    )
    rest = attend(query[:, :, shared:], key, value, mask[:, :, shared:], dropout_p, **options)
    return torch.cat([start.expand(rows, -1, -1, -1), rest], dim=2)
