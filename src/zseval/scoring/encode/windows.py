"""Cut a text into windows that a model can take."""

import re
from typing import NamedTuple

from zseval.errors import InputError
from zseval.files import sha256
from zseval.models.tokenizers.adapters import TokenizerAdapter
from zseval.types import CHUNKS, FIXED, TokenRequest, Tokens

FIXED_LENGTH = 2048  # tokens, as in papers on quantisation
CHUNK_LENGTH = 512  # tokens, as in llama-perplexity
_TOKENS_BEFORE = 4  # that are decoded with a window, since some tokenizers drop a first space
_WHITESPACE = re.compile(r"\s+")


class Window(NamedTuple):
    """What is known of the scored part of a window, before it is scored."""

    length: int  # the most tokens that a window of this text may have as inputs
    bytes: int
    words: int
    tokens_hash: str  # equal in two runs where they cut the text alike
    position: int = 0  # among all of its text's windows


def rolling_windows(tokens: Tokens, start_token: int, length: int) -> list[TokenRequest]:
    """Score each token once, as lm-eval does. A short last stretch is filled up with context."""
    sequence = (start_token, *tokens)
    requests = []
    for first in range(1, len(sequence), length):
        end = min(first + length, len(sequence))
        context_start = max(0, end - 1 - length)
        requests.append(TokenRequest(sequence[context_start:first], sequence[first:end]))
    return requests


def _whole_windows(tokens: Tokens, length: int, shortest: int) -> list[Tokens]:
    """Cut windows of one length, and drop the rest."""
    if not shortest <= length <= len(tokens):
        raise InputError(
            f"A text of {len(tokens):,} tokens cannot be cut into whole windows of {length:,}. "
            f"Give a --max-length from {shortest} to the text's length."
        )
    return [tokens[start : start + length] for start in range(0, len(tokens) - length + 1, length)]


def fixed_windows(tokens: Tokens, length: int) -> list[TokenRequest]:
    """Score each whole window after its own first token, as papers on quantisation do."""
    windows = _whole_windows(tokens, length, shortest=2)
    return [TokenRequest(window[:1], window[1:]) for window in windows]


def chunk_windows(tokens: Tokens, start: Tokens, length: int) -> list[TokenRequest]:
    """Score the second half of each whole window, as llama-perplexity does."""
    first_scored = length // 2 + 1
    return [
        TokenRequest(start + window[len(start) : first_scored], window[first_scored:])
        for window in _whole_windows(start + tokens, length, shortest=3)
    ]


def window_length(cut: str, models_limit: int | None, max_length: int | None) -> int:
    """Give the length of a text's windows. `max_length` is the user's."""
    limit = max_length or models_limit
    if cut == FIXED:
        return min(FIXED_LENGTH, limit or FIXED_LENGTH)
    if cut == CHUNKS:
        return max_length or min(CHUNK_LENGTH, limit or CHUNK_LENGTH)
    if limit is None:
        raise InputError(
            "A text is scored in windows as long as the model's limit, and this model states "
            "none. Give --max-length, such as 2048."
        )
    return limit


def hash_of_all_tokens(request: TokenRequest) -> str:
    """Identify a window with its context, on which the model's distributions depend too."""
    return sha256(repr((request.context, request.continuation)).encode())[:16]


def scored_text(request: TokenRequest, tokenizer: TokenizerAdapter) -> str:
    """Decode the tokens that a request scores."""
    before = request.context[-_TOKENS_BEFORE:]
    return tokenizer.decode(before + request.continuation)[len(tokenizer.decode(before)) :]


def describe_window(request: TokenRequest, length: int, tokenizer: TokenizerAdapter) -> Window:
    """Count the bytes and the words that a window scores."""
    tokens_hash = sha256(repr(request.continuation).encode())[:16]
    if not tokenizer.decodes_faithfully:
        # Rolling windows need only their shares of the document, for which their tokens stand in.
        # Fixed ones get no figure per byte or word: see unscored_bytes.py.
        return Window(length, len(request.continuation), len(request.continuation), tokens_hash)
    text = scored_text(request, tokenizer)
    size = len(text.encode())
    words = len(_WHITESPACE.findall(text))
    return Window(length, max(1, size), max(1, words), tokens_hash)
