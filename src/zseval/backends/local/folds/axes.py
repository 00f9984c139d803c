"""Follow a tensor's rows and positions through the operations that move its dimensions.

Each function gives None for an operation that mixes them with each other, or with anything else.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple


class Axes(NamedTuple):
    """The dimensions along which a tensor has a batch's rows, and their positions."""

    rows: int
    positions: int


LEADING = Axes(rows=0, positions=1)
_ALL = slice(None)


def after_permuting(axes: Axes, order: Sequence[int]) -> Axes:
    order = [dim % len(order) for dim in order]
    return Axes(order.index(axes.rows), order.index(axes.positions))


def after_change_along(axes: Axes, dims: Sequence[int], added: int) -> Axes | None:
    """For work along neighbouring dimensions, which adds this many, or removes them."""
    if axes.rows in dims or axes.positions in dims:
        return None
    return after_inserting(axes, dims[0], added)


def after_inserting(axes: Axes, dim: int, added: int = 1) -> Axes:
    rows, positions = axes
    return Axes(
        rows + added if rows >= dim else rows,
        positions + added if positions >= dim else positions,
    )


def after_indexing(axes: Axes, index: Any, ndim: int) -> Axes | None:
    parts = list(index) if isinstance(index, tuple) else [index]
    if not all(part is None or part is ... or type(part) in (int, slice) for part in parts):
        return None
    if ... not in parts:
        parts.append(...)
    at = parts.index(...)
    named_count = len(parts) - parts.count(None) - 1
    parts[at : at + 1] = [_ALL] * (ndim - named_count)

    new_dims = {}  # of those that are kept whole
    old_dim = new_dim = 0
    for part in parts:
        if part == _ALL:
            new_dims[old_dim] = new_dim
        if part is not None:
            old_dim += 1
        if not isinstance(part, int):
            new_dim += 1
    if axes.rows not in new_dims or axes.positions not in new_dims:
        return None
    return Axes(new_dims[axes.rows], new_dims[axes.positions])


def after_reshaping(axes: Axes, old: Sequence[int], new: Sequence[int]) -> Axes | None:
    """An axis survives where a new dimension has its size, and as many elements within it."""
    found = []
    for axis in axes:
        within = math.prod(old[axis + 1 :])
        for dim, size in enumerate(new):
            if size == old[axis] and math.prod(new[dim + 1 :]) == within:
                found.append(dim)
    return Axes(*found) if len(found) == 2 else None
