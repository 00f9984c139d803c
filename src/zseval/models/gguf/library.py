"""Load a GGUF file with llama.cpp, and read its description and its tokens.

Only the child process of process.py imports this.
"""

import ctypes
import os
import sys
from typing import Any

import llama_cpp

from zseval.models.gguf.header import GgufHeader, Vocabulary
from zseval.models.gguf.process import LlamaCppError
from zseval.types import Tokens

_LEVEL_OF_ERRORS = 4
_LONGEST_VALUE = 4096  # bytes, of a key in the header or of one token
_TYPE_PREFIX = "LLAMA_FTYPE_MOSTLY_"
_UNQUANTISED_TYPES = ("F16", "BF16")


def _log_errors(level: int, text: bytes, _: Any) -> None:
    if level == _LEVEL_OF_ERRORS:
        print(text.decode(errors="replace"), end="", file=sys.stderr, flush=True)


_LOGGER = llama_cpp.llama_log_callback(_log_errors)  # the library holds no reference to it


def load(path: str, parameters: Any) -> Any:
    llama_cpp.llama_log_set(_LOGGER, ctypes.c_void_p())
    llama_cpp.llama_backend_init()
    model = llama_cpp.llama_model_load_from_file(os.fsencode(path), parameters)
    if not model:
        raise LlamaCppError
    return model


def _as_llama() -> Any:
    """Make the list of overrides under which llama.cpp takes any architecture for Llama."""
    overrides = (llama_cpp.llama_model_kv_override * 2)()  # an empty one ends the list
    overrides[0].tag = llama_cpp.LLAMA_KV_OVERRIDE_TYPE_STR
    overrides[0].key = b"general.architecture"
    overrides[0].value.val_str = b"llama"
    return overrides


class FileReader:
    """A GGUF file without its weights."""

    def __init__(self, path: str, takes_any_architecture: bool) -> None:
        parameters = llama_cpp.llama_model_default_params()
        parameters.vocab_only = True
        if takes_any_architecture:
            parameters.kv_overrides = _as_llama()
        self._model = load(path, parameters)
        self._vocabulary = llama_cpp.llama_model_get_vocab(self._model)
        self._buffer = ctypes.create_string_buffer(_LONGEST_VALUE)

    def _value(self, key: str) -> str | None:
        buffer = self._buffer
        length = llama_cpp.llama_model_meta_val_str(self._model, key.encode(), buffer, len(buffer))
        return None if length < 0 else buffer.value.decode(errors="replace")

    def _number(self, key: str) -> int | None:
        value = self._value(key)
        return int(value) if value else None

    def _quantisation(self) -> str | None:
        file_type = self._number("general.file_type")
        for constant, value in vars(llama_cpp).items():
            name = constant.removeprefix(_TYPE_PREFIX)
            if name != constant and value == file_type and name not in _UNQUANTISED_TYPES:
                return str(name)
        return None

    def header(self) -> GgufHeader:
        architecture = str(self._value("general.architecture"))
        attends_ahead = self._value(f"{architecture}.attention.causal") == "false"
        return GgufHeader(
            architecture=architecture,
            parameters=llama_cpp.llama_model_n_params(self._model),
            hidden_size=self._number(f"{architecture}.embedding_length"),
            length_limit=self._number(f"{architecture}.context_length"),
            original_length=self._number(f"{architecture}.rope.scaling.original_context_length"),
            quantisation=self._quantisation(),
            is_encoder_decoder=llama_cpp.llama_model_has_encoder(self._model),
            is_causal=not attends_ahead and not llama_cpp.llama_model_is_diffusion(self._model),
            version=llama_cpp.__version__,
            has_gpu=llama_cpp.llama_supports_gpu_offload(),
        )

    def _piece(self, token: int) -> bytes:
        buffer = self._buffer
        length = llama_cpp.llama_token_to_piece(
            self._vocabulary, token, buffer, len(buffer), 0, True
        )
        return ctypes.string_at(buffer, max(length, 0))

    def vocabulary(self) -> Vocabulary:
        tokens = range(llama_cpp.llama_vocab_n_tokens(self._vocabulary))
        kinds = [llama_cpp.llama_vocab_get_attr(self._vocabulary, token) for token in tokens]
        start_token = llama_cpp.llama_vocab_bos(self._vocabulary)
        end_token = llama_cpp.llama_vocab_eos(self._vocabulary)
        template = llama_cpp.llama_model_chat_template(self._model, None)
        return Vocabulary(
            pieces=[self._piece(token) for token in tokens],
            special_tokens=[t for t in tokens if kinds[t] & llama_cpp.LLAMA_TOKEN_ATTR_CONTROL],
            ordinary_tokens=[t for t in tokens if kinds[t] & llama_cpp.LLAMA_TOKEN_ATTR_NORMAL],
            start_token=start_token if start_token >= 0 else None,
            end_token=end_token if end_token >= 0 else None,
            adds_start_token=llama_cpp.llama_vocab_get_add_bos(self._vocabulary),
            chat_template=template.decode() if template else None,
        )

    def encode(self, texts: list[str]) -> list[Tokens]:
        """Add no special token, but read one that a text spells out, as transformers does."""
        encoded = []
        for text in texts:
            content = text.encode()
            # At worst each byte is a space, which SentencePiece writes as three, and adds another.
            room = 6 * len(content) + 3
            tokens = (llama_cpp.llama_token * room)()
            count = llama_cpp.llama_tokenize(
                self._vocabulary, content, len(content), tokens, room, False, True
            )
            if count < 0:
                raise LlamaCppError
            encoded.append(tuple(tokens[:count]))
        return encoded
