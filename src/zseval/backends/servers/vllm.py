"""vLLM's completions, which echo a prompt's log-probabilities.

vLLM skips its prefix cache for such a call, so each option pays for the whole prompt.
"""

import math
from collections.abc import Iterator, Sequence

from zseval.backends.servers.dialect import (
    LIKELIEST_TOKENS,
    BadReplyError,
    Dialect,
    TokenScore,
    greedy_token,
)
from zseval.types import Record, TokenRequest, Tokens

_MINUS_INFINITY = -9999.0  # as vLLM writes it
_TOKEN_PREFIX = "token_id:"
_TOKENS_PER_JOB = 512


def _token_id(name: str) -> int:
    if not name.startswith(_TOKEN_PREFIX):
        raise BadReplyError("does not name the tokens that it scored by their ids")
    return int(name.removeprefix(_TOKEN_PREFIX))


def _token_scores(choice: Record) -> list[TokenScore]:
    """Read one prompt's answer. A token without a usable value, such as the first, gets NaN."""
    columns = choice.get("logprobs")
    if not columns:
        raise BadReplyError("ignores `logprobs`")
    rows = zip(columns["tokens"], columns["token_logprobs"], columns["top_logprobs"], strict=True)
    scores = []
    for name, logprob, top_logprobs in rows:
        token = _token_id(name)
        if logprob is None or logprob == _MINUS_INFINITY:
            scores.append(TokenScore(token, math.nan, is_top=False))
        else:
            likeliest = {_token_id(rival): value for rival, value in (top_logprobs or {}).items()}
            scores.append(TokenScore(token, logprob, token == greedy_token(likeliest)))
    return scores


class Vllm(Dialect):
    name = "vllm"
    detokenize_key = "prompt"
    # vLLM sets no memory aside for the logits of echoed prompts, and dies when they do not fit.
    # With a vocabulary of 128,000, this many tokens take 1 GB.
    max_tokens_in_flight = 2048

    def jobs(self, sorted_requests: Sequence[TokenRequest]) -> Iterator[slice]:
        """Cut by tokens, so that several jobs fit in flight. A longer request is a job alone."""
        start = 0
        tokens = 0
        for index, request in enumerate(sorted_requests):
            length = self.room_taken([request])
            if index > start and tokens + length > _TOKENS_PER_JOB:
                yield slice(start, index)
                start, tokens = index, 0
            tokens += length
        if sorted_requests:
            yield slice(start, len(sorted_requests))

    def _complete(self, prompts: Sequence[Tokens], echo: bool) -> list[list[TokenScore]]:
        """Generate one token after each prompt. With `echo`, the prompt's scores come first."""
        body = {
            "model": self.model,
            "prompt": prompts,
            "max_tokens": 1,
            "temperature": 0,
            "logprobs": LIKELIEST_TOKENS,
            "echo": echo,
            "return_tokens_as_token_ids": True,
        }
        reply = self.ask("/v1/completions", body)
        choices = sorted(reply["choices"], key=lambda choice: choice["index"])
        if [choice["index"] for choice in choices] != list(range(len(prompts))):
            raise BadReplyError(f"gave {len(choices)} answers to {len(prompts)} prompts")
        return [_token_scores(choice) for choice in choices]

    def score(
        self, requests: Sequence[TokenRequest], fresh: bool = False
    ) -> list[list[TokenScore]]:
        prompts = [request.tokens for request in requests]
        answers = self._complete(prompts, echo=True)
        scores = []
        for request, prompt, echoed in zip(requests, prompts, answers, strict=True):
            if len(echoed) <= 1:
                raise BadReplyError("ignores `echo`")
            prompt_scores = echoed[: len(prompt)]
            if tuple(score.token for score in prompt_scores) != prompt:
                raise BadReplyError("read other tokens than those sent")
            scores.append(prompt_scores[len(request.context) :])
        return scores

    def generate(self, context: Tokens) -> TokenScore:
        (answer,) = self._complete([context], echo=False)
        return answer[0]
