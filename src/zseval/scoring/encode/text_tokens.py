"""Encode a document as windows. It is no message, so it gets no chat template."""

from zseval.errors import InputError
from zseval.models.tokenizers.adapters import TokenizerAdapter
from zseval.scoring.encode.encoded import Encoded
from zseval.scoring.encode.lm_eval_tokens import (
    UnlikeLmEval,
    lm_evals_prefix,
    with_lm_evals_special_tokens,
)
from zseval.scoring.encode.special_tokens import SpecialTokens
from zseval.scoring.encode.token_ids import document_ids
from zseval.scoring.encode.windows import (
    describe_window,
    fixed_windows,
    rolling_windows,
    window_length,
)
from zseval.types import ROLLING, RequestGroup


def check_can_score_texts(is_encoder_decoder: bool) -> None:
    if is_encoder_decoder:
        raise InputError(
            "An encoder-decoder model does not predict a text from its start, so it has no "
            "perplexity. Take a causal model, or leave the texts out."
        )


def encode_text(
    group: RequestGroup, tokenizer: TokenizerAdapter, special: SpecialTokens, limit: int | None
) -> Encoded:
    ((_, text),) = group.requests
    length = window_length(group.tokenize, limit)
    tokens = document_ids(tokenizer, text)
    if not tokens:
        raise InputError(
            f"This tokenizer gives the text {text[:40]!r} no tokens to score. Remove the text, or "
            "use a tokenizer that knows its characters."
        )
    if group.tokenize == ROLLING:
        requests = rolling_windows(tokens, special.before_document(), length)
    else:
        requests = fixed_windows(special.start_of_joined_text + tokens + tokenizer.closing, length)
    windows = [describe_window(request, length, tokenizer) for request in requests]
    encoded = Encoded(requests, windows_at={0: windows})
    if group.is_lm_evals:
        # lm-eval scores the tokenizer's special tokens too, which shifts every window.
        has_same_tokens = with_lm_evals_special_tokens(tokens, tokenizer) == tokens
        has_same_start = requests[0].context == lm_evals_prefix(tokenizer)
        differing = 0 if has_same_tokens and has_same_start else len(requests)
        encoded.unlike_lm_eval = UnlikeLmEval(start_token=differing)
    return encoded
