"""What token requests share with each other, and so what each costs."""

from collections.abc import Iterable, Sequence
from itertools import compress, count
from operator import ne
from typing import NamedTuple

from zseval.types import TokenRequest, Tokens


class Reading(NamedTuple):
    """A request as a model reads it. Sorted entries share the most with their neighbours."""

    source: Tokens  # the encoder's input; empty for a causal model
    inputs: Tokens
    targets: Tokens  # predicted by the last len(targets) inputs
    request: int

    @property
    def first_predictor(self) -> int:
        return len(self.inputs) - len(self.targets)


def sorted_entries(
    requests: Sequence[TokenRequest], indices: Iterable[int], decoder_start: int | None
) -> list[Reading]:
    def entry(index: int) -> Reading:
        request = requests[index]
        if decoder_start is None:
            return Reading((), request.causal_input, request.continuation, index)
        inputs = (decoder_start, *request.continuation[:-1])
        return Reading(request.context, inputs, request.continuation, index)

    return sorted(map(entry, indices))


def common_prefix(first: Sequence[object], second: Sequence[object]) -> int:
    return next(compress(count(), map(ne, first, second)), min(len(first), len(second)))


def token_costs(requests: Sequence[TokenRequest], is_encoder_decoder: bool) -> list[int]:
    """The tokens that each request adds to those sorted before it. Their sum is the distinct."""
    costs = [0] * len(requests)
    last = Reading((), (), (), -1)
    for entry in sorted_entries(requests, range(len(requests)), 0 if is_encoder_decoder else None):
        is_new = entry.source != last.source
        saved = -len(entry.source) if is_new else common_prefix(last.inputs, entry.inputs)
        costs[entry.request], last = len(entry.inputs) - saved, entry
    return costs
