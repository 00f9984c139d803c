"""Checks that a server has our vocabulary, and that its log-probabilities can be trusted."""

from collections.abc import Sequence
from http import HTTPStatus

from zseval.backends.servers.connection import RefusedError
from zseval.backends.servers.dialect import BadReplyError, Dialect, TokenScore, reading_replies
from zseval.errors import InputError
from zseval.models.tokenizers.adapters import TokenizerAdapter
from zseval.types import TokenRequest, Tokens

GENERATION_TOLERANCE = 0.3  # nats; half-precision kernels differ by about a tenth
_SENTENCES = (
    "The kettle began to whistle, so she",
    "Seven times eight is 56, and nine",
    "When the river froze, the ducks",
)
_PROBED_TOKENS = 4  # at the end of each sentence
_VOCABULARY_SAMPLE = 300
# A probability that the server rounded to zero comes as a huge negative number.
_LOWEST_LOGPROB = -1e4
_HIGHEST_LOGPROB = 1e-4


def checked_scores(
    dialect: Dialect, requests: Sequence[TokenRequest], fresh: bool = False
) -> list[list[TokenScore]]:
    """Score the requests, and check that exactly their tokens got usable values."""
    with reading_replies():
        scores = dialect.score(requests, fresh)
        for request, token_scores in zip(requests, scores, strict=True):
            if tuple(score.token for score in token_scores) != request.continuation:
                raise BadReplyError("scored other tokens than those sent")
            for score in token_scores:
                if not _LOWEST_LOGPROB < score.logprob <= _HIGHEST_LOGPROB:
                    raise BadReplyError("gave a token no usable log-probability")
    return scores


def _sample_words(tokenizer: TokenizerAdapter) -> dict[int, str]:
    """Tokens from all over the vocabulary that are plain letters or digits, with their texts."""
    tokens = tokenizer.ordinary_tokens()
    step = max(1, len(tokens) // _VOCABULARY_SAMPLE)
    words = {}
    for token in tokens[::-step]:
        text = tokenizer.decode((token,)).strip()
        if text.isascii() and text.isalnum():
            words[token] = text
    return words


def check_vocabulary(dialect: Dialect) -> None:
    """Check that the server spells a sample of tokens as our tokenizer does."""
    words = _sample_words(dialect.tokenizer)
    try:
        with reading_replies():
            served_text = dialect.decode(list(words))
    except RefusedError as error:
        if error.status == HTTPStatus.NOT_FOUND:
            probe_scores(dialect)  # if it cannot score either, that is the fault to report
            raise BadReplyError("has no /detokenize, by which to check its vocabulary") from None
        # A server gives one of these for a token that its vocabulary lacks.
        if error.status not in (HTTPStatus.BAD_REQUEST, HTTPStatus.INTERNAL_SERVER_ERROR):
            raise
        served_text = ""
    # Spaces are left out, since tokenizers differ on where they write them.
    if "".join(served_text.split()) != "".join(words.values()):
        raise InputError(
            f"The server's {dialect.model} has another vocabulary than this tokenizer. Name the "
            "model that it serves, or its --tokenizer."
        )


def _encoded_sentences(dialect: Dialect) -> list[Tokens]:
    tokenizer = dialect.tokenizer
    return [tokenizer.opening + ids + tokenizer.closing for ids in tokenizer.encode([*_SENTENCES])]


def probe_scores(dialect: Dialect) -> list[float]:
    """The log-probabilities of a few fixed tokens, by which a server's weights are recognised."""
    requests = [
        TokenRequest(tokens[:-_PROBED_TOKENS], tokens[-_PROBED_TOKENS:])
        for tokens in _encoded_sentences(dialect)
    ]
    logprobs: list[float] = []
    for token_scores in checked_scores(dialect, requests, fresh=True):
        logprobs += [score.logprob for score in token_scores]
    if len(set(logprobs)) == 1:
        raise BadReplyError("gives the same value for everything")
    return logprobs


def check_against_generation(dialect: Dialect) -> None:
    """Check that a token gets the same value when it is scored as when it is generated.

    A server that is off by one position gives each token the value of its neighbour.
    """
    for context in _encoded_sentences(dialect):
        with reading_replies():
            generated = dialect.generate(context)
        request = TokenRequest(context[:-1], (context[-1], generated.token))
        scored = checked_scores(dialect, [request])[0][-1]
        if abs(scored.logprob - generated.logprob) > GENERATION_TOLERANCE:
            raise BadReplyError(
                f"scores a token at {scored.logprob:.2f} and generates it "
                f"at {generated.logprob:.2f}, as if off by one"
            )


def check_tells_top_token(dialect: Dialect) -> None:
    """Check that the server marks the token that it generates as the most probable, and no other.

    One that lists no rivals of a prompt's tokens would get every target wrong, or every one right.
    """
    marks_generated = []
    marks_rivals = []
    for context in _encoded_sentences(dialect):
        with reading_replies():
            generated = dialect.generate(context)
        rival = next(token for token in reversed(context) if token != generated.token)
        requests = [TokenRequest(context, (token,)) for token in (generated.token, rival)]
        (generated_score,), (rival_score,) = checked_scores(dialect, requests)
        marks_generated.append(generated_score.is_top)
        marks_rivals.append(rival_score.is_top)
    # Rounding may swap two near-equal tokens in one sentence, but hardly in all.
    if not any(marks_generated) or all(marks_rivals):
        raise InputError(
            "The server does not say which token of a prompt was the most probable, and the rule "
            "greedy needs that for a target such as lambada. Leave the targets out, or use a "
            "server that gives a prompt's top log-probabilities."
        )
