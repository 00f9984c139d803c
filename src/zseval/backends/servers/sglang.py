"""SGLang's /generate, which scores a prompt from a given position and caches what is before it."""

import uuid
from collections.abc import Sequence
from http import HTTPStatus

from zseval.backends.servers.connection import RefusedError
from zseval.backends.servers.dialect import (
    LIKELIEST_TOKENS,
    BadReplyError,
    Dialect,
    Metadata,
    TokenScore,
    greedy_token,
)
from zseval.types import Record, TokenRequest, Tokens


def _token_scores(answer: Record, continuation: Tokens) -> list[TokenScore]:
    """Read one prompt's answer. Each entry is a log-probability, a token and perhaps its text."""
    # The first entries are for the context's last token, which gets no value.
    entries = answer["input_token_logprobs"][1:]
    top_lists = answer["input_top_logprobs"][1:]
    if len(entries) != len(continuation):
        raise BadReplyError("scored other tokens than those sent")
    scores = []
    for sent, (logprob, reported, _), top_list in zip(
        continuation, entries, top_lists, strict=True
    ):
        # SGLang scores the vocabulary's last id rightly, but writes 0 for it.
        token = sent if reported == 0 else reported
        likeliest = {rival: rival_logprob for rival_logprob, rival, _ in top_list}
        scores.append(TokenScore(token, logprob, token == greedy_token(likeliest)))
    return scores


class Sglang(Dialect):
    name = "sglang"
    detokenize_key = "text"
    spare_tokens = 8  # it keeps a few more of its context for itself

    def read_metadata(self) -> Metadata:
        """Its card gives only the served name, which stays when the weights are updated."""
        metadata = super().read_metadata()
        try:
            model_info = self.ask("/model_info")
        except RefusedError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            model_info = self.ask("/get_model_info")  # its name in older versions
        details = {"weight_version": model_info.get("weight_version")}
        return metadata._replace(root=model_info["model_path"], details=details)

    def _answers(self, prompts: Sequence[Tokens], starts: Sequence[int]) -> list[Record]:
        """Score each prompt from its start position on, and generate one token after it."""
        request_ids = [uuid.uuid4().hex for _ in prompts]
        body: dict[str, object] = {
            "rid": request_ids,
            "input_ids": prompts,
            "return_logprob": True,
            "logprob_start_len": starts,
            "top_logprobs_num": LIKELIEST_TOKENS,
            "sampling_params": {"max_new_tokens": 1, "temperature": 0},
        }
        if self.is_adapter:
            body["lora_path"] = self.model  # despite its name, this takes the adapter's name
        replies = self.ask("/generate", body)

        answers_by_id = {reply["meta_info"]["id"]: reply["meta_info"] for reply in replies}
        if answers_by_id.keys() != set(request_ids):
            raise BadReplyError(f"gave {len(answers_by_id)} answers to {len(prompts)} prompts")
        answers = [answers_by_id[request_id] for request_id in request_ids]
        for prompt, answer in zip(prompts, answers, strict=True):
            if answer["prompt_tokens"] != len(prompt):
                raise BadReplyError("read other tokens than those sent")
        return answers

    def score(
        self, requests: Sequence[TokenRequest], fresh: bool = False
    ) -> list[list[TokenScore]]:
        prompts = [request.tokens for request in requests]
        # The token at the start position gets no value, so start at the context's last.
        starts = [len(request.context) - 1 for request in requests]
        answers = self._answers(prompts, starts)
        return [
            _token_scores(answer, request.continuation)
            for answer, request in zip(answers, requests, strict=True)
        ]

    def generate(self, context: Tokens) -> TokenScore:
        (answer,) = self._answers([context], [len(context) - 1])
        logprob, token, _ = answer["output_token_logprobs"][0]
        return TokenScore(token, logprob, is_top=True)
