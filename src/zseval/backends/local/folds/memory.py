"""Follow the memory of a pass's activations, to see whether they may be held folded."""

import torch
from torch import Tensor

from zseval.backends.local.folds.operations import Operation, tensors_in

_FOR_A_KERNEL = {"empty", "empty_like", "new_empty"}  # which then fills the tensor

# A kernel in C++, say, would read a folded tensor's memory as that of a whole one.
_HIDDEN_KERNEL = "it has kernels that torch does not see"
# A view of a folded tensor may be a copy, and only at some lengths, which no probe would show.
_WRITES_TO_A_VIEW = "it changes activations in place that it also has a view of"


class MemoryWatch:
    def __init__(self) -> None:
        self.objection: str | None = None
        # Holding the objects keeps their ids from reuse.
        self._activations_by_id: dict[int, Tensor] = {}
        self._viewed_storages_by_id: dict[int, torch.UntypedStorage] = {}

    def note(self, operation: Operation, result: object, batch_shape: tuple[int, int]) -> None:
        inputs = list(filter(_is_ordinary, operation.tensors))
        outputs = list(filter(_is_ordinary, tensors_in([result])))
        sources = [tensor for tensor in inputs if id(tensor) in self._activations_by_id]
        for tensor in inputs:
            if (
                _is_for_each_token(tensor, batch_shape)
                and id(tensor) not in self._activations_by_id
            ):
                self.objection = _HIDDEN_KERNEL  # no operation was seen to make it
        for output in outputs:
            if sources or _is_for_each_token(output, batch_shape):
                self._activations_by_id[id(output)] = output
                if operation.name in _FOR_A_KERNEL:
                    self.objection = _HIDDEN_KERNEL

        changed = operation.changed_argument
        if _is_ordinary(changed) and id(changed.untyped_storage()) in self._viewed_storages_by_id:
            self.objection = _WRITES_TO_A_VIEW
        for source in sources:
            storage = source.untyped_storage()
            if any(one is not source and one.untyped_storage() is storage for one in outputs):
                self._viewed_storages_by_id[id(storage)] = storage


def _is_ordinary(value: object) -> bool:
    return type(value) is Tensor and value.layout is torch.strided


def _is_for_each_token(tensor: Tensor, batch_shape: tuple[int, int]) -> bool:
    rows, positions = batch_shape
    has_their_sizes = {rows, positions} <= set(tensor.shape) or rows * positions in tensor.shape
    return has_their_sizes and tensor.is_floating_point()
