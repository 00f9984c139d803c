"""The path for any causal module: padded batches, in which shared prefixes are computed once.

In a causal model, a slot's activations depend only on its prefix. So whatever treats each slot by
itself need only compute the distinct ones. The model still seems to get whole rows at their true
positions, so its windows, its rotary tables and its mixing of tokens need no change.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn import functional

from zseval.backends.local.folds.fold import folded
from zseval.backends.local.folds.grid import Grid
from zseval.backends.local.folds.layout import FoldedBatch, folded_batches
from zseval.backends.local.folds.survey import Survey
from zseval.backends.local.folds.tensor import distinct_slots
from zseval.backends.local.logits.head import (
    Head,
    InputSwap,
    logits_in_groups,
    max_logit_rows,
    score_all_logits,
)
from zseval.backends.local.logits.log_softmax import PendingScores, score_logits
from zseval.backends.local.paths.path import Computed, ScoringPath
from zseval.models.sharding import is_sharded
from zseval.scoring.prefixes import TokenSequence


def _unchanged(inputs: Tensor) -> Tensor:
    return inputs


class FoldedPath(ScoringPath):
    """Activations stay folded from one layer to the next, and through torch's attention."""

    name = "folded"
    stays_folded = True
    # The budget counts distinct slots. What has to be spread holds all of a grid's.
    slots_per_budget = 8

    @cached_property
    def _survey(self) -> Survey:
        survey = self.head.survey
        if survey.head is not None and not self._head_can_skip_slots(survey):
            return survey._replace(head=None)
        return survey

    def _head_can_skip_slots(self, survey: Survey) -> bool:
        """Try whether the model can do without some logits. One that reshapes them cannot."""
        sequences = [TokenSequence((), (0, 0, 0, token), (0, 0), token) for token in (0, 1)]
        batch = FoldedBatch(sequences)
        try:
            self._run(survey, batch, logit_slots=(1, len(batch.needed)))
        except Exception:  # whatever the model raises, it needs them all
            return False
        return True

    @cached_property
    def _sliced_head(self) -> Head | None:
        """The head, if we can do its work: slices are faster than all the logits at once."""
        layer = self._survey.head
        if is_sharded(self.model):
            return None
        if not isinstance(layer, nn.Linear) or not _is_just_its_weights(layer):
            return None
        # On a GPU, float32 slices would be far slower than the model's half-precision product.
        if self._survey.has_half_precision_products and layer.weight.dtype == torch.float32:
            return None
        head = Head(self.caller, known_matrix=layer)
        try:
            return head if head.is_sliced else None
        except Exception:  # whatever the model raises, it needs its head's real output
            return None

    def objection(self) -> str | None:
        survey = self.head.survey
        if not survey.parts:
            return "none of its layers can be folded"
        if self.stays_folded and (reason := survey.sightings.needs_ordinary_tensors_because):
            return reason
        _ = self._sliced_head  # its trials must run now, while the model has no stand-ins
        return None

    def score(self, sequences: Sequence[TokenSequence], budget: int) -> Iterator[Computed]:
        head = self._sliced_head
        max_slots: float = self.slots_per_budget * budget
        max_targets = head.max_targets if head else max_logit_rows(self.caller.vocabulary)
        if self._survey.head is None:  # every slot gets logits
            max_slots = min(max_slots, max_targets)
        for batch in self.kept.results(folded_batches, sequences, budget, max_slots, max_targets):
            if head:
                scores = head.score_inputs([batch], [self._head_inputs(head, batch)])
            elif self._survey.head is not None:
                scores = self._score_by_models_head(batch)
            else:
                scores = score_all_logits(batch, self._run(self._survey, batch), len(batch.tokens))
            yield Computed(scores, len(batch.tokens))

    def _head_inputs(self, head: Head, batch: FoldedBatch) -> Tensor:
        """Run the model with no head, and give the needed slots' inputs to it."""
        inputs_by_call: list[Tensor] = []
        with head.turned_off(take_inputs=inputs_by_call.append):
            self._run(self._survey, batch, logit_slots=(1, 1))
        (inputs,) = inputs_by_call
        return inputs[0]

    def _score_by_models_head(self, batch: FoldedBatch) -> PendingScores:
        group_size = max_logit_rows(self.caller.vocabulary)

        def run_batch(swap: InputSwap) -> Tensor:
            slot_count = min(len(batch.needed), group_size)
            return self._run(self._survey, batch, (1, slot_count), swap)

        def run_again(swap: InputSwap, slot_count: int) -> Tensor:
            two_tokens = TokenSequence(source=(), inputs=(0, 0), targets=(0,), request_index=0)
            return self._run(self._survey, FoldedBatch([two_tokens]), (1, slot_count), swap)

        return score_logits([batch], logits_in_groups(run_batch, run_again, group_size), group_size)

    def _run(
        self,
        survey: Survey,
        batch: FoldedBatch,
        logit_slots: tuple[int, ...] | None = None,
        swap: InputSwap = _unchanged,
    ) -> Tensor:
        """Give a folded pass's logits, for `logit_slots` or else for each slot of the tree."""
        grid = Grid(batch, self.device)
        # The padding comes after every real token, so it need not be masked.
        with folded(survey, grid, swap, self.stays_folded):
            logits = self.caller.logits(grid.input_ids, logit_slots=logit_slots)
        if logits.shape[:2] != (logit_slots or grid.shape):
            raise NotImplementedError("its logits are not those of its head")
        return logits if logit_slots else distinct_slots(logits, grid)


class FoldedLayersPath(FoldedPath):
    """Only the slotwise layers are folded, and all else gets ordinary tensors."""

    name = "folded-layers"
    stays_folded = False
    slots_per_budget = 4


def _is_just_its_weights(layer: nn.Linear) -> bool:
    """Try whether a linear layer is a plain product. A subclass may scale or round on its way."""
    weight = layer.weight
    # A quantised or offloaded weight cannot be read from outside the forward pass.
    if type(weight) is not nn.Parameter or weight.is_meta:
        return False
    inputs = torch.linspace(-100, 100, 2 * layer.in_features).view(1, 2, -1).to(weight)
    outputs = layer.forward(inputs)
    expected = functional.linear(inputs, weight, layer.bias)
    return outputs.shape == expected.shape and torch.equal(outputs, expected)
