"""From a forward pass to its targets' log-probabilities, in float32 and bounded memory."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from zseval.backends.local.batches import Batch, Integers, scores_by_request
from zseval.backends.local.caller import Caller
from zseval.backends.local.folds.survey import Survey, survey
from zseval.backends.local.products import (
    Product,
    float32_product,
    without_autocast,
)
from zseval.models.architectures import (
    device_of,
    is_encoder_decoder,
    is_stock,
    is_transformers_model,
)
from zseval.models.sharding import is_sharded
from zseval.patches import replaced
from zseval.types import Score

# Vocabulary rows per slice. On a CPU a slice's logits should stay in the cache.
CPU_SLICE = 1024
GPU_SLICE = 16_384
MAX_LOGITS = 1 << 26  # per batch, where the head cannot be sliced: 256 MB in float32
_LOG2_E = math.log2(math.e)
# A cap leaves the tiny logit as it is, so that shows the scale. The huge one shows the cap.
_TINY_LOGIT = 2.0**-20
_HUGE_LOGIT = 2.0**40

Forward = Callable[[], Tensor]  # runs the model on a batch, and gives its logits


class Finish(NamedTuple):
    """What a model does to its head's output: Granite and Cohere scale it, and Gemma caps it."""

    scale: float = 1.0
    cap: float | None = None
    width: int | None = None  # the logits that it keeps, where the head is padded past them

    def apply_(self, logits: Tensor) -> Tensor:
        if self.cap:
            return logits.mul_(self.scale / self.cap).tanh_().mul_(self.cap)
        if self.scale != 1:
            return logits.mul_(self.scale)
        return logits


def output_head(model: Any) -> Any:
    """Give the module that makes the logits, or None if it is not named or cannot be read."""
    if not is_transformers_model(model) or is_sharded(model):
        return None
    return model.get_output_embeddings()


def is_plain_matrix(head: Any) -> bool:
    """Say whether the head is just its weights, and not wrapped, quantised or offloaded."""
    return type(head) is nn.Linear and not head.weight.is_meta


def sliced_products(weight: Tensor, bias: Tensor | None) -> list[Product]:
    """Cut a head into slices of the vocabulary, each of which gives float32 logits."""
    size = CPU_SLICE if weight.is_cpu else GPU_SLICE
    weights = weight.detach().split(size)
    biases = [None] * len(weights) if bias is None else bias.detach().split(size)
    return list(map(float32_product, weights, biases))


def _observed_finish(caller: Caller, head: nn.Linear) -> Finish | None:
    """Hand the model made-up logits, and see what it returns. None if it is no scale or cap."""
    made_up = torch.linspace(-90, 90, len(head.weight), device=head.weight.device)
    made_up[0] = _TINY_LOGIT
    made_up[1] = _HUGE_LOGIT
    input_ids = torch.zeros((1, 2), dtype=torch.long, device=device_of(caller.model))
    extras = {"attention_mask": torch.ones_like(input_ids)}
    if is_encoder_decoder(getattr(caller.model, "config", None)):
        extras["decoder_input_ids"] = input_ids
    with torch.no_grad(), replaced(head, "forward", lambda _: made_up.clone()[None, None]):
        returned = caller.logits(input_ids, extras, logit_slots=(1, 1))[0, 0].to(made_up)
    width = len(returned)
    if width > len(made_up):
        return None
    scale = float(returned[0]) / _TINY_LOGIT
    largest = float(returned[1])
    is_capped = largest < scale * _HUGE_LOGIT / 2
    finish = Finish(scale, largest if is_capped else None, width)
    explains_all = torch.allclose(finish.apply_(made_up[:width]), returned, rtol=1e-6, atol=1e-5)
    return finish if explains_all else None


class Head:
    """Computes logits only where they are read, and if it can, in slices of the vocabulary."""

    def __init__(self, caller: Caller, known_matrix: nn.Linear | None = None) -> None:
        """Take the head that the model names, or a layer that was found to be a plain one."""
        self._caller = caller
        self.module = known_matrix or output_head(caller.model)
        # Code that we do not know may do anything around its head.
        is_stock_matrix = is_stock(caller.model) and is_plain_matrix(self.module)
        self._may_be_sliced = is_stock_matrix or known_matrix is not None

    @cached_property
    def survey(self) -> Survey:
        """What watching the model shows: for a bare module, the only way to find its head.

        It must first be read while the model has no stand-ins.
        """
        return survey(self._caller)

    @cached_property
    def _finish(self) -> Finish | None:
        if self._may_be_sliced:
            return _observed_finish(self._caller, self.module)
        return None

    @cached_property
    def _slices(self) -> list[Product]:
        width = self._finish.width if self._finish else None
        bias = None if self.module.bias is None else self.module.bias[:width]
        return sliced_products(self.module.weight[:width], bias)

    @property
    def is_sliced(self) -> bool:
        return self._finish is not None

    @property
    def max_targets(self) -> float:
        """The most targets that a batch may have."""
        return math.inf if self.is_sliced else max_logit_rows(self._caller.vocabulary)

    def skipped(self, watch: Callable[[Tensor], Any] | None = None) -> AbstractContextManager[None]:
        """Let the model run with no head. `watch` is given what would have gone into it."""
        width = getattr(self.module, "out_features", self._caller.vocabulary)

        def forward(hidden: Tensor) -> Tensor:
            if watch:
                watch(hidden)
            return hidden.new_zeros((1, 1, width))

        return replaced(self.module, "forward", forward)

    def read(self, forward: Forward, batch: Batch) -> Tensor:
        """Run the model, and give what `score` needs of the slots that predict a target.

        That is the head's input if the head is sliced, and otherwise the logits.
        """
        selections: list[Tensor] = []

        def select_needed(states: Tensor) -> Tensor:
            # Counted from the right, since prompt tuning puts virtual tokens on the left.
            width = batch.tokens.shape[1]
            flat = states[:, -width:].flatten(0, 1)
            needed = torch.as_tensor(batch.needed, device=flat.device)
            selections.append(flat.index_select(0, needed))
            return selections[0][None]

        if self.is_sliced:
            with self.skipped(watch=select_needed):
                forward()
            return selections[0]
        if self.module is None:
            logits = forward()
        else:
            with self.module.register_forward_pre_hook(lambda _, args: select_needed(args[0])):
                logits = forward()
        if not selections:  # the model has not called the head, so these are every slot's logits
            logits = select_needed(logits)
        return logits[0]

    def score(self, batches: Sequence[Batch], states: Sequence[Tensor]) -> list[Score]:
        """Score what `read` gave. Given several small batches, it reads the weights only once."""
        all_states = torch.cat(list(states))
        with without_autocast(all_states):
            return score_logits(batches, self._logit_slices(all_states))

    def _logit_slices(self, states: Tensor) -> Iterator[Tensor]:
        if self._finish is None:
            yield states.float()
            return
        states = states.to(self.module.weight.device)
        for product in self._slices:
            yield self._finish.apply_(product(states))


def max_logit_rows(vocabulary: int) -> int:
    """Count the slots whose logits may be in memory at once."""
    return max(1, MAX_LOGITS // vocabulary)


def score_logits(batches: Sequence[Batch], logit_slices: Iterable[Tensor]) -> list[Score]:
    """Score batches from their needed slots' float32 logits, which it overwrites.

    Each slice has a row for each needed slot of each batch, and the next part of the vocabulary.
    """
    target_rows = []
    first_row = 0
    for batch in batches:
        target_rows.append(first_row + batch.target_rows)
        first_row += len(batch.needed)
    targets = np.concatenate([batch.targets for batch in batches])
    logprobs, is_greedy = _log_softmax_at(logit_slices, np.concatenate(target_rows), targets)
    readings = [reading for batch in batches for reading in batch.readings]
    return scores_by_request(readings, logprobs.cpu().numpy(), is_greedy.cpu().numpy())


def _log_softmax_at(
    logit_slices: Iterable[Tensor], target_rows: Integers, targets: Integers
) -> tuple[Tensor, Tensor]:
    """Give each target's log-probability, and whether no token in its row is more likely."""
    # In sorted order, the targets that fall in one slice stand together.
    order = np.argsort(targets, kind="stable")
    sorted_targets = targets[order]
    target_logits, slice_peaks, slice_sums = [], [], []
    slice_start = 0
    for logits in logit_slices:
        if slice_start == 0:  # only now is the device known
            rows = torch.as_tensor(target_rows[order], device=logits.device)
            columns = torch.as_tensor(sorted_targets, device=logits.device)
        slice_end = slice_start + logits.shape[1]
        first, last = np.searchsorted(sorted_targets, [slice_start, slice_end])
        target_logits.append(logits[rows[first:last], columns[first:last] - slice_start])
        peak = logits.amax(-1, keepdim=True)
        # This is exp(logits - peak). On a CPU, torch's exp2 is faster than its exp.
        exponentials = logits.sub_(peak).mul_(_LOG2_E).exp2_()
        slice_peaks.append(peak)
        slice_sums.append(exponentials.sum(-1, keepdim=True))
        slice_start = slice_end

    # Bring each slice's sum to the scale of its row's highest logit.
    peaks = torch.cat(slice_peaks, dim=-1)
    highest = peaks.amax(-1)
    sums = torch.cat(slice_sums, dim=-1) * (peaks - highest[:, None]).exp()
    log_totals = sums.sum(-1).log()

    below_highest = torch.cat(target_logits) - highest[rows]
    logprobs = below_highest - log_totals[rows]
    original_order = torch.as_tensor(np.argsort(order), device=logprobs.device)
    return logprobs[original_order], (below_highest == 0)[original_order]
