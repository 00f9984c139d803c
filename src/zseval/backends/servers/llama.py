"""llama-server scores no prompt, so each token is forced as the next, with its probability."""

import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any
from urllib.parse import urlencode

from zseval.backends.servers.connection import Connection
from zseval.backends.servers.dialect import (
    BadReplyError,
    Dialect,
    Metadata,
    TokenScore,
    greedy_token,
)
from zseval.models.tokenizers.adapters import TokenizerAdapter
from zseval.types import Record, TokenRequest, Tokens

# A call's most likely tokens often include the other options too, such as the other letters.
_TOP_TOKENS = 32
_REQUESTS_PER_JOB = 26  # enough for the letters of one question
_FORCING_BIAS = 1000


class LlamaServer(Dialect):
    name = "llama-server"
    detokenize_key = "content"

    def __init__(self, connection: Connection, card: Record, tokenizer: TokenizerAdapter) -> None:
        super().__init__(connection, card, tokenizer)
        slots = self._ask_about_model("/props")["total_slots"]
        self.max_calls_in_flight = min(slots, self.max_calls_in_flight)
        # By default its slots share one context, and it does not say whether they do.
        self.max_tokens_in_flight = self.metadata.context_size
        self._vocabulary_size = self.metadata.details["meta"]["n_vocab"]
        (letter,) = tokenizer.encode(["a"])
        self._plain_token = letter[-1]
        self._tokenizer_lock = threading.Lock()

    def _ask_about_model(self, path: str) -> Any:
        """In router mode, the server holds several models, and every call must name one."""
        return self.ask(f"{path}?{urlencode({'model': self.model})}")

    def read_metadata(self) -> Metadata:
        # This comes first because it makes a router load the model. Only then has it a `meta`.
        properties = self._ask_about_model("/props")
        meta = self.read_cards()[self.model]["meta"]
        applied = [lora for lora in self._ask_about_model("/lora-adapters") if lora["scale"]]
        return Metadata(
            root=properties.get("model_path"),
            adapters=[lora["path"] for lora in applied],
            context_size=properties["default_generation_settings"]["n_ctx"],
            details={
                "meta": meta,
                "build": properties.get("build_info"),
                "adapter_scales": [lora["scale"] for lora in applied],
            },
            hidden_size=meta.get("n_embd"),
        )

    def jobs(self, sorted_requests: Sequence[TokenRequest]) -> Iterator[slice]:
        """Keep the requests of one context together, since they can share calls."""
        group_start = 0
        for _, group in groupby(sorted_requests, lambda request: request.context):
            group_end = group_start + len(list(group))
            for start in range(group_start, group_end, _REQUESTS_PER_JOB):
                yield slice(start, min(start + _REQUESTS_PER_JOB, group_end))
            group_start = group_end

    def room_taken(self, job: Sequence[TokenRequest]) -> int:
        """A job sends one prompt at a time, so it takes its longest and the generated token."""
        return 1 + max(len(request.tokens) for request in job)

    def _force(self, prompt: Tokens, token: int, top_count: int, fresh: bool) -> list[TokenScore]:
        """Make the server write `token`, and return its score and those of the likeliest tokens."""
        body = {
            "model": self.model,
            "prompt": prompt,
            "n_predict": 1,
            "n_probs": top_count,
            "temperature": 0,
            "cache_prompt": not fresh,
            "logit_bias": [[token, _FORCING_BIAS]],  # the reported probabilities do not include it
        }
        reply = self.ask("/completion", body)
        if reply["tokens_evaluated"] != len(prompt) or reply.get("truncated"):
            raise BadReplyError("read other tokens than those sent")
        (written,) = reply["completion_probabilities"]
        likeliest = written["top_logprobs"]
        greedy = greedy_token({entry["id"]: entry["logprob"] for entry in likeliest})
        return [
            TokenScore(entry["id"], entry["logprob"], entry["id"] == greedy)
            for entry in (written, *likeliest)
        ]

    def _scores_including(self, prompt: Tokens, token: int, fresh: bool) -> dict[int, TokenScore]:
        """The scores of `token`, and of whichever other tokens come with it, after `prompt`."""
        with self._tokenizer_lock:
            is_part_of_a_character = "\ufffd" in self.tokenizer.decode((token,))
        if is_part_of_a_character:
            # The server reports nothing when it writes such a token, so ask for every token.
            scores = self._force(prompt, self._plain_token, self._vocabulary_size, fresh)
        else:
            scores = self._force(prompt, token, _TOP_TOKENS, fresh)
        by_token = {score.token: score for score in scores}
        if token not in by_token:
            raise BadReplyError("gave no log-probability for a token that it was made to write")
        return by_token

    def score(
        self, requests: Sequence[TokenRequest], fresh: bool = False
    ) -> list[list[TokenScore]]:
        known_after: dict[Tokens, dict[int, TokenScore]] = defaultdict(dict)
        scores = []
        for context, continuation, _ in requests:
            token_scores = []
            for position, token in enumerate(continuation):
                prompt = context + continuation[:position]
                if token not in known_after[prompt]:
                    known_after[prompt] |= self._scores_including(prompt, token, fresh)
                token_scores.append(known_after[prompt][token])
            scores.append(token_scores)
        return scores

    def generate(self, context: Tokens) -> TokenScore:
        # A plain token is forced, since the likeliest one may be only part of a character.
        _forced, likeliest, *_ = self._force(context, self._plain_token, _TOP_TOKENS, fresh=True)
        return likeliest
