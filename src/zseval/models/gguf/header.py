"""What a GGUF file says about itself, and what to tell the user if llama.cpp cannot read it."""

from typing import NamedTuple

SERVER_ADVICE = "serve it with `llama-server -m FILE`, and add --server http://127.0.0.1:8080"


class GgufHeader(NamedTuple):
    architecture: str
    parameters: int
    hidden_size: int | None
    length_limit: int | None
    # Past this many tokens in its context, some models take other rotary frequencies.
    original_length: int | None
    quantisation: str | None
    is_encoder_decoder: bool
    is_causal: bool
    # Of the library that read it
    version: str
    has_gpu: bool


class Vocabulary(NamedTuple):
    pieces: list[bytes]  # what each token stands for
    special_tokens: list[int]
    ordinary_tokens: list[int]
    start_token: int | None
    end_token: int | None
    adds_start_token: bool
    chat_template: str | None


def advice_on(name: str, cause: str) -> str:
    if "unknown model architecture" in cause or "unknown pre-tokenizer" in cause:
        fix = f"Upgrade llama-cpp-python, or {SERVER_ADVICE}"
    elif "failed to allocate" in cause or "out of memory" in cause:
        fix = "Use --device cpu, a smaller file or a lower --max-length"
    else:
        fix = f"Download or convert it again. If a newer llama.cpp runs it, {SERVER_ADVICE}"
    return f"llama.cpp cannot run {name} ({cause}). {fix}."
