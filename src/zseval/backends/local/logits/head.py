"""The head is the model's last layer, which makes the logits. Compute only those that are read.

A long input's logits would take many times the memory of all else, so they never exist at once:
- Where the head is a plain matrix, the model runs without it. We then multiply the head's inputs by
  one slice of the vocabulary at a time.
- Any other head is left to the model, which is given a group of slots at a time.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn

from zseval.backends.local.batches import Batch, Predictions
from zseval.backends.local.caller import Caller
from zseval.backends.local.folds.survey import Survey, survey
from zseval.backends.local.layers.products import Product, float32_product, without_autocast
from zseval.backends.local.logits.log_softmax import PendingScores, Slices, score_logits
from zseval.backends.local.logits.logit_transform import LogitTransform, observed_transform
from zseval.backends.local.logits.sketching import ROWS_AT_ONCE
from zseval.backends.local.rows import Integers
from zseval.backends.local.transfers import upload
from zseval.models.architectures import is_stock, is_transformers_model
from zseval.models.sharding import is_sharded
from zseval.patches import replaced

# The tokens in a slice of the vocabulary. On a CPU, a slice's logits should stay in the cache.
CPU_SLICE = 1024
GPU_SLICE = 16_384
SLOTS_PER_SLICE = 4096
MAX_LOGITS = 1 << 26  # at once, where the head cannot be sliced: 256 MB in float32

Forward = Callable[[], Tensor]  # runs the model on a batch, and gives its logits
# Takes what was about to go into the head, and gives what goes into it instead.
InputSwap = Callable[[Tensor], Tensor]


def named_head(model: Any) -> Any:
    """Give the module that a model names as its head, or None."""
    return model.get_output_embeddings() if is_transformers_model(model) else None


def is_plain_matrix(head: Any) -> bool:
    """Say whether the head is just its weights, and not wrapped, quantised or offloaded."""
    return type(head) is nn.Linear and not head.weight.is_meta


def sliced_products(weight: Tensor, bias: Tensor | None) -> list[Product]:
    """Cut a head into slices of the vocabulary, each of which gives float32 logits."""
    size = CPU_SLICE if weight.is_cpu else GPU_SLICE
    weights = weight.detach().split(size)
    biases = [None] * len(weights) if bias is None else bias.detach().split(size)
    return list(map(float32_product, weights, biases))


def max_logit_rows(vocabulary: int) -> int:
    """Count the slots whose logits, for the whole vocabulary, may be in memory at once."""
    return max(1, MAX_LOGITS // vocabulary)


def logits_in_groups(
    run_batch: Callable[[InputSwap], Tensor],
    run_again: Callable[[InputSwap, int], Tensor],
    group_size: int,
) -> Iterator[Slices]:
    """Have a model make the logits of a batch's needed slots, for one group of them at a time.

    `run_batch` is the real pass. The swap gets the needed slots' inputs to the head, as (1, slots,
    features), and lets only the first group through. For each later group, `run_again` runs the
    model on two tokens, and the swap puts the group, whose size is given, in their place. So the
    model still does all that it does to its logits.
    """
    inputs_by_call: list[Tensor] = []  # some models call their head more than once

    def first_group(inputs: Tensor) -> Tensor:
        inputs_by_call.append(inputs)
        return inputs[:, :group_size]

    def later_group(start: int) -> Tensor:
        groups = [inputs[:, start : start + group_size] for inputs in inputs_by_call]
        return run_again(lambda _: groups.pop(0), groups[0].shape[1])

    yield [run_batch(first_group)[0]]
    for start in range(group_size, inputs_by_call[0].shape[1], group_size):
        yield [later_group(start)[0]]


def score_all_logits(batch: Predictions, logits: Tensor, width: int) -> PendingScores:
    """Score a batch on a model that cannot but give every slot's logits."""
    group_size = max_logit_rows(logits.shape[-1])
    starts = range(0, len(batch.needed), group_size)
    groups = (batch.needed[start : start + group_size] for start in starts)
    slices_by_group = ([_at_slots(logits, width, slots)] for slots in groups)
    return score_logits([batch], slices_by_group, group_size)


def _at_slots(states: Tensor, width: int, slots: Integers) -> Tensor:
    """Pick some slots of (rows, positions, features), by their indices in the flattened grid."""
    # Counted from the right, since prompt tuning puts virtual tokens on the left.
    flat = states[:, -width:].flatten(0, 1)
    return flat.index_select(0, upload(slots, flat.device))


class Head:
    """Turns forward passes into scores."""

    def __init__(self, caller: Caller, known_matrix: nn.Linear | None = None) -> None:
        """Take the head that the model names, or a layer that was found to be a plain matrix."""
        self._caller = caller
        self._layer = known_matrix or named_head(caller.model)
        # The layer, if its weights can be read. A sharded model's are whole only while it runs.
        self.module: Any = None if is_sharded(caller.model) else self._layer
        # Code that we do not know may do anything around its head.
        is_stock_matrix = is_stock(caller.model) and is_plain_matrix(self.module)
        self._may_be_sliced = is_stock_matrix or known_matrix is not None

    @cached_property
    def survey(self) -> Survey:
        """What watching the model shows: for a bare module, the only way to find its head.

        It must first be read while the model has no stand-ins.
        """
        return survey(self._caller)

    @property
    def is_sliced(self) -> bool:
        """Whether we do the head's work, in slices of the vocabulary."""
        return self._transform is not None

    @cached_property
    def can_skip_slots(self) -> bool:
        """Whether the model is known to call its head, which can then be given fewer slots."""
        if self._layer is None:
            return False
        if self.is_sliced:
            return True
        calls = []
        with self._layer.register_forward_pre_hook(lambda *_: calls.append(True)):
            self._caller.run_two_tokens()
        return bool(calls)

    @property
    def max_targets(self) -> float:
        """The most targets whose logits one pass gives. More of them need further passes."""
        return math.inf if self.is_sliced else max_logit_rows(self._caller.vocabulary)

    def score_pass(self, forward: Forward, batch: Batch) -> PendingScores:
        """Run the model on a batch, and score it."""
        if self.is_sliced:
            return self.score_inputs([batch], [self.inputs_at(forward, batch.width, batch.needed)])
        if not self.can_skip_slots:
            return score_all_logits(batch, forward(), batch.width)

        def run_batch(swap: InputSwap) -> Tensor:
            def swap_needed(inputs: Tensor) -> Tensor:
                return swap(_at_slots(inputs, batch.width, batch.needed)[None])

            with self._inputs_swapped(swap_needed):
                return forward()

        group_size = max_logit_rows(self._caller.vocabulary)
        groups = logits_in_groups(run_batch, self._run_again, group_size)
        return score_logits([batch], groups, group_size)

    def inputs_at(self, forward: Callable[[], Any], width: int, slots: Integers) -> Tensor:
        """Run the model without its head, and give what some slots would have put into it."""
        picked: list[Tensor] = []
        with self.turned_off(lambda inputs: picked.append(_at_slots(inputs, width, slots))):
            forward()
        return picked[0]

    def score_inputs(
        self, batches: Sequence[Predictions], inputs: Sequence[Tensor]
    ) -> PendingScores:
        """Score batches from their needed slots' inputs to the head.

        Given several small batches, it reads the head's weights only once.
        """
        all_inputs = torch.cat(list(inputs))
        if not self.is_sliced:
            group_size = max_logit_rows(self._caller.vocabulary)
            groups = map(self._logits_by_model, all_inputs.split(group_size))
            return score_logits(batches, groups, group_size)
        # A sketch needs each row's slices all at once, so it takes few rows at a time.
        is_sketched = any(sequence.sketching for batch in batches for sequence in batch.sequences)
        group_size = ROWS_AT_ONCE if is_sketched else SLOTS_PER_SLICE
        logit_slices = partial(self._logit_slices, self._products)
        with without_autocast(all_inputs):
            slices_by_group = map(logit_slices, all_inputs.split(group_size))
            return score_logits(batches, slices_by_group, group_size)

    def turned_off(
        self, take_inputs: Callable[[Tensor], Any] | None = None
    ) -> AbstractContextManager[None]:
        """Make the head compute nothing. `take_inputs` is called with what goes into it."""
        width = getattr(self.module, "out_features", self._caller.vocabulary)

        def forward(inputs: Tensor) -> Tensor:
            if take_inputs:
                take_inputs(inputs)
            return inputs.new_zeros((1, 1, width))

        return replaced(self.module, "forward", forward)

    # A head that is left to the model

    @contextmanager
    def _inputs_swapped(self, swap: InputSwap) -> Iterator[None]:
        with self._layer.register_forward_pre_hook(lambda _, arguments: swap(arguments[0])):
            yield

    def _run_again(self, swap: InputSwap, slot_count: int) -> Tensor:
        with self._inputs_swapped(swap):
            return self._caller.run_two_tokens(logit_slots=(1, slot_count))

    def _logits_by_model(self, inputs: Tensor) -> Slices:
        return [self._run_again(lambda _: inputs[None], len(inputs))[0]]

    # A head whose work we do

    @cached_property
    def _transform(self) -> LogitTransform | None:
        if not self._may_be_sliced:
            return None
        run_model = partial(self._caller.run_two_tokens, logit_slots=(1, 1))
        return observed_transform(self.module, run_model)

    @cached_property
    def _products(self) -> list[Product]:
        assert self._transform is not None
        width = self._transform.width
        bias = None if self.module.bias is None else self.module.bias[:width]
        return sliced_products(self.module.weight[:width], bias)

    def _logit_slices(self, products: Sequence[Product], inputs: Tensor) -> Slices:
        assert self._transform is not None
        inputs = inputs.to(self.module.weight.device)
        for product in products:
            yield self._transform.apply_in_place(product(inputs))
