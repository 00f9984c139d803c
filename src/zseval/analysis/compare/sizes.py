"""How large the models of a comparison are: in bytes, or in parameters."""

from collections.abc import Sequence

from zseval.analysis.compare.systems import System
from zseval.models.info import ModelInfo

_SAME_COUNT = 1.05  # formats differ a little in what they count as a parameter


def _model(system: System) -> ModelInfo:
    return system.runs[0].info.model


def weights_bytes(system: System) -> int | None:
    return _model(system).weights_bytes


def parameters(system: System) -> int | None:
    return _model(system).parameters


def has_quantised(systems: Sequence[System]) -> bool:
    return any(_model(system).quantisation for system in systems)


def are_one_model(systems: Sequence[System]) -> bool:
    """Whether they may be one model in several precisions, as far as their runs tell."""
    counts = [parameters(system) or 0 for system in systems]
    return 0 < max(counts) <= _SAME_COUNT * min(counts)
