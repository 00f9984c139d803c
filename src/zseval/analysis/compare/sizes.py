"""How large the models of a comparison are: in bytes, or in parameters."""

from collections.abc import Sequence

from zseval.analysis.compare.systems import System
from zseval.models.info import ModelInfo


def _model(system: System) -> ModelInfo:
    return system.runs[0].info.model


def weights_bytes(system: System) -> int | None:
    return _model(system).weights_bytes


def parameters(system: System) -> int | None:
    return _model(system).parameters


def has_quantised(systems: Sequence[System]) -> bool:
    return any(_model(system).quantisation for system in systems)


def differ_in_bytes_alone(systems: Sequence[System]) -> bool:
    """Whether they are one model in several precisions, as far as their runs tell."""
    return has_quantised(systems) or len({parameters(system) for system in systems}) == 1
