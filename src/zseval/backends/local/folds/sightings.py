"""Operations by which one token's result can depend on the other tokens of its batch."""

from dataclasses import dataclass

import torch
from torch import Tensor

from zseval.backends.local.folds.operations import Operation, tensors_in

_RANKINGS = {"topk", "argmax", "sort", "argsort", "max"}
_EXTREMES = {"max", "min", "amax", "amin", "aminmax"}
_OBSERVERS = {"fused_moving_avg_obs_fake_quant"}  # it takes the extremes within its kernel
_FLOAT8_DTYPES = (torch.float8_e4m3fn, torch.float8_e5m2)


@dataclass
class Sightings:
    """What the watcher has seen. The first three are suspicions, which a trial must bear out."""

    has_router: bool = False
    has_scale_from_activations: bool = False
    has_float8: bool = False
    needs_ordinary_tensors_because: str | None = None

    def note(self, operation: Operation, result: object, batch_shape: tuple[int, int]) -> None:
        outputs = tensors_in([result])
        if not outputs or not operation.args or not _is_per_token(operation.args[0], batch_shape):
            return
        is_one_number = outputs[0].numel() == 1
        if (operation.name in _EXTREMES and is_one_number) or operation.name in _OBSERVERS:
            self.has_scale_from_activations = True
        elif operation.name in _RANKINGS and not outputs[-1].is_floating_point():
            self.has_router = True
        if outputs[0].dtype in _FLOAT8_DTYPES:
            self.has_float8 = True


def _is_per_token(value: object, batch_shape: tuple[int, int]) -> bool:
    """Say whether a value has real numbers for each token of the batch, as no weight has."""
    if not isinstance(value, Tensor) or not value.is_floating_point():
        return False
    rows, positions = batch_shape
    return value.shape[:2] == batch_shape or rows * positions in value.shape[:2]
