"""Cut a text into windows that a model can take, and put the windows' scores together again."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from zseval.errors import InputError
from zseval.files import sha256
from zseval.models.tokenizers.adapters import TokenizerAdapter
from zseval.types import ROLLING, Score, TokenRequest, Tokens

FIXED_LENGTH = 2048  # tokens, as in papers on quantisation
_TOKENS_BEFORE = 4  # that are decoded with a window, since some tokenizers drop a first space
_WHITESPACE = re.compile(r"\s+")


class Window(NamedTuple):
    """What is known of the scored part of a window, before it is scored."""

    length: int  # the most tokens that a window of this text may have as inputs
    bytes: int
    words: int
    tokens_hash: str  # equal in two runs where they cut the text alike


class ScoredWindow(NamedTuple):
    request: int  # the position of its text among all the requests
    window: Window
    score: Score


def rolling_windows(tokens: Tokens, start_token: int, length: int) -> list[TokenRequest]:
    """Score each token once, as lm-eval does. A short last stretch is filled up with context."""
    sequence = (start_token, *tokens)
    requests = []
    for first in range(1, len(sequence), length):
        end = min(first + length, len(sequence))
        context_start = max(0, end - 1 - length)
        requests.append(TokenRequest(sequence[context_start:first], sequence[first:end]))
    return requests


def fixed_windows(tokens: Tokens, length: int) -> list[TokenRequest]:
    """Cut whole windows, each of which is scored after its own first token. The rest is dropped."""
    if not 2 <= length <= len(tokens):
        raise InputError(
            f"A text of {len(tokens):,} tokens cannot be cut into whole windows of {length:,}. "
            "Give a --max-length from 2 to the text's length."
        )
    starts = range(0, len(tokens) - length + 1, length)
    return [
        TokenRequest(tokens[start : start + 1], tokens[start + 1 : start + length])
        for start in starts
    ]


def window_length(cut: str, limit: int | None) -> int:
    """Give the length of a text's windows, on a model that takes `limit` tokens."""
    if cut != ROLLING:
        return min(FIXED_LENGTH, limit or FIXED_LENGTH)
    if limit is None:
        raise InputError(
            "A text is scored in windows as long as the model's limit, and this model states "
            "none. Give --max-length, such as 2048."
        )
    return limit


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


def merge_windows(
    scores: Sequence[Score], windows_at: dict[int, list[Window]]
) -> tuple[list[Score], list[ScoredWindow]]:
    """Give one score for each request, a text's being the total of its windows, and the windows.

    `windows_at` has each text's windows, under the position in `scores` of the first of them.
    """
    if not windows_at:
        return list(scores), []
    merged: list[Score] = []
    scored_windows = []
    position = 0
    while position < len(scores):
        request = len(merged)
        windows = windows_at.get(position)
        if windows is None:
            merged.append(scores[position]._replace(index=request))
            position += 1
            continue
        parts = scores[position : position + len(windows)]
        logprob = sum(part.logprob for part in parts)
        tokens = sum(part.tokens for part in parts)
        merged.append(Score(request, logprob, tokens, all(part.greedy for part in parts)))
        for window, part in zip(windows, parts, strict=True):
            scored_windows.append(ScoredWindow(request, window, part))
        position += len(windows)
    return merged, scored_windows
