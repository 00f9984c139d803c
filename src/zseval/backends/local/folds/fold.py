"""Make a model's slotwise parts skip the repeated slots of one batch."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from zseval.backends.local.folds.attention import attend_with_shared_start
from zseval.backends.local.folds.layout import FoldedBatch
from zseval.backends.local.folds.operations import Operation, has_slots
from zseval.backends.local.folds.survey import Survey
from zseval.backends.local.folds.watcher import Part
from zseval.backends.local.layers.pieces import in_pieces
from zseval.backends.local.logits.head import InputSwap
from zseval.backends.local.transfers import upload
from zseval.patches import replaced

Layer = Callable[[Tensor], Tensor]


def _gather(inputs: Tensor, slots: Tensor) -> Tensor:
    """Put some slots of (rows, positions, ...) into a batch of one row."""
    return inputs.flatten(0, 1).index_select(0, slots.to(inputs.device))[None]


class _Fold(TorchFunctionMode):
    """Runs parts on a batch's distinct slots, and gives each slot its result.

    As a mode of torch, it also sees the products in no module, such as `F.linear` on a parameter.
    """

    def __init__(
        self, survey: Survey, batch: FoldedBatch, device: torch.device, swap: InputSwap
    ) -> None:
        self._survey = survey
        self._swap = swap
        self._is_inside_part = False
        self._shape = batch.tokens.shape
        self._has_repeats = len(batch.distinct) < batch.tokens.size
        self._shared_start = batch.shared_start
        self._distinct = upload(batch.distinct, device)
        self._places = upload(batch.places.ravel(), device)
        self._needed = upload(batch.needed, device)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        operation = Operation(func, args, kwargs or {})
        if func is functional.scaled_dot_product_attention and self._is_mostly_shared:
            return attend_with_shared_start(
                self._shape, self._shared_start, *args, **operation.kwargs
            )
        kind = operation.product_kind
        if kind is None or kind not in self._survey.parts:
            return operation.run()
        return self.run_part(kind, operation.run_on, args[0])

    @property
    def _is_mostly_shared(self) -> bool:
        """Below a half, torch's causal kernel on whole rows is faster than a mask on the rest."""
        _, length = self._shape
        return bool(length / 2 <= self._shared_start < length)

    def run_part(self, part: Part, layer: Layer, inputs: Tensor) -> Tensor:
        """Run a part folded, unless it lies within one that is folded already."""
        if self._is_inside_part or not has_slots(inputs, self._shape):
            return layer(inputs)
        with replaced(self, "_is_inside_part", True):
            if part == self._survey.head:
                return layer(self._swap(_gather(inputs, self._needed)))
            if not self._has_repeats:
                return in_pieces(layer, inputs)
            results = in_pieces(layer, _gather(inputs, self._distinct))[0]
        outputs = results.index_select(0, self._places.to(results.device))
        return outputs.view(*self._shape, *results.shape[1:])


@contextmanager
def folded(
    survey: Survey, batch: FoldedBatch, device: torch.device, swap: InputSwap
) -> Iterator[None]:
    """Fold a model for one batch.

    Its head, if that is known, gets what `swap` makes of one row: the needed slots' inputs.
    """
    fold = _Fold(survey, batch, device, swap)
    with ExitStack() as stack:
        for part in survey.parts:
            if isinstance(part, nn.Module):
                forward = partial(fold.run_part, part, part.forward)
                stack.enter_context(replaced(part, "forward", forward))
        with fold:
            yield
