"""Make a model's slotwise parts skip the repeated slots of one batch."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from zseval.backends.local.folds.grid import Grid
from zseval.backends.local.folds.operations import Operation, has_slots
from zseval.backends.local.folds.survey import Survey
from zseval.backends.local.folds.tensor import Folded, distinct_slots
from zseval.backends.local.folds.watcher import Part
from zseval.backends.local.layers.pieces import in_pieces
from zseval.backends.local.logits.head import InputSwap
from zseval.patches import replaced

Layer = Callable[[Tensor], Tensor]


class _Fold(TorchFunctionMode):
    """Runs parts on a batch's distinct slots.

    As a mode of torch, it also sees the products in no module, such as `F.linear` on a parameter.
    """

    def __init__(self, survey: Survey, grid: Grid, swap: InputSwap, stays_folded: bool) -> None:
        self._survey = survey
        self._grid = grid
        self._swap = swap
        self._stays_folded = stays_folded
        self._is_inside_part = False

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        operation = Operation(func, args, kwargs or {})
        kind = operation.product_kind
        if kind is None or kind not in self._survey.parts:
            return operation.run()
        return self.run_part(kind, operation.run_on, args[0])

    def run_part(self, part: Part, layer: Layer, inputs: Tensor) -> Tensor:
        """Run a part folded, unless it lies within one that is folded already."""
        grid = self._grid
        if self._is_inside_part or not has_slots(inputs, grid.shape):
            return layer(inputs)
        self._is_inside_part = True
        try:
            if part == self._survey.head:
                slots = distinct_slots(inputs, grid)
                return layer(self._swap(slots.index_select(1, grid.needed.to(slots.device))))
            if not grid.has_repeats:
                return in_pieces(layer, inputs)
            results = in_pieces(layer, distinct_slots(inputs, grid))
            # A new view, since the part may have kept what it returned.
            return Folded.of(results[:], grid) if self._stays_folded else grid.spread(results)
        finally:
            self._is_inside_part = False

    def embed(self, layer: Layer, ids: Tensor) -> Tensor:
        # Other ids, such as the distances between positions, may have the batch's shape by chance.
        if ids is not self._grid.input_ids:
            return layer(ids)
        return Folded.of(layer(self._grid.fold(ids)), self._grid)


@contextmanager
def folded(survey: Survey, grid: Grid, swap: InputSwap, stays_folded: bool) -> Iterator[None]:
    """Fold a model for one batch. Unless it `stays_folded`, each part's result is spread at once.

    Its head, if that is known, gets what `swap` makes of one row: the needed slots' inputs.
    """
    fold = _Fold(survey, grid, swap, stays_folded)
    modules = [part for part in survey.parts if isinstance(part, nn.Module)]
    with ExitStack() as stack:
        for module in modules:
            forward = partial(fold.run_part, module, module.forward)
            stack.enter_context(replaced(module, "forward", forward))
        if stays_folded and grid.has_repeats:
            for module in survey.embeddings:
                forward = partial(fold.embed, module.forward)
                stack.enter_context(replaced(module, "forward", forward))
        # A mode costs a call of Python for every operation, so it is on only where it is needed.
        if len(modules) < len(survey.parts):
            stack.enter_context(fold)
        yield
