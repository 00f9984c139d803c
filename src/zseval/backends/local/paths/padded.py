"""The general path: ordinary batches, padded on the right, through the model's own forward pass."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from zseval.backends.local.batches import Batch, pack_batches
from zseval.backends.local.paths.path import Computed, ScoringPath
from zseval.backends.local.rows import longest_first, separate_rows
from zseval.scoring.prefixes import TokenSequence


class PaddedPath(ScoringPath):
    name = "padded"
    slow_notice = "Using padded batches, which are slower"

    def score(self, sequences: Sequence[TokenSequence], budget: int) -> Iterator[Computed]:
        if not self.head.can_skip_slots:  # every slot gets logits
            budget = int(min(budget, self.head.max_targets))
        rows = longest_first(separate_rows(sequences, max_slots=None))
        for batch in pack_batches(rows, budget, self.head.max_targets):
            yield self._score_batch(batch)

    def _score_batch(self, batch: Batch) -> Computed:
        extras = {}
        token_count = batch.tokens.size
        if batch.rows[0].source:
            inputs, lengths = batch.sources()
            extras["decoder_input_ids"] = self.tensor(batch.tokens)
            token_count += inputs.size
        else:
            inputs, lengths = batch.tokens, batch.lengths
        is_real = np.arange(inputs.shape[1]) < lengths[:, None]
        extras["attention_mask"] = self.tensor(is_real).long()
        forward = partial(self.caller.logits, self.tensor(inputs), extras)
        return Computed(self.head.score_pass(forward, batch), token_count)
