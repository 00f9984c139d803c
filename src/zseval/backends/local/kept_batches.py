"""An Evaluator asks the same of each model, so one call's batches serve the next."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, TypeVar

from zseval.scoring.prefixes import TokenSequence

AnyBatch = TypeVar("AnyBatch")

MOST_TOKENS = 1 << 25  # in the sequences whose batches are kept, which then take about 600 MB


class KeptBatches:
    def __init__(self) -> None:
        self._of_the_last_call: dict[Hashable, tuple[Hashable, list[Any]]] = {}
        self._of_this_call: dict[Hashable, tuple[Hashable, list[Any]]] = {}
        self._room_left = 0

    def start_call(self) -> None:
        """Forget what the last call did not use. Before the first call, nothing is kept."""
        self._of_the_last_call = self._of_this_call
        self._of_this_call = {}
        self._room_left = MOST_TOKENS

    def batches(
        self,
        make: Callable[..., Iterator[AnyBatch]],
        sequences: Sequence[TokenSequence],
        *limits: float,
    ) -> Iterator[AnyBatch]:
        """Yield what `make(sequences, *limits)` does."""
        token_count = sum(sequence.length for sequence in sequences)
        if token_count > self._room_left:
            yield from make(sequences, *limits)
            return
        key: Hashable = (make, tuple(sequences), limits)
        if kept := self._of_the_last_call.pop(key, None):
            key, batches = kept  # the old key shares its sequences with the batches
            yield from batches
        else:
            # Each is handed on as soon as it is made, so that a GPU need not wait for all.
            batches = []
            for batch in make(sequences, *limits):
                batches.append(batch)
                yield batch
        self._of_this_call[key] = (key, batches)
        self._room_left -= token_count
