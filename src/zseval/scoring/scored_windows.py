"""Put the scores of a text's windows together again, and keep what is known of each window."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from zseval.models.tokenizers.adapters import TokenizerAdapter
from zseval.scoring.encode.encoded import Encoded
from zseval.scoring.encode.windows import Window, scored_text
from zseval.scoring.sketch import DEPARTURE, SKETCH
from zseval.types import Score, TokenRequest, Tokens

_PASSAGE_TOKENS = 24


class Passage(NamedTuple):
    """The place in a window at which a model is furthest from its base."""

    before: str
    actual: str  # the token that the text has there
    base_expects: str  # its most probable token
    model_expects: str


class Departure(NamedTuple):
    """How far a model is from its base within one window."""

    divergences: NDArray[np.float32]  # at each scored token
    same_top: int  # the number of those at which both have the same most probable token
    passage: Passage


class ScoredWindow(NamedTuple):
    request: int  # the position of its text among all the requests
    window: Window
    asked: TokenRequest
    score: Score
    departure: Departure | None


def _departure(asked: TokenRequest, score: Score, tokenizer: TokenizerAdapter) -> Departure | None:
    if asked.sketching is None or asked.sketching.base is None:
        return None
    base_tops = np.frombuffer(asked.sketching.base, SKETCH)["tokens"][:, 0]
    found = np.frombuffer(score.by_token, DEPARTURE)
    same_top = int((found["top_token"] == base_tops).sum())

    worst = int(found["divergence"].argmax())
    before = (asked.context + asked.continuation[:worst])[-_PASSAGE_TOKENS:]
    candidates = (asked.continuation[worst], base_tops[worst], found["top_token"][worst])
    texts = [_text_after(before, (int(token),), tokenizer) for token in candidates]
    passage = Passage(_text_after((), before, tokenizer), *texts)
    return Departure(found["divergence"].copy(), same_top, passage)


def _text_after(before: Tokens, tokens: Tokens, tokenizer: TokenizerAdapter) -> str:
    try:
        return scored_text(TokenRequest(before, tokens), tokenizer)
    except Exception:  # a user's tokenizer may have no decoder, or lack a token of the model's
        return " ".join(f"<{token}>" for token in tokens)


def merge_windows(
    scores: Sequence[Score], encoded: Encoded, tokenizer: TokenizerAdapter
) -> tuple[list[Score], list[ScoredWindow]]:
    """Give one score for each request, a text's being the total of its windows, and the windows."""
    if not encoded.windows_at:
        return list(scores), []

    merged: list[Score] = []
    scored_windows = []
    position = 0
    while position < len(scores):
        request = len(merged)
        windows = encoded.windows_at.get(position)
        if windows is None:
            merged.append(scores[position]._replace(index=request))
            position += 1
            continue

        parts = scores[position : position + len(windows)]
        logprob = sum(part.logprob for part in parts)
        tokens = sum(part.tokens for part in parts)
        merged.append(Score(request, logprob, tokens, all(part.greedy for part in parts)))
        for window, part in zip(windows, parts, strict=True):
            asked = encoded.requests[part.index]
            departure = _departure(asked, part, tokenizer)
            scored_windows.append(ScoredWindow(request, window, asked, part, departure))
        position += len(windows)
    return merged, scored_windows
