"""Short causal convolutions over a prefix tree: a slot mixes with its ancestors alone."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from zseval.backends.local.attention import Tiles


class _AlongPaths(TorchFunctionMode):
    """A model hands its layer's weights to `conv1d`, so there is no `forward` to replace."""

    def __init__(self, tiles: Tiles) -> None:
        self.calls = 0
        self._tiles = tiles
        self._parents = torch.as_tensor(tiles.row.parents(), device=tiles.path.device)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        chosen: Callable[..., Any] = self._convolve if func is torch.conv1d else func
        return chosen(*args, **kwargs or {})

    def _convolve(
        self, inputs: Tensor, weight: Tensor, bias: Tensor | None = None, **others: Any
    ) -> Tensor:
        channels, _, width = weight.shape
        if {"dilation": 1} | others != {"dilation": 1, "groups": channels, "padding": width - 1}:
            raise NotImplementedError("its convolutions are of another kind")
        self.calls += 1
        states = self._tiles.after_past(inputs[0].t()).float()
        *earlier, last = weight[:, 0].t().float().contiguous()
        mixed, parents = states * last, self._parents.to(states.device)
        for tap in reversed(earlier):
            # The added slot is the parent of every root.
            states = functional.pad(states, (0, 0, 0, 1)).index_select(0, parents)
            mixed.addcmul_(states, tap)
        own: Tensor = mixed[self._tiles.row.past :]
        return (own if bias is None else own.add_(bias)).to(inputs.dtype).t()[None]


@contextmanager
def tree_convolutions(tiles: Tiles, layers: int) -> Iterator[None]:
    with _AlongPaths(tiles) as mode:
        yield
    if mode.calls != layers:
        raise NotImplementedError("its convolutions have a kernel of their own")
