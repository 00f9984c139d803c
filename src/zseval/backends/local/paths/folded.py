"""The path for any causal module: padded batches, in which shared prefixes are computed once.

In a causal model, a slot's activations depend only on its prefix. So a layer that treats each slot
by itself need only compute the distinct ones. The rest of the model still sees whole rows at their
true positions, so its attention, windows and rotary tables need no change.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

import torch
from torch import Tensor

from zseval.backends.local.batches import Row
from zseval.backends.local.folds.fold import folded
from zseval.backends.local.folds.layout import FoldedBatch, folded_batches
from zseval.backends.local.folds.survey import Survey
from zseval.backends.local.head import max_logit_rows, score_logits
from zseval.backends.local.paths.path import Computed, ScoringPath
from zseval.scoring.prefixes import Reading

# The budget counts distinct slots. Attention and the residual stream hold all of them.
SLOTS_PER_BUDGET = 2


class FoldedPath(ScoringPath):
    name = "folded"

    @cached_property
    def _survey(self) -> Survey:
        found = self.head.survey
        if found.head is not None and not self._head_can_skip_slots(found):
            return found._replace(head=None)
        return found

    def _head_can_skip_slots(self, found: Survey) -> bool:
        """Try whether the model can do without some logits. One that reshapes them cannot."""
        readings = [Reading((), (0, 0, 0, token), (0, 0), token) for token in (0, 1)]
        batch = FoldedBatch(map(Row, readings))
        try:
            self._needed_logits(found, batch)
        except Exception:  # whatever the model raises, it needs them all
            return False
        return True

    def objection(self) -> str | None:
        return None if self._survey.parts else "none of its layers can be folded"

    def score(self, readings: Sequence[Reading], budget: int) -> Iterator[Computed]:
        max_targets = max_logit_rows(self.caller.vocabulary)
        max_slots = SLOTS_PER_BUDGET * budget
        if self._survey.head is None:  # every slot gets logits
            max_slots = min(max_slots, max_targets)
        for batch in folded_batches(readings, budget, max_slots, max_targets):
            scores = score_logits([batch], [self._needed_logits(self._survey, batch)])
            yield Computed(scores, len(batch.distinct))

    def _needed_logits(self, found: Survey, batch: FoldedBatch) -> Tensor:
        logit_slots = batch.tokens.shape if found.head is None else (1, len(batch.needed))
        input_ids = self.tensor(batch.tokens)
        # The padding comes after every real token, so it need not be masked.
        extras = {"attention_mask": torch.ones_like(input_ids)}
        with folded(found, batch, self.device):
            logits = self.caller.logits(input_ids, extras, logit_slots)
        if logits.shape[:2] != logit_slots:
            raise NotImplementedError("its logits are not those of its head")
        logits = logits.flatten(0, 1)
        if found.head is None:
            logits = logits[self.tensor(batch.needed).to(logits.device)]
        return logits.float()
