"""The prefixes that token requests share with each other, and so what each request costs."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import compress, count
from operator import ne
from typing import NamedTuple

from zseval.types import TokenRequest, Tokens


class Reading(NamedTuple):
    """A request as a model reads it. Sorted readings share the most with their neighbours."""

    source: Tokens  # the encoder's input; empty for a causal model
    inputs: Tokens
    targets: Tokens  # predicted by the last len(targets) inputs
    request_index: int

    @property
    def first_predictor(self) -> int:
        """The position of the input that predicts the first target."""
        return len(self.inputs) - len(self.targets)


def sorted_readings(
    requests: Sequence[TokenRequest], indices: Iterable[int], decoder_start: int | None
) -> list[Reading]:
    """Turn the chosen requests into sorted readings. A causal model has no `decoder_start`."""
    readings = []
    for index in indices:
        request = requests[index]
        if decoder_start is None:
            source: Tokens = ()
            inputs = request.causal_input
        else:
            source = request.context
            inputs = (decoder_start, *request.continuation[:-1])
        readings.append(Reading(source, inputs, request.continuation, index))
    return sorted(readings)


def common_prefix(first: Sequence[object], second: Sequence[object]) -> int:
    """Count the leading elements that are the same in both."""
    # These iterators run in C. A Python loop would be slow over millions of tokens.
    differs = map(ne, first, second)
    positions_that_differ = compress(count(), differs)
    return next(positions_that_differ, min(len(first), len(second)))


def added_tokens(readings: Iterable[Reading]) -> Iterator[int]:
    """Count the tokens that each sorted reading adds to those before it.

    The counts add up to the number of distinct tokens.
    """
    previous = Reading(source=(), inputs=(), targets=(), request_index=-1)
    for reading in readings:
        if reading.source == previous.source:
            yield len(reading.inputs) - common_prefix(previous.inputs, reading.inputs)
        else:
            yield len(reading.source) + len(reading.inputs)
        previous = reading


def token_costs(requests: Sequence[TokenRequest], is_encoder_decoder: bool) -> list[int]:
    """Give `added_tokens` in the order of the requests."""
    decoder_start = 0 if is_encoder_decoder else None  # any token would give the same counts
    readings = sorted_readings(requests, range(len(requests)), decoder_start)
    costs = [0] * len(requests)
    for reading, cost in zip(readings, added_tokens(readings), strict=True):
        costs[reading.request_index] = cost
    return costs
