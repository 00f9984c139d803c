"""Choose the device on which torch runs a model."""

import logging

import torch

from zseval.errors import InputError

log = logging.getLogger(__name__)


def _available_devices() -> list[str]:
    devices = ["cpu"]
    # The count alone takes in GPUs whose driver is too old for this build of torch.
    if torch.cuda.is_available():
        devices += ["cuda", "auto"]
        devices += [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if torch.backends.mps.is_available():
        devices.append("mps")
    return devices


def choose_device(requested: str | None) -> str:
    """The requested device, if this machine has it. The default is a GPU where there is one."""
    available = _available_devices()
    if requested in (None, "auto") and "cuda" not in available and torch.cuda.device_count() > 0:
        log.warning(
            "Using the CPU: this machine has a GPU, but torch cannot start CUDA %s on it. Update "
            "the driver, or install a build of torch for an older CUDA.",
            torch.version.cuda,
        )
    if requested is None:
        return "cuda" if "cuda" in available else "cpu"
    if requested == "auto" and "cuda" not in available:
        return "cpu"
    if requested not in available:
        raise InputError(
            f"This machine has no device {requested}. Use --device {' or '.join(available)}."
        )
    return requested
