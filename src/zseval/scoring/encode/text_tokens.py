"""Encode a document as windows. It is no message, so it gets no chat template."""

from dataclasses import replace

from zseval.errors import InputError
from zseval.models.tokenizers.adapters import TokenizerAdapter
from zseval.scoring.encode.encoded import Encoded, cannot_encode
from zseval.scoring.encode.lm_eval_tokens import (
    UnlikeLmEval,
    lm_evals_prefix,
    with_lm_evals_special_tokens,
)
from zseval.scoring.encode.special_tokens import SpecialTokens
from zseval.scoring.encode.token_ids import document_ids
from zseval.scoring.encode.windows import (
    chunk_windows,
    describe_window,
    fixed_windows,
    hash_of_all_tokens,
    rolling_windows,
)
from zseval.tasks.examples import shuffled
from zseval.types import (
    FIXED,
    ROLLING,
    BaseSketch,
    RequestGroup,
    Sketching,
    TokenRequest,
    WindowOptions,
)


def check_can_score_texts(is_encoder_decoder: bool) -> None:
    if is_encoder_decoder:
        raise InputError(
            "An encoder-decoder model does not predict a text from its start, so it has no "
            "perplexity. Take a causal model, or leave the texts out."
        )


def encode_text(
    group: RequestGroup, tokenizer: TokenizerAdapter, special: SpecialTokens, length: int
) -> Encoded:
    ((_, text),) = group.requests
    tokens = document_ids(tokenizer, text)
    if not tokens:
        raise cannot_encode(
            group,
            f"This tokenizer gives the text {text[:40]!r} no tokens to score. Remove the text, or "
            "use a tokenizer that knows its characters.",
        )
    start = special.start_of_joined_text
    try:
        if group.tokenize == ROLLING:
            requests = rolling_windows(tokens, special.before_document(), length)
        elif group.tokenize == FIXED:
            requests = fixed_windows(start + tokens + tokenizer.closing, length)
        else:
            requests = chunk_windows(tokens, start, length)
    except InputError as error:
        raise cannot_encode(group, str(error)) from error
    windows = [describe_window(request, length, tokenizer) for request in requests]
    encoded = Encoded(requests, windows_at={0: windows})
    if group.is_lm_evals:
        # lm-eval scores the tokenizer's special tokens too, which shifts every window.
        has_same_tokens = with_lm_evals_special_tokens(tokens, tokenizer) == tokens
        has_same_start = requests[0].context == lm_evals_prefix(tokenizer)
        differing = 0 if has_same_tokens and has_same_start else len(requests)
        encoded.unlike_lm_eval = UnlikeLmEval(start_token=differing)
    return encoded


def chosen_positions(window_count: int, options: WindowOptions) -> list[int]:
    within_limit = range(window_count)[: options.limit]
    return sorted(shuffled(within_limit, options.seed)[: options.sample])


def chosen_windows(whole: Encoded, options: WindowOptions) -> Encoded:
    """Keep those of a text's windows that are to be scored, and ask for any sketching of them."""
    positions = chosen_positions(len(whole.requests), options)
    requests = [whole.requests[position] for position in positions]
    windows = [whole.windows_at[0][position]._replace(position=position) for position in positions]
    if options.kl:
        requests = [_sketched(request, options.base) for request in requests]
    return replace(whole, requests=requests, windows_at={0: windows})


def _sketched(request: TokenRequest, base: BaseSketch | None) -> TokenRequest:
    if base is None:
        return request._replace(sketching=Sketching(base=None))
    sketch = base.by_window.get(hash_of_all_tokens(request))
    if sketch is None:
        raise other_tokens_error("This model", base.label)
    return request._replace(sketching=Sketching(sketch))


def other_tokens_error(model: str, base: str) -> InputError:
    return InputError(
        f"{model} does not give the text the same tokens in the same windows as {base}, so it has "
        "no KL divergence from it. That needs one tokenizer, start token and --max-length. To "
        "compare the other figures, add --no-kl."
    )
