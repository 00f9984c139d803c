"""Refuse tokens that the model does not have."""

from collections.abc import Sequence

from zseval.errors import InputError
from zseval.types import TokenRequest


def highest_token(requests: Sequence[TokenRequest]) -> int:
    # An item's options share their context, which need not be searched for each.
    contexts = {request.context for request in requests}
    continuations = {request.continuation for request in requests}
    return max((max(tokens) for tokens in contexts | continuations), default=0)


def check_vocabulary(requests: Sequence[TokenRequest], size: int) -> None:
    highest = highest_token(requests)
    if highest >= size:
        raise InputError(
            f"The tokenizer gave token {highest}, but the model has only {size}. "
            "Name the model's own tokenizer with --tokenizer, and check any --bos-token-id."
        )
