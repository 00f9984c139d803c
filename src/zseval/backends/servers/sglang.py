"""SGLang's /generate, which scores a prompt from a given position and caches what is before it."""

import uuid
from collections.abc import Sequence

from zseval.backends.servers.dialect import BadReplyError, Dialect, TokenScore
from zseval.types import Record, TokenRequest, Tokens


class Sglang(Dialect):
    name = "sglang"
    text_key = "text"
    spare_tokens = 8  # it keeps a few more of its context for itself

    def _generate(self, prompts: Sequence[Tokens], starts: Sequence[int]) -> list[Record]:
        """Each entry of its lists is a log-probability, a token id and perhaps a text."""
        body = {
            "input_ids": prompts,
            "return_logprob": True,
            "logprob_start_len": starts,
            "top_logprobs_num": 1,
        }
        names = [uuid.uuid4().hex for _ in prompts]
        replies = self.ask(
            "/generate",
            body | {"rid": names, "sampling_params": {"max_new_tokens": 1, "temperature": 0}},
        )
        named = {reply["meta_info"]["id"]: reply["meta_info"] for reply in replies}
        if named.keys() != set(names):
            raise BadReplyError(f"gave {len(named)} answers to {len(prompts)} prompts")
        if [named[name]["prompt_tokens"] for name in names] != list(map(len, prompts)):
            raise BadReplyError("read other tokens than those sent")
        return [named[name] for name in names]

    def score(
        self, requests: Sequence[TokenRequest], fresh: bool = False
    ) -> list[list[TokenScore]]:
        # The token at the start position gets no value, so start at the context's last.
        replies = self._generate([h + t for h, t in requests], [len(h) - 1 for h, _ in requests])
        return [
            [
                TokenScore(token, value, value >= top[0][0])
                for (value, token, _), top in zip(
                    reply["input_token_logprobs"][1:], reply["input_top_logprobs"][1:], strict=True
                )
            ]
            for reply in replies
        ]

    def generate(self, context: Tokens) -> TokenScore:
        ((value, token, _),) = self._generate([context], [len(context) - 1])[0][
            "output_token_logprobs"
        ]
        return TokenScore(token, value, True)
