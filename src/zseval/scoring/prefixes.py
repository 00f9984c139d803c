"""The prefixes that token requests share with each other, and so what each request costs."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import compress, count
from operator import ne
from typing import NamedTuple

from zseval.types import Sketching, TokenRequest, Tokens

_STRIDE = 64  # elements that are compared at once


class TokenSequence(NamedTuple):
    """A request as a model reads it. Sorted sequences share the most with their neighbours."""

    source: Tokens  # the encoder's input; empty for a causal model
    inputs: Tokens
    targets: Tokens  # predicted by the last len(targets) inputs
    request_index: int
    sketching: Sketching | None = None

    @property
    def first_predictor(self) -> int:
        """The position of the input that predicts the first target."""
        return len(self.inputs) - len(self.targets)

    @property
    def length(self) -> int:
        """The tokens that go into the model, when this sequence is scored alone."""
        return len(self.source) + len(self.inputs)

    @property
    def request(self) -> TokenRequest:
        context = self.source or self.inputs[: self.first_predictor + 1]
        return TokenRequest(context, self.targets, self.sketching)


def sorted_sequences(
    requests: Sequence[TokenRequest], indices: Iterable[int], decoder_start: int | None
) -> list[TokenSequence]:
    """Turn the chosen requests into sorted sequences. A causal model has no `decoder_start`."""
    sequences = []
    for index in indices:
        request = requests[index]
        if decoder_start is None:
            source: Tokens = ()
            inputs = request.causal_input
        else:
            source = request.context
            inputs = (decoder_start, *request.continuation[:-1])
        sequences.append(
            TokenSequence(source, inputs, request.continuation, index, request.sketching)
        )
    return sorted(sequences)


def longest_of(sequences: Iterable[TokenSequence]) -> TokenSequence:
    return max(sequences, key=lambda sequence: (len(sequence.source), len(sequence.inputs)))


def starting_at_longest(sequences: Sequence[TokenSequence]) -> list[TokenSequence]:
    """Bring the longest of sorted sequences to the front, and with it those that share most of it.

    That is another walk through the same prefix tree, so neighbours share as much as before.
    """
    longest = longest_of(sequences)
    if longest.source:  # an encoder's inputs share nothing, and their paths sort them by length
        return list(sequences)
    return sorted(sequences, key=lambda sequence: -common_prefix(sequence.inputs, longest.inputs))


def common_prefix(first: Sequence[object], second: Sequence[object]) -> int:
    """Count the leading elements that are the same in both."""
    length = min(len(first), len(second))
    # Slices and these iterators compare in C. A Python loop would be slow over millions of tokens.
    start = 0
    if length > _STRIDE:
        while start < length and first[start : start + _STRIDE] == second[start : start + _STRIDE]:
            start += _STRIDE
        first, second = first[start:], second[start:]
    positions_that_differ = compress(count(start), map(ne, first, second))
    return next(positions_that_differ, length)


def added_tokens(sequences: Iterable[TokenSequence]) -> Iterator[int]:
    """Count the tokens that each sorted sequence adds to those before it.

    The counts add up to the number of distinct tokens.
    """
    previous = TokenSequence(source=(), inputs=(), targets=(), request_index=-1)
    for sequence in sequences:
        if sequence.source == previous.source:
            yield len(sequence.inputs) - common_prefix(previous.inputs, sequence.inputs)
        else:
            yield sequence.length
        previous = sequence


def token_costs(requests: Sequence[TokenRequest], is_encoder_decoder: bool) -> list[int]:
    """Give `added_tokens` in the order of the requests."""
    decoder_start = 0 if is_encoder_decoder else None  # any token would give the same counts
    sequences = sorted_sequences(requests, range(len(requests)), decoder_start)
    costs = [0] * len(requests)
    for sequence, cost in zip(sequences, added_tokens(sequences), strict=True):
        costs[sequence.request_index] = cost
    return costs
