"""The general path: ordinary batches, padded on the right, through the model's own forward pass."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from zseval.backends.local.forward import call_for_logits
from zseval.backends.local.head import output_head
from zseval.backends.local.packing import Batch, longest_first, pack_batches, separate_rows
from zseval.backends.local.paths.path import Computed, ScoringPath
from zseval.scoring.sharing import Reading


class PaddedPath(ScoringPath):
    name = "padded"

    def score(self, entries: Sequence[Reading], budget: int) -> Iterator[Computed]:
        if output_head(self.model) is None:  # a bare module computes logits for every slot
            budget = int(min(budget, self.head.max_targets))
        rows = longest_first(separate_rows(entries, None))
        return map(self._score_batch, pack_batches(rows, budget, self.head.max_targets))

    def _score_batch(self, batch: Batch) -> Computed:
        has_source = bool(batch.rows[0].source)
        inputs, lengths = batch.sources() if has_source else (batch.tokens, batch.lengths)
        real = np.arange(inputs.shape[1]) < lengths[:, None]
        extras = {"attention_mask": self.tensor(real).long()}
        if has_source:
            extras["decoder_input_ids"] = self.tensor(batch.tokens)
        states = self.head.read(
            partial(call_for_logits, self.model, self.tensor(inputs), extras), batch
        )
        return Computed(
            self.head.score([batch], [states]), batch.tokens.size + has_source * inputs.size
        )
