"""Short causal convolutions over a prefix tree: a slot mixes with its ancestors alone."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from zseval.backends.local.layers.attention import RunningRow
from zseval.backends.local.transfers import upload


class _TreeConvolutions(TorchFunctionMode):
    """Takes over each call of `conv1d`. A model calls it directly, so no `forward` would do."""

    def __init__(self, running: RunningRow) -> None:
        self.calls = 0
        self._running = running
        self._parents = upload(running.row.parents(), running.device)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is torch.conv1d:
            return self._convolve(*args, **kwargs)
        return func(*args, **kwargs)

    def _convolve(
        self, inputs: Tensor, weight: Tensor, bias: Tensor | None = None, **options: Any
    ) -> Tensor:
        """Convolve (1, channels, slots), each channel by itself."""
        channels, _, width = weight.shape
        options.setdefault("dilation", 1)
        if options != {"dilation": 1, "groups": channels, "padding": width - 1}:
            raise NotImplementedError("its convolutions are of another kind")
        self.calls += 1
        states = self._running.with_past(inputs[0].t()).float()
        parents = self._parents.to(states.device)
        # The last tap weighs the slot itself, the one before it the slot's parent, and so on.
        *earlier_taps, last_tap = weight[:, 0].t().float().contiguous()
        mixed = states * last_tap
        for tap in reversed(earlier_taps):
            # The added slot of zeros is the parent of every root.
            states = functional.pad(states, (0, 0, 0, 1)).index_select(0, parents)
            mixed.addcmul_(states, tap)
        outputs: Tensor = mixed[self._running.row.past :]
        if bias is not None:
            outputs.add_(bias)
        return outputs.to(inputs.dtype).t()[None]


@contextmanager
def tree_convolutions(running: RunningRow, layer_count: int) -> Iterator[None]:
    """Make a model's convolutions follow the tree, and raise if any of them then does not."""
    with _TreeConvolutions(running) as mode:
        yield
    if mode.calls != layer_count:
        raise NotImplementedError("its convolutions have a kernel of their own")
