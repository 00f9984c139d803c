"""Copies to and from a device that never make the host wait before it has to.

A GPU works through a queue. An ordinary copy waits until that queue is empty, and then the GPU
stands idle while the host prepares more.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


def works_in_background(device: torch.device) -> bool:
    """Say whether the device goes on computing while the host does something else."""
    return device.type == "cuda"


def upload(values: NDArray[Any] | Sequence[int], device: torch.device) -> Tensor:
    """Put an array, or a list of whole numbers, on the device."""
    array = values if isinstance(values, np.ndarray) else np.array(values, dtype=np.int64)
    tensor = torch.from_numpy(array)
    if tensor.numel() > 0 and device.type == "cuda":
        # Only a copy from pinned memory is sure to join the queue without waiting for it.
        return tensor.contiguous().pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


class Marker:
    """The place in a device's queue after all that has been queued so far."""

    def __init__(self, device: torch.device) -> None:
        self._event = None
        if device.type == "cuda":
            self._event = torch.cuda.current_stream(device).record_event()

    def is_reached(self) -> bool:
        return self._event is None or bool(self._event.query())

    def wait(self) -> None:
        if self._event is not None:
            self._event.synchronize()


class Download:
    """A tensor on its way to the host."""

    def __init__(self, tensor: Tensor) -> None:
        self._copy = tensor.to("cpu", non_blocking=tensor.is_cuda)
        self._arrival = Marker(tensor.device)

    def wait(self) -> NDArray[Any]:
        """Wait for this tensor, but for nothing that was queued after it."""
        self._arrival.wait()
        return self._copy.numpy()
