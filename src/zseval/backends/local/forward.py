"""Call any model for its logits."""

from typing import Any

from torch import Tensor

from zseval.errors import InputError
from zseval.models.architectures import is_transformers_model


def call_for_logits(model: Any, input_ids: Tensor, extras: dict[str, Tensor]) -> Tensor:
    """Run a transformers model with its extra inputs, or a bare module on the ids alone."""
    if is_transformers_model(model):
        logits: Tensor = model(
            input_ids=input_ids, use_cache=False, return_dict=True, **extras
        ).logits
        return logits
    output = model(input_ids)
    if isinstance(output, dict):
        output = output.get("logits")
    logits = output[0] if isinstance(output, tuple | list) else getattr(output, "logits", output)
    if not isinstance(logits, Tensor) or logits.ndim != 3 or logits.shape[:2] != input_ids.shape:
        got = f"shape {tuple(logits.shape)}" if isinstance(logits, Tensor) else repr(type(logits))
        raise InputError(
            f"For token ids of shape {tuple(input_ids.shape)} the module returned {got}. Scoring "
            "needs the logits of every position, not only the last position's: wrap the module "
            "so that it returns (batch, length, vocabulary)."
        )
    return logits
