"""Where zseval's tokens for a request of lm-eval's are not those that lm-eval would send."""

import msgspec

from zseval.models.info import ModelInfo
from zseval.models.tokenizers.adapters import TokenizerAdapter
from zseval.scoring.encode.special_tokens import start_or_end_token
from zseval.types import Tokens

_LM_EVALS_DEFAULT_LIMIT = 2048
_NO_LIMIT = 10**30  # transformers writes about this for a tokenizer that states none


class UnlikeLmEval(msgspec.Struct, frozen=True):
    """The requests of lm-eval's tasks that each deliberate difference touches."""

    split_at_join: int = 0
    truncated: int = 0
    start_token: int = 0
    cut_by_lm_eval: int = 0  # longer than its limit, which is not ours

    def __add__(self, other: "UnlikeLmEval") -> "UnlikeLmEval":
        return UnlikeLmEval(
            self.split_at_join + other.split_at_join,
            self.truncated + other.truncated,
            self.start_token + other.start_token,
            self.cut_by_lm_eval + other.cut_by_lm_eval,
        )


def lm_evals_length_limit(model: ModelInfo, tokenizer: TokenizerAdapter) -> int:
    """Give the length at which lm-eval cuts this model's inputs, unless it is told another."""
    if model.lm_evals_limit:
        return model.lm_evals_limit
    of_tokenizer: int = getattr(tokenizer.tokenizer, "model_max_length", _NO_LIMIT)
    return of_tokenizer if of_tokenizer < _NO_LIMIT else _LM_EVALS_DEFAULT_LIMIT


def lm_evals_prefix(tokenizer: TokenizerAdapter) -> Tokens:
    """Give the token that lm-eval puts before a text, and in the place of an empty context."""
    return start_or_end_token(tokenizer)


def with_lm_evals_special_tokens(tokens: Tokens, tokenizer: TokenizerAdapter) -> Tokens:
    """Add the tokenizer's usual tokens, as lm-eval does unless a text starts with its prefix."""
    prefix = lm_evals_prefix(tokenizer)
    if not tokens:
        return prefix
    if tokens[:1] == prefix:
        return tokens
    return tokenizer.opening + tokens + tokenizer.closing
