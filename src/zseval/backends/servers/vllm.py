"""vLLM's completions, which echo a prompt's log-probabilities."""

import math
from collections.abc import Sequence

from zseval.backends.servers.dialect import BadReplyError, Dialect, TokenScore
from zseval.types import Record, TokenRequest, Tokens

_FLOOR = -9999.0  # what it sends in place of minus infinity


def _token_scores(choice: Record) -> list[TokenScore]:
    if not (logprobs := choice.get("logprobs")):
        raise BadReplyError("ignores `logprobs`")
    if not all(token.startswith("token_id:") for token in logprobs["tokens"]):
        raise BadReplyError("does not name the tokens that it scored by their ids")
    columns = (logprobs[key] for key in ("tokens", "token_logprobs", "top_logprobs"))
    return [
        TokenScore(
            int(token.removeprefix("token_id:")),
            math.nan if value in (None, _FLOOR) else value,
            bool(top) and value >= max(top.values()),
        )
        for token, value, top in zip(*columns, strict=True)
    ]


class Vllm(Dialect):
    name = "vllm"
    text_key = "prompt"

    def _complete(self, prompts: Sequence[Tokens], echo: bool) -> list[list[TokenScore]]:
        body = {
            "model": self.model,
            "prompt": prompts,
            "max_tokens": 1,
            "temperature": 0,
            "logprobs": 1,
        }
        reply = self.ask(
            "/v1/completions", body | {"echo": echo, "return_tokens_as_token_ids": True}
        )
        choices = sorted(reply["choices"], key=lambda choice: choice["index"])
        if [choice["index"] for choice in choices] != list(range(len(prompts))):
            raise BadReplyError(f"gave {len(choices)} answers to {len(prompts)} prompts")
        return list(map(_token_scores, choices))

    def score(
        self, requests: Sequence[TokenRequest], fresh: bool = False
    ) -> list[list[TokenScore]]:
        prompts, scores = [head + tail for head, tail in requests], []
        for (head, _), prompt, echoed in zip(
            requests, prompts, self._complete(prompts, True), strict=True
        ):
            if len(echoed) <= 1:
                raise BadReplyError("ignores `echo`")
            if tuple(own.token for own in echoed[: len(prompt)]) != prompt:
                raise BadReplyError("read other tokens than those sent")
            scores.append(echoed[len(head) : len(prompt)])
        return scores

    def generate(self, context: Tokens) -> TokenScore:
        return self._complete([context], False)[0][0]
