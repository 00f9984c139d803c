"""Call any model: one of transformers', or a user's own module."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from zseval.errors import InputError
from zseval.models.architectures import device_of, is_transformers_model


class Caller:
    """Knows what a model's forward pass takes, and where its output has the logits."""

    def __init__(self, model: Any) -> None:
        self.model = model

    def run(self, *arguments: Any, **keywords: Any) -> Any:
        """Make one forward pass. Nothing else in the engine calls the model."""
        return self.model(*arguments, **keywords)

    def logits(self, input_ids: Tensor, extras: dict[str, Tensor] | None = None) -> Tensor:
        """Give every position's logits. Only a transformers model is passed the extra inputs."""
        if is_transformers_model(self.model):
            output = self.run(
                input_ids=input_ids, use_cache=False, return_dict=True, **(extras or {})
            )
            logits: Tensor = output.logits
            return logits
        return _checked(_logits_in(self.run(input_ids)), input_ids)

    @cached_property
    def vocabulary(self) -> int:
        """The number of tokens that the model knows."""
        if is_transformers_model(self.model):
            return int(self.model.get_input_embeddings().weight.shape[0])
        input_ids = torch.zeros((1, 2), dtype=torch.long, device=device_of(self.model))
        with torch.no_grad():
            return self.logits(input_ids).shape[-1]


def _logits_in(output: Any) -> Any:
    if isinstance(output, dict):
        return output.get("logits")
    if isinstance(output, tuple | list):
        return output[0]
    return getattr(output, "logits", output)


def _checked(logits: Any, input_ids: Tensor) -> Tensor:
    if isinstance(logits, Tensor) and logits.ndim == 3 and logits.shape[:2] == input_ids.shape:
        return logits
    got = f"shape {tuple(logits.shape)}" if isinstance(logits, Tensor) else repr(type(logits))
    raise InputError(
        f"For token ids of shape {tuple(input_ids.shape)} the module returned {got}. Scoring "
        "needs the logits of every position, not only the last position's: wrap the module "
        "so that it returns (batch, length, vocabulary)."
    )
