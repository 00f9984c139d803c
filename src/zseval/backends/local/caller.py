"""Call any model: one of transformers', or a user's own module."""

import inspect
import logging
from functools import cached_property
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor
from torch.nn import functional

from zseval.backends.local.batches import SHORTEST_INPUT, rounded_up
from zseval.backends.local.buffers import buffer_holders, buffers_kept
from zseval.errors import InputError, OutOfMemoryError, ZsevalError, first_line
from zseval.models.architectures import (
    device_of,
    is_encoder_decoder,
    is_transformers_model,
)
from zseval.models.failures import is_out_of_memory

log = logging.getLogger(__name__)

_TARGETS_KEYWORDS = ("targets", "target", "labels", "y")
_ODD_LENGTH = 3
_LENGTH_STEPS = tuple(2**power for power in range(11))


class _Signature(NamedTuple):
    """What a bare module takes and gives."""

    targets_keyword: str | None  # if it needs targets to give every position's logits
    length_step: int  # an input's length must be a multiple of this, as with block masks
    vocabulary: int


class Caller:
    """Knows what a model's forward pass takes, and where its output has the logits."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self._buffer_holders = buffer_holders(model)

    def run(self, *arguments: Any, **keywords: Any) -> Any:
        """Make one forward pass. Nothing else in the engine calls the model."""
        with buffers_kept(self._buffer_holders):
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
            inputs = {"attention_mask": torch.ones_like(input_ids), **(extras or {})}
            output = self.run(input_ids=input_ids, use_cache=False, return_dict=True, **inputs)
            logits: Tensor = output.logits
            return logits
        length = input_ids.shape[1]
        padding = rounded_up(max(length, SHORTEST_INPUT), self._signature.length_step) - length
        if padding == 0:
            return self._bare_logits(input_ids, logit_slots or input_ids.shape)
        padded_ids = functional.pad(input_ids, (0, padding))
        return self._bare_logits(padded_ids, padded_ids.shape)[:, :length]

    def _bare_logits(self, input_ids: Tensor, logit_slots: tuple[int, ...]) -> Tensor:
        found = self._run_bare(input_ids, self._signature.targets_keyword, logit_slots)
        if not _has_shape(found, logit_slots):
            raise _no_logits_error(found, input_ids)
        return cast(Tensor, found)

    def _run_bare(
        self, input_ids: Tensor, targets_keyword: str | None, logit_slots: tuple[int, ...]
    ) -> Any:
        keywords = {}
        if targets_keyword:
            # Any targets will do, since the loss is not read.
            keywords[targets_keyword] = input_ids.new_zeros(logit_slots)
        return _logits_in(self.run(input_ids, **keywords))

    def run_two_tokens(self, logit_slots: tuple[int, ...] | None = None) -> Tensor:
        """Make the smallest pass that every model takes, and give its logits."""
        input_ids = self._zeros(2)
        extras = {}
        if is_encoder_decoder(getattr(self.model, "config", None)):
            extras["decoder_input_ids"] = input_ids
        return self.logits(input_ids, extras, logit_slots)

    @cached_property
    def vocabulary(self) -> int:
        """The number of tokens that the model knows."""
        if is_transformers_model(self.model):
            return int(self.model.get_input_embeddings().weight.shape[0])
        return self._signature.vocabulary

    @cached_property
    def _signature(self) -> _Signature:
        """Find out what a bare module takes, by trying an odd length and then ever larger steps."""
        first_error = None
        for length_step in _LENGTH_STEPS:
            try:
                signature = self._try_length_step(length_step)
            except ZsevalError:
                raise
            except Exception as error:  # a module may refuse a length with any error
                if is_out_of_memory(error):
                    raise OutOfMemoryError from error
                first_error = first_error or error
                continue
            if length_step > 1:
                log.info(
                    "The module takes only multiples of %d tokens, so its inputs are padded.",
                    length_step,
                )
            return signature
        assert first_error is not None
        raise ZsevalError(
            f"The module failed on token ids of shape (1, {_ODD_LENGTH}), and on longer ones "
            f"({type(first_error).__name__}: {first_line(first_error)}). Wrap it so that it takes "
            "ids of the shape (batch, length), and returns (batch, length, vocabulary)."
        ) from first_error

    @torch.no_grad()
    def _try_length_step(self, length_step: int) -> _Signature:
        input_ids = self._zeros(_ODD_LENGTH if length_step == 1 else length_step)
        parameters = inspect.signature(self.model.forward).parameters
        keyword = next((name for name in _TARGETS_KEYWORDS if name in parameters), None)
        is_required = keyword and parameters[keyword].default is inspect.Parameter.empty
        # Without its optional targets, nanoGPT gives only the last position's logits.
        ways = [keyword] if is_required else list(dict.fromkeys([None, keyword]))
        for targets_keyword in ways:
            found = self._run_bare(input_ids, targets_keyword, input_ids.shape)
            if _has_shape(found, input_ids.shape):
                return _Signature(targets_keyword, length_step, found.shape[-1])
        raise _no_logits_error(found, input_ids)

    def _zeros(self, length: int) -> Tensor:
        return torch.zeros((1, length), dtype=torch.long, device=device_of(self.model))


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
