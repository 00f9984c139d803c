"""Loopback stand-ins for vLLM and SGLang, written from their source, on a tiny model."""

import http.server
import json
import threading
import time

import torch


class StandIn(http.server.ThreadingHTTPServer):
    """`tamper(path, body, reply)` may give another reply, bytes, or a status with its headers."""

    def __init__(self, owner, model, tokenizer):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.owner, self.model, self.tokenizer = owner, model, tokenizer
        self.tamper = lambda path, body, reply: reply
        self.limit, self.seen, self.lock = 256, [], threading.Lock()
        self.url = f"http://127.0.0.1:{self.server_port}"

    def steps(self, prompt):
        """(log-probability, token) of each token and the top one, and then of the generated."""
        with self.lock, torch.no_grad():
            table = self.model(torch.tensor([prompt])).logits[0].log_softmax(-1)
        tokens = [*prompt[1:], int(table[-1].argmax())]
        scored = [
            ((float(row[t]), t), (float(row.max()), int(row.argmax())))
            for row, t in zip(table, tokens, strict=True)
        ]
        return [((None, prompt[0]), None), *scored]

    def answer(self, path, body):
        if path == "/v1/models":
            return {"data": [{"id": "tiny", "owned_by": self.owner, "max_model_len": self.limit}]}
        if path == "/detokenize":
            with self.lock:
                return {
                    "text" if self.owner == "sglang" else "prompt": self.tokenizer.decode(
                        body["tokens"]
                    )
                }
        if max(map(len, body.get("prompt") or body["input_ids"])) >= self.limit:
            return 400, {}
        if path == "/v1/completions":
            return {
                "choices": [self.choice(*pair, body["echo"]) for pair in enumerate(body["prompt"])]
            }
        return list(map(self.generation, body["rid"], body["input_ids"], body["logprob_start_len"]))

    def choice(self, index, prompt, echo):
        steps = self.steps(prompt)[0 if echo else -1 :]
        logprobs = {
            "tokens": [f"token_id:{token}" for (_, token), _ in steps],
            "token_logprobs": [value for (value, _), _ in steps],
            "top_logprobs": [
                top and {f"token_id:{t}": v for v, t in (own, top)} for own, top in steps
            ],
        }
        return {"index": index, "logprobs": logprobs}

    def generation(self, name, prompt, start):
        _, *steps, (generated, _) = self.steps(prompt)[start:]
        info = {
            "id": name,
            "prompt_tokens": len(prompt),
            "input_token_logprobs": [
                [None, prompt[start], None],
                *([*own, None] for own, _ in steps),
            ],
            "input_top_logprobs": [None, *([[*top, None]] for _, top in steps)],
            "output_token_logprobs": [[*generated, None]],
        }
        return {"meta_info": info}


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        self.server.seen.append((self.path, self.headers.get("Authorization"), time.monotonic()))
        reply = self.server.tamper(self.path, body, self.server.answer(self.path, body))
        status, headers = reply if isinstance(reply, tuple) else (200, {})
        if status != 200:  # some servers quote the key that they refuse
            reply = {"error": f"No. You sent {self.headers.get('Authorization')}"}
        content = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(content)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def do_GET(self):
        self.do_POST()

    def log_message(self, *_):
        pass
