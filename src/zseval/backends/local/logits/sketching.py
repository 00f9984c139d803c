"""From logits to a sketch, or to the distance from a base's. scoring/sketch.py has the method."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from zseval.backends.local.rows import Integers
from zseval.backends.local.transfers import upload
from zseval.scoring.prefixes import TokenSequence
from zseval.scoring.sketch import (
    DEPARTURE,
    IMPOSSIBLE,
    SKETCH,
    TOP_COUNT,
    divergences,
    random_numbers,
)

ROWS_AT_ONCE = 128  # whose logits are held for the whole vocabulary


def _log_softmax(logits: Tensor, least_width: int) -> Tensor:
    """Give finite log-probabilities, with impossible tokens added up to the width."""
    shifted = logits.float() - logits.amax(-1, keepdim=True).float()
    logprobs = shifted.sub_(shifted.exp().sum(-1, keepdim=True).log()).clamp_(min=IMPOSSIBLE)
    missing = least_width - logits.shape[1]
    return functional.pad(logprobs, (0, missing), value=IMPOSSIBLE) if missing > 0 else logprobs


def _sketch_of(logits: Tensor, numbers: NDArray[np.float32]) -> NDArray[Any]:
    logprobs = _log_softmax(logits, least_width=TOP_COUNT + 1)
    top_tokens = logprobs.topk(TOP_COUNT).indices

    # Lay the other tokens' probabilities end to end, and see where each random number falls.
    tail = logprobs.scatter(1, top_tokens, -torch.inf)
    ends = tail.sub_(tail.amax(-1, keepdim=True)).exp_().cumsum_(-1)
    points = upload(numbers, logits.device) * ends[:, -1:]
    drawn_tokens = torch.searchsorted(ends, points, right=True).clamp_(max=ends.shape[1] - 1)

    tokens = torch.cat([top_tokens, drawn_tokens], dim=1)
    sketch = np.empty(len(logits), SKETCH)
    sketch["tokens"] = tokens.cpu().numpy()
    sketch["logprobs"] = logprobs.gather(1, tokens).cpu().numpy()
    return sketch


def _departures_from(base: NDArray[Any], logits: Tensor) -> NDArray[Any]:
    logprobs = _log_softmax(logits, least_width=int(base["tokens"].max()) + 1)
    tokens = upload(base["tokens"].astype(np.int64), logits.device)
    at_the_bases_tokens = logprobs.gather(1, tokens)
    highest, top_tokens = logprobs.max(-1)
    ties_with_the_bases_top = at_the_bases_tokens[:, 0] == highest
    top_tokens = torch.where(ties_with_the_bases_top, tokens[:, 0], top_tokens)

    departures = np.empty(len(logits), DEPARTURE)
    departures["divergence"] = divergences(base["logprobs"], at_the_bases_tokens.cpu().numpy())
    departures["top_token"] = top_tokens.cpu().numpy()
    return departures


class _SequenceReader:
    """Gathers what one sequence's `sketching` asks for, as its targets' logits come by."""

    def __init__(self, sequence: TokenSequence, rows: Integers) -> None:
        assert sequence.sketching is not None
        base = sequence.sketching.base
        self._rows = rows
        self._base = None if base is None else np.frombuffer(base, SKETCH)
        self._numbers = random_numbers(sequence.targets)
        self.by_token = np.zeros(len(rows), SKETCH if base is None else DEPARTURE)

    def read(self, logits: Tensor, first_row: int) -> None:
        is_here = (first_row <= self._rows) & (self._rows < first_row + len(logits))
        all_places = np.flatnonzero(is_here)
        for start in range(0, len(all_places), ROWS_AT_ONCE):
            places = all_places[start : start + ROWS_AT_ONCE]
            picked = logits[upload(self._rows[places] - first_row, logits.device)]
            if self._base is None:
                self.by_token[places] = _sketch_of(picked, self._numbers[places])
            else:
                self.by_token[places] = _departures_from(self._base[places], picked)


class Sketcher:
    """Serves those of some sequences that ask for sketching."""

    def __init__(self, sequences: Sequence[TokenSequence], target_rows: Integers) -> None:
        """`target_rows` says which row of the logits predicts each target of each sequence."""
        self._readers = {}
        start = 0
        for sequence in sequences:
            end = start + len(sequence.targets)
            if sequence.sketching:
                reader = _SequenceReader(sequence, target_rows[start:end])
                self._readers[sequence.request_index] = reader
            start = end

    @property
    def has_work(self) -> bool:
        return bool(self._readers)

    def read(self, logits: Tensor, first_row: int) -> None:
        """Take in some consecutive rows, for the whole vocabulary. It leaves them as they are."""
        for reader in self._readers.values():
            reader.read(logits, first_row)

    def by_token(self, request_index: int) -> bytes:
        reader = self._readers.get(request_index)
        return b"" if reader is None else reader.by_token.tobytes()
