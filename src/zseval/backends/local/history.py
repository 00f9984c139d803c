"""What earlier calls have shown of a model, and made for it, which a later one need not again."""

import weakref
from dataclasses import dataclass, field
from typing import Any

from zseval.scoring.kept import Kept

SHARE_OF_TOKENS = 0.03  # that a run computes, which its checks may cost
FAR_LONGER = 2  # times the longest request that was checked; a check of such a one is free


@dataclass
class History:
    # Why a path must not be used, by the path's name.
    faults: dict[str, str] = field(default_factory=dict)
    probed_paths: set[str] = field(default_factory=set)
    rounding_noise: float = 0.0  # for one token, as the probe found it in half precision
    # In tokens, the longest request that each path was checked on, and that causality was.
    checked_lengths: dict[str, int] = field(default_factory=dict)
    causal_length: int = 0
    # An untrained model may ignore its context. It then passes every check, which shows nothing.
    uses_its_context: bool = False
    kept: Kept = field(default_factory=Kept)


class HistoryKeeper:
    """Keeps the history of the last model in memory, for as long as that model is built alike."""

    def __init__(self) -> None:
        self._model: weakref.ref[Any] | None = None
        self._build: object = None
        self._history = History()

    def history_of(self, model: Any) -> History:
        from zseval.models.architectures import uses_tf32  # imports torch

        layers = [type(module) for module in model.modules()]
        weights = {(weight.device, weight.dtype) for weight in model.parameters()}
        build = (layers, weights, uses_tf32())
        is_same_model = self._model is not None and self._model() is model
        if not (is_same_model and build == self._build and self._history.uses_its_context):
            self._model = weakref.ref(model)
            self._build = build
            self._history = History(kept=self._history.kept)  # that suits any model
        self._history.kept.start_call()
        return self._history
