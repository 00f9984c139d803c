"""Call any model: one of transformers', or a user's own module."""

import inspect
from functools import cached_property
from typing import Any, cast

import torch
from torch import Tensor

from zseval.errors import InputError
from zseval.models.architectures import device_of, is_encoder_decoder, is_transformers_model

_TARGETS_KEYWORDS = ("targets", "target", "labels", "y")


class Caller:
    """Knows what a model's forward pass takes, and where its output has the logits."""

    def __init__(self, model: Any) -> None:
        self.model = model

    def run(self, *arguments: Any, **keywords: Any) -> Any:
        """Make one forward pass. Nothing else in the engine calls the model."""
        return self.model(*arguments, **keywords)

    def logits(
        self,
        input_ids: Tensor,
        extras: dict[str, Tensor] | None = None,
        logit_slots: tuple[int, ...] | None = None,
    ) -> Tensor:
        """Give every position's logits. Only a transformers model is passed the extra inputs.

        `logit_slots` is the logits' leading shape, where the head has been made to skip some slots.
        """
        if is_transformers_model(self.model):
            output = self.run(
                input_ids=input_ids, use_cache=False, return_dict=True, **(extras or {})
            )
            logits: Tensor = output.logits
            return logits
        logit_slots = logit_slots or input_ids.shape
        keywords = {}
        if self._targets_keyword:
            # Any targets will do, since the loss is not read.
            keywords[self._targets_keyword] = input_ids.new_zeros(logit_slots)
        found = _logits_in(self.run(input_ids, **keywords))
        if not _has_shape(found, logit_slots):
            raise _no_logits_error(found, input_ids)
        return cast(Tensor, found)

    def run_two_tokens(self, logit_slots: tuple[int, ...] | None = None) -> Tensor:
        """Make the smallest pass that every model takes, and give its logits."""
        input_ids = self._two_tokens()
        extras = {"attention_mask": torch.ones_like(input_ids)}
        if is_encoder_decoder(getattr(self.model, "config", None)):
            extras["decoder_input_ids"] = input_ids
        return self.logits(input_ids, extras, logit_slots)

    @cached_property
    def vocabulary(self) -> int:
        """The number of tokens that the model knows."""
        if is_transformers_model(self.model):
            return int(self.model.get_input_embeddings().weight.shape[0])
        with torch.no_grad():
            return self.run_two_tokens().shape[-1]

    @cached_property
    def _targets_keyword(self) -> str | None:
        """The keyword of the targets, if the module needs them to give every position's logits.

        Without them, nanoGPT gives only the last position's.
        """
        parameters = inspect.signature(self.model.forward).parameters
        keyword = next((name for name in _TARGETS_KEYWORDS if name in parameters), None)
        if keyword is None or parameters[keyword].default is inspect.Parameter.empty:
            return keyword
        input_ids = self._two_tokens()
        with torch.no_grad():
            without_targets = _logits_in(self.run(input_ids))
        return None if _has_shape(without_targets, input_ids.shape) else keyword

    def _two_tokens(self) -> Tensor:
        return torch.zeros((1, 2), dtype=torch.long, device=device_of(self.model))


def _logits_in(output: Any) -> Any:
    if isinstance(output, dict):
        return output.get("logits")
    if isinstance(output, tuple | list):
        # A loss may stand before the logits.
        starts_with_loss = isinstance(output[0], Tensor) and output[0].ndim == 0
        return output[1] if starts_with_loss and len(output) > 1 else output[0]
    return getattr(output, "logits", output)


def _has_shape(logits: Any, logit_slots: tuple[int, ...]) -> bool:
    return isinstance(logits, Tensor) and logits.ndim == 3 and logits.shape[:2] == logit_slots


def _no_logits_error(found: Any, input_ids: Tensor) -> InputError:
    got = f"shape {tuple(found.shape)}" if isinstance(found, Tensor) else repr(type(found))
    return InputError(
        f"For token ids of shape {tuple(input_ids.shape)} the module returned {got}. Scoring "
        "needs the logits of every position, not only the last position's: wrap the module "
        "so that it returns (batch, length, vocabulary)."
    )
