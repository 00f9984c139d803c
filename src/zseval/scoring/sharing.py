"""What token requests share with each other, and so what each costs."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, compress, count, pairwise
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


def added_tokens(entries: Iterable[Reading]) -> Iterator[int]:
    """The tokens that each sorted entry adds to those before it. Their sum is the distinct."""
    for last, entry in pairwise(chain([Reading((), (), (), -1)], entries)):
        is_new = entry.source != last.source
        saved = -len(entry.source) if is_new else common_prefix(last.inputs, entry.inputs)
        yield len(entry.inputs) - saved


def token_costs(requests: Sequence[TokenRequest], is_encoder_decoder: bool) -> list[int]:
    """`added_tokens`, in the requests' own order."""
    entries = sorted_entries(requests, range(len(requests)), 0 if is_encoder_decoder else None)
    costs = dict(zip((entry.request for entry in entries), added_tokens(entries), strict=True))
    return [costs[index] for index in range(len(requests))]
