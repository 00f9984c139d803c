"""A tensor that passes for a whole batch's activations, and holds only its distinct slots.

An operation that is known to treat each slot by itself runs on those, and gives another such
tensor. So does torch's attention. Any other gets whole copies, and gives an ordinary tensor.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor

from zseval.backends.local.folds import axes as track
from zseval.backends.local.folds.axes import LEADING, Axes
from zseval.backends.local.folds.grid import Grid
from zseval.backends.local.folds.operations import (
    ALONG_ONE_DIMENSION,
    CASTS,
    ELEMENTWISE,
    NORMS,
    QUERIES,
    Operation,
    name_of,
    tensors_in,
)

_BY_HEAD = Axes(rows=0, positions=2)
_NEEDS_WHOLE = object()  # what a rule gives for a call that it cannot fold


class Folded(Tensor):
    """Within the rules below, torch takes it for the small tensor that it holds."""

    grid: Grid
    axes: Axes

    @staticmethod
    def of(values: Tensor, grid: Grid, axes: Axes = LEADING) -> "Folded":
        """Turn a new tensor into a folded one. That is several times as fast as `as_subclass`."""
        values.__class__ = Folded
        folded = cast(Folded, values)
        folded.grid = grid
        folded.axes = axes
        return folded

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        operation = Operation(func, args, kwargs or {})
        with torch._C.DisableTorchFunctionSubclass():
            rule = _RULES.get(name_of(func))
            result = rule(operation) if rule and "out" not in operation.kwargs else _NEEDS_WHOLE
            return _on_whole_copies(operation) if result is _NEEDS_WHOLE else result


def distinct_slots(states: Tensor, grid: Grid) -> Tensor:
    """Give (1, slots, ...) as an ordinary tensor, for any of the shape (rows, positions, ...)."""
    with torch._C.DisableTorchFunctionSubclass():
        if isinstance(states, Folded) and states.axes == LEADING:
            return states.as_subclass(Tensor)
        return grid.fold(_whole(states))


def _whole(value: Any) -> Any:
    if isinstance(value, Folded):
        return value.grid.spread(value, value.axes)
    return type(value)(map(_whole, value)) if type(value) in (list, tuple) else value


def _on_whole_copies(operation: Operation) -> Any:
    args = _whole(operation.args)
    kwargs = {name: _whole(value) for name, value in operation.kwargs.items()}
    result = operation.function(*args, **kwargs)
    changed = operation.changed_argument
    if not isinstance(changed, Folded):
        return result
    changed_copy = operation._replace(args=args, kwargs=kwargs).changed_argument
    changed.copy_(changed.grid.fold(changed_copy, changed.axes))
    return changed


def _folded_like(source: Folded, result: Any, axes: Axes | None) -> Any:
    """Mark a result as folded. Positions that come last are mostly about to be mixed."""
    if isinstance(result, Tensor):
        if axes is None or result.ndim - 1 in axes:
            return _NEEDS_WHOLE
        return Folded.of(result, source.grid, axes)
    if isinstance(result, tuple):
        parts = tuple(_folded_like(source, part, axes) for part in result)
        return _NEEDS_WHOLE if any(part is _NEEDS_WHOLE for part in parts) else parts
    return result


def _with_sizes(shape: Sequence[int], axes: Axes, sizes: Sequence[int]) -> list[int]:
    """Put other numbers of rows and positions into a shape."""
    shape = list(shape)
    shape[axes.rows], shape[axes.positions] = sizes
    return shape


def _whole_shape(folded: Folded) -> torch.Size:
    return torch.Size(_with_sizes(folded.shape, folded.axes, folded.grid.shape))


def _lined_up(operands: Sequence[Any]) -> tuple[Folded, list[Any]] | None:
    """Fold all of the operands as the first folded one is, which is given too."""
    folded = [operand for operand in operands if isinstance(operand, Folded)]
    if not folded:
        return None
    leader = folded[0]
    ndim = leader.ndim
    lined_up = []
    for operand in operands:
        if isinstance(operand, Folded):
            if operand.axes != leader.axes or operand.ndim != ndim:
                return None
        elif isinstance(operand, Tensor) and operand.ndim > 1:
            if operand.ndim > ndim:
                return None
            # Such as a rotary table, or activations that were spread.
            operand = leader.grid.fold(operand[(None,) * (ndim - operand.ndim)], leader.axes)
        lined_up.append(operand)
    return leader, lined_up


# The rules


def _elementwise(operation: Operation) -> Any:
    changed = operation.changed_argument
    if changed is not None and not isinstance(changed, Folded):
        return _NEEDS_WHOLE
    if operation.kwargs and tensors_in(operation.kwargs.values()):
        return _NEEDS_WHOLE
    found = _lined_up(operation.args)
    if found is None:
        return _NEEDS_WHOLE
    leader, operands = found
    return _folded_like(leader, operation.function(*operands, **operation.kwargs), leader.axes)


def _cast(operation: Operation) -> Any:
    """Any further tensor only lends its dtype, as in `type_as`."""
    source = operation.args[0]
    result = operation.run()
    return _folded_like(source, result, source.axes) if isinstance(source, Folded) else result


def _joined(operation: Operation, is_stacked: bool) -> Any:
    found = _lined_up(operation.args[0]) if operation.args else None
    dim = operation.argument(1, "dim", 0)
    if found is None or not isinstance(dim, int):
        return _NEEDS_WHOLE
    leader, parts = found
    if is_stacked:
        axes: Axes | None = track.after_inserting(leader.axes, dim % (leader.ndim + 1))
    else:
        axes = track.after_change_along(leader.axes, [dim % leader.ndim], added=0)
    if axes is None or any(part.ndim != leader.ndim for part in parts):
        return _NEEDS_WHOLE
    return _folded_like(leader, operation.run_on(parts), axes)


def _of_the_first(rule: Callable[[Operation, Folded], Any], operation: Operation) -> Any:
    """Apply a rule if the first argument is folded, and no other."""
    arguments = (*operation.args, *operation.kwargs.values())
    is_the_only_one = list(map(type, arguments)).count(Folded) == 1
    if not (is_the_only_one and operation.args and isinstance(arguments[0], Folded)):
        return _NEEDS_WHOLE
    return rule(operation, arguments[0])


def _size(operation: Operation, source: Folded) -> Any:
    dim = operation.argument(1, "dim")
    return _whole_shape(source) if dim is None else _whole_shape(source)[dim]


def _product(operation: Operation, source: Folded) -> Any:
    if operation.product_kind is None:
        return _NEEDS_WHOLE
    return _folded_like(source, operation.run(), source.axes)


def _norm(operation: Operation, source: Folded) -> Any:
    first_dim = source.ndim - len(operation.argument(1, "normalized_shape"))
    if first_dim <= max(source.axes):
        return _NEEDS_WHOLE
    return _folded_like(source, operation.run(), source.axes)


def _along(operation: Operation, source: Folded, dims: Sequence[int]) -> Any:
    if not dims or track.after_change_along(source.axes, dims, added=0) is None:
        return _NEEDS_WHOLE
    result = operation.run()
    ndim = (result[0] if isinstance(result, tuple) else result).ndim
    axes = track.after_change_along(source.axes, dims, added=ndim - source.ndim)
    return _folded_like(source, result, axes)


def _along_one_dimension(operation: Operation, source: Folded) -> Any:
    dim = operation.argument(ALONG_ONE_DIMENSION[operation.name], "dim")
    if type(dim) is not int or operation.changed_argument is not None:
        return _NEEDS_WHOLE
    return _along(operation, source, [dim % source.ndim])


def _flatten(operation: Operation, source: Folded) -> Any:
    first = operation.argument(1, "start_dim", 0) % source.ndim
    last = operation.argument(2, "end_dim", -1) % source.ndim
    return _along(operation, source, range(first, last + 1))


def _unsqueeze(operation: Operation, source: Folded) -> Any:
    dim = operation.argument(1, "dim") % (source.ndim + 1)
    return _folded_like(source, source.unsqueeze(dim), track.after_inserting(source.axes, dim))


def _transpose(operation: Operation, source: Folded) -> Any:
    first, second = operation.argument(1, "dim0"), operation.argument(2, "dim1")
    order = list(range(source.ndim))
    order[first], order[second] = order[second], order[first]
    return _folded_like(source, source.permute(order), track.after_permuting(source.axes, order))


def _permute(operation: Operation, source: Folded) -> Any:
    order = operation.listed_numbers
    if order is None:
        return _NEEDS_WHOLE
    return _folded_like(source, source.permute(order), track.after_permuting(source.axes, order))


def _index(operation: Operation, source: Folded) -> Any:
    axes = track.after_indexing(source.axes, operation.args[1], source.ndim)
    return _NEEDS_WHOLE if axes is None else _folded_like(source, operation.run(), axes)


def _reshape(operation: Operation, source: Folded) -> Any:
    old, new = _whole_shape(source), operation.listed_numbers
    if new is None or 0 in old:
        return _NEEDS_WHOLE
    if -1 in new:
        new[new.index(-1)] = math.prod(old) // -math.prod(new)
    axes = track.after_reshaping(source.axes, old, new)
    if axes is None:
        return _NEEDS_WHOLE
    folded_shape = _with_sizes(new, axes, (1, source.shape[source.axes.positions]))
    return _folded_like(source, source.reshape(folded_shape), axes)


def _expand(operation: Operation, source: Folded) -> Any:
    shape = operation.listed_numbers
    if shape is None or len(shape) != source.ndim:
        return _NEEDS_WHOLE
    expanded = source.expand(_with_sizes(shape, source.axes, (-1, -1)))
    return _folded_like(source, expanded, source.axes)


def _are_along_positions(states: Sequence[Tensor]) -> bool:
    """Say whether all have the shape (rows, heads, positions, size). Keys may have more slots."""
    sizes = set()
    for part in states:
        if part.ndim != 4 or (isinstance(part, Folded) and part.axes != _BY_HEAD):
            return False
        rows, _, positions, _ = _whole_shape(part) if isinstance(part, Folded) else part.shape
        sizes.add((rows, positions))
    return len(sizes) == 1


def _attention(operation: Operation) -> Any:
    states = [
        operation.argument(place, name) for place, name in enumerate(("query", "key", "value"))
    ]
    mask = operation.argument(3, "attn_mask")
    has_dropout = operation.argument(4, "dropout_p")
    is_causal = operation.argument(5, "is_causal", False)
    # Keys that are no activations, such as a learnt memory's, may be that many only by chance.
    has_tokens_keys = is_causal or any(isinstance(part, Folded) for part in states[1:])
    found = _lined_up(states) if has_tokens_keys and _are_along_positions(states) else None
    if found is None or has_dropout or is_causal == (mask is not None) or isinstance(mask, Folded):
        return _NEEDS_WHOLE
    leader, (query, key, value) = found
    if mask is not None:
        mask = mask[(None,) * (4 - mask.ndim)]
        if mask.shape[1] > 1:  # one for each head, as with ALiBi
            return _NEEDS_WHOLE
    mixed = leader.grid.attend(query, key, value, mask, operation.kwargs.get("scale"))
    return _folded_like(leader, mixed, _BY_HEAD)


_RULES_OF_THE_FIRST = {
    **dict.fromkeys(("shape", "size"), _size),
    **dict.fromkeys(("linear", "matmul"), _product),
    **dict.fromkeys(NORMS, _norm),
    **dict.fromkeys(ALONG_ONE_DIMENSION, _along_one_dimension),
    **dict.fromkeys(("view", "reshape"), _reshape),
    "flatten": _flatten,
    "unsqueeze": _unsqueeze,
    "transpose": _transpose,
    "permute": _permute,
    "getitem": _index,
    "expand": _expand,
}
_RULES: dict[str, Callable[[Operation], Any]] = {
    **{name: partial(_of_the_first, rule) for name, rule in _RULES_OF_THE_FIRST.items()},
    **dict.fromkeys(QUERIES, Operation.run),
    **dict.fromkeys(CASTS, _cast),
    **dict.fromkeys(ELEMENTWISE, _elementwise),
    **dict.fromkeys(("cat", "concat"), partial(_joined, is_stacked=False)),
    "stack": partial(_joined, is_stacked=True),
    "scaled_dot_product_attention": _attention,
}
