"""llama-server scores no prompt, so each token is forced as the next, with its probability."""

import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from zseval.backends.servers.connection import Connection
from zseval.backends.servers.dialect import BadReplyError, Dialect, TokenScore
from zseval.types import Record, TokenRequest, Tokens

_TOP = 32  # one call's top tokens often hold the siblings too, such as the other letters


class LlamaServer(Dialect):
    name = "llama-server"
    text_key = "content"

    def __init__(self, connection: Connection, card: Record, tokenizer: Any) -> None:
        super().__init__(connection, card, tokenizer)
        properties = self.ask("/props")
        self.context_size = properties["default_generation_settings"]["n_ctx"]
        self.in_flight = min(properties["total_slots"], self.in_flight)
        self.facts["build"] = properties.get("build_info")
        self._vocabulary = card["meta"]["n_vocab"]
        self._plain_token = tokenizer.encode("a", add_special_tokens=False)[-1]
        self._tokenizer_lock = threading.Lock()

    def jobs(self, ordered: Sequence[TokenRequest]) -> Iterator[slice]:
        start = 0
        for _, own in groupby(ordered, lambda request: request.context):
            stop = start + len(list(own))
            yield from (slice(at, min(at + 26, stop)) for at in range(start, stop, 26))
            start = stop

    def _next(self, prompt: Tokens, forced: int | None, top: int, fresh: bool) -> list[TokenScore]:
        """The generated token, then the top ones. The bias does not enter these probabilities."""
        body = {
            "prompt": prompt,
            "n_predict": 1,
            "n_probs": top,
            "temperature": 0,
            "cache_prompt": not fresh,
        }
        reply = self.ask(
            "/completion", body | {"logit_bias": [[forced, 1000]] * (forced is not None)}
        )
        if reply["tokens_evaluated"] != len(prompt) or reply.get("truncated"):
            raise BadReplyError("read other tokens than those sent")
        (step,) = reply["completion_probabilities"]
        highest = step["top_logprobs"][0]["logprob"]
        return [
            TokenScore(t["id"], t["logprob"], t["logprob"] >= highest)
            for t in (step, *step["top_logprobs"])
        ]

    def _with(self, prompt: Tokens, token: int, fresh: bool) -> list[TokenScore]:
        with self._tokenizer_lock:
            is_part_of_a_character = "\ufffd" in self.tokenizer.decode([token])
        if is_part_of_a_character:  # the server reports nothing for it, so take the whole list
            return self._next(prompt, self._plain_token, self._vocabulary, fresh)
        return self._next(prompt, token, _TOP, fresh)

    def score(
        self, requests: Sequence[TokenRequest], fresh: bool = False
    ) -> list[list[TokenScore]]:
        known: dict[Tokens, dict[int, TokenScore]] = defaultdict(dict)

        def one(prompt: Tokens, token: int) -> TokenScore:
            if token not in known[prompt]:
                known[prompt] |= {own.token: own for own in self._with(prompt, token, fresh)}
            if token not in known[prompt]:
                raise BadReplyError("gave no log-probability for a token that it was made to write")
            return known[prompt][token]

        return [
            [one(head + tail[:at], token) for at, token in enumerate(tail)]
            for head, tail in requests
        ]

    def generate(self, context: Tokens) -> TokenScore:
        # The first of the top list, since the token itself may be only part of a character.
        return self._next(context, self._plain_token, _TOP, fresh=True)[1]
