"""Loopback stand-ins for vLLM and SGLang, written from their source, and what their tests share."""

import http.server
import json
import threading
import time
from contextlib import suppress
from typing import NamedTuple

import pytest
import tiny
import torch

import zseval

SMALL = {"benchmarks": "sample:copa", "formats": "cloze", "limit": 12, "progress": False}
SCORING_PATHS = ("/v1/completions", "/generate")
with_both_servers = pytest.mark.parametrize("server", ["vllm", "sglang"], indirect=True)


def assert_equals_local(run, model_folder):
    local = zseval.evaluate(model_folder, **SMALL, cache=False)
    assert tiny.logprobs(run) == tiny.close_to(tiny.logprobs(local))
    assert run.scores()["greedy"] == local.scores()["greedy"]


def on_scoring(change):
    """A `tamper` that passes the replies to scoring calls through `change(body, reply)`."""

    def tamper(path, body, reply):
        return change(body, reply) if path in SCORING_PATHS else reply

    return tamper


class Step(NamedTuple):
    """One position of a prompt: its token, and the likeliest ones there."""

    token: int
    logprob: float | None = None
    likeliest: dict | None = None


class StandIn(http.server.ThreadingHTTPServer):
    """A server on a tiny model.

    `tamper(path, body, reply)` gives what is sent in place of each reply: JSON, bytes, a tuple of
    a status and headers, or a tuple of a status, headers and bytes.
    """

    def __init__(self, owner, model, tokenizer):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.owner = owner
        self.model = model
        self.tokenizer = tokenizer
        self.root = "tiny"  # where it says that it loaded the model from
        self.adapters = {}  # the path and the adapted model, by the adapter's name
        self.limit = 256
        self.tamper = lambda path, body, reply: reply
        self.seen = []  # the path, the Authorization header and the time of each call
        self.lock = threading.Lock()

    def answer(self, path, body):
        if path == "/v1/models":
            return {"data": self._cards()}
        if path == "/model_info":
            return {"model_path": self.root, "weight_version": "default"}
        if path == "/detokenize":
            key = "text" if self.owner == "sglang" else "prompt"
            with self.lock:
                return {key: self.tokenizer.decode(body["tokens"])}

        is_vllm_call = path == "/v1/completions"
        prompts = body["prompt"] if is_vllm_call else body["input_ids"]
        if max(map(len, prompts)) >= self.limit:
            return 400, {}
        # SGLang's /generate ignores `model`, and takes an adapter's name as `lora_path`.
        name = body["model"] if is_vllm_call else body.get("lora_path")
        _, model = self.adapters.get(name, (self.root, self.model))
        top_count = body["logprobs"] if is_vllm_call else body["top_logprobs_num"]
        steps_by_prompt = [self._steps(model, prompt, top_count) for prompt in prompts]
        if is_vllm_call:
            choices = [
                {"index": index, "logprobs": _vllm_logprobs(steps, body["echo"])}
                for index, steps in enumerate(steps_by_prompt)
            ]
            return {"choices": choices}
        calls = zip(body["rid"], steps_by_prompt, body["logprob_start_len"], strict=True)
        return [_sglang_answer(*call, last_id=model.config.vocab_size - 1) for call in calls]

    def _cards(self):
        base_root = "tiny" if self.owner == "sglang" else self.root  # SGLang repeats the name
        cards = [{"id": "tiny", "root": base_root, "parent": None, "max_model_len": self.limit}]
        for name, (path, _) in self.adapters.items():
            cards.append({"id": name, "root": path, "parent": "tiny", "max_model_len": None})
        return [{**card, "owned_by": self.owner} for card in cards]

    def _steps(self, model, prompt, top_count):
        """A step for each token of the prompt, and one for the token that is generated."""
        with self.lock, torch.no_grad():
            logprobs = model(torch.tensor([prompt])).logits[0].log_softmax(-1)
        generated = int(logprobs[-1].argmax())
        steps = [Step(prompt[0])]
        for row, token in zip(logprobs, [*prompt[1:], generated], strict=True):
            values, ids = row.topk(top_count)
            likeliest = dict(zip(ids.tolist(), values.tolist(), strict=True))
            steps.append(Step(token, float(row[token]), likeliest))
        return steps


def _vllm_logprobs(steps, echo):
    columns = {"tokens": [], "token_logprobs": [], "top_logprobs": []}
    for step in steps if echo else steps[-1:]:
        name = f"token_id:{step.token}"
        top = {f"token_id:{token}": value for token, value in (step.likeliest or {}).items()}
        top[name] = step.logprob
        columns["tokens"].append(name)
        columns["token_logprobs"].append(step.logprob)
        columns["top_logprobs"].append(None if step.logprob is None else top)
    return columns


def _sglang_answer(request_id, steps, start, last_id):
    first, *scored, generated = steps[start:]
    # SGLang writes 0 for the vocabulary's last id.
    entries = [[step.logprob, 0 if step.token == last_id else step.token, None] for step in scored]
    top_lists = [
        [[value, token, None] for token, value in step.likeliest.items()] for step in scored
    ]
    meta_info = {
        "id": request_id,
        "prompt_tokens": len(steps) - 1,
        "input_token_logprobs": [[None, first.token, None], *entries],
        "input_top_logprobs": [None, *top_lists],
        "output_token_logprobs": [[generated.logprob, generated.token, None]],
    }
    return {"meta_info": meta_info}


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        length = int(self.headers.get("Content-Length", 0))
        body = json.loads(self.rfile.read(length) or "{}")
        authorization = self.headers.get("Authorization")
        self.server.seen.append((self.path, authorization, time.monotonic()))
        reply = self.server.tamper(self.path, body, self.server.answer(self.path, body))
        if not isinstance(reply, tuple):
            self._send(200, {}, reply)
        elif len(reply) == 2:  # some servers quote the key that they refuse
            self._send(*reply, {"error": f"No. You sent {authorization}"})
        else:
            self._send(*reply)

    def _send(self, status, headers, content):
        if not isinstance(content, bytes):
            content = json.dumps(content).encode()
        with suppress(ConnectionError):  # the client may not wait for all of it
            self.send_response(status)
            for name, value in {**headers, "Content-Length": len(content)}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

    def do_GET(self):
        self.do_POST()

    def log_message(self, *_):
        pass
