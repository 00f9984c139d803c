"""A few requests, scored at load, that show whether a model and a path can be trusted."""

import math
from collections.abc import Sequence

from zseval.errors import InputError
from zseval.types import TokenRequest, Tokens

_CONTEXT = (5, 17, 9, 23, 31, 12)
# The last option repeats the others' tokens: a model that can see them copies, and its score moves.
_OPTIONS = ((7, 11, 19, 13), (8, 13, 11, 19), (8, 21, 6), (29, 11, 19, 13))
# The same shapes in the same order, and the same last option.
_OTHER_OPTIONS = ((2, 3, 4, 2), (10, 14, 15, 16), (10, 18, 20), _OPTIONS[-1])
_WATCHED = len(_OPTIONS) - 1
SMALL_BUDGET = 10  # makes the tree go on twice from what an earlier batch left


def probe_requests(vocabulary: int, other_siblings: bool = False) -> list[TokenRequest]:
    """Several options after one context, then contexts that make a batch need padding."""
    offset = 1000 if vocabulary > 2000 else 0  # past the control and byte tokens

    def ids(tokens: Sequence[int]) -> tuple[int, ...]:
        return tuple((token + offset) % vocabulary for token in tokens)

    whole = _OPTIONS[-1]
    options = _OTHER_OPTIONS if other_siblings else _OPTIONS
    pairs: list[tuple[Tokens, Tokens]] = [(_CONTEXT, option) for option in options]
    pairs += [(_CONTEXT[:2], whole[:2]), (_CONTEXT, whole[:1]), (_CONTEXT + whole[:1], whole[1:])]
    return [TokenRequest(ids(context), ids(continuation)) for context, continuation in pairs]


def _agree(first: float, second: float, half_precision: bool) -> bool:
    relative, absolute = (2e-2, 1e-1) if half_precision else (1e-4, 1e-3)
    return math.isclose(first, second, rel_tol=relative, abs_tol=absolute)


def check_is_causal(plain: Sequence[float], half_precision: bool) -> None:
    """A continuation scores the same whole or in two parts, unless the model reads ahead."""
    if not _agree(plain[_WATCHED], plain[-2] + plain[-1], half_precision):
        raise InputError(
            "This model's prediction of a token depends on the tokens after it, so it is no causal "
            "language model. Use a causal or an encoder-decoder model."
        )


def disagreement(plain: Sequence[float], fast: Sequence[float], half_precision: bool) -> str | None:
    for expected, got in zip(plain, fast, strict=True):
        if not _agree(got, expected, half_precision):
            return f"{got:.4f} where the plain scorer gives {expected:.4f}"
    return None


def leak(first: Sequence[float], second: Sequence[float], rounds_differently: bool) -> str | None:
    """In batches of the same shapes even half precision rounds alike, so a small leak shows."""
    if _agree(first[_WATCHED], second[_WATCHED], rounds_differently):
        return None
    return "an option's score moves with the other options"
