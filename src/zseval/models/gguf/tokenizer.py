"""A GGUF file's own tokenizer, as llama.cpp applies it."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from zseval.models.files.location import Location
from zseval.models.gguf.header import Vocabulary, advice_on
from zseval.models.gguf.process import Child
from zseval.types import Record, Tokens


def file_reader(location: Location, takes_any_architecture: bool) -> Child:
    reader = Child("zseval.models.gguf.library", partial(advice_on, location.name))
    reader.make("FileReader", str(location.gguf_path), takes_any_architecture)
    return reader


class GgufTokenizer:
    """Its methods and attributes are named as those of transformers' tokenizers."""

    def __init__(self, location: Location) -> None:
        # Tokens do not depend on the architecture, and a server may know more of those.
        self._reader = file_reader(location, takes_any_architecture=True)
        self.vocabulary: Vocabulary = self._reader.call("vocabulary")
        self.bos_token_id = self.vocabulary.start_token
        self.eos_token_id = self.vocabulary.end_token
        self.chat_template: str | None = self.vocabulary.chat_template

    def encode_texts(self, texts: list[str]) -> list[Tokens]:
        """Give each text's ids, with no special token around them."""
        encoded: list[Tokens] = self._reader.call("encode", texts)
        return encoded

    def encode(self, text: str) -> list[int]:
        (tokens,) = self.encode_texts([text])
        if self.vocabulary.adds_start_token and self.bos_token_id is not None:
            return [self.bos_token_id, *tokens]
        return list(tokens)

    def decode(self, tokens: Sequence[int]) -> str:
        # llama.cpp's own decoder would take out the spaces before punctuation.
        return b"".join(self.vocabulary.pieces[token] for token in tokens).decode(errors="replace")

    def get_chat_template(self) -> str | None:
        return self.chat_template

    def apply_chat_template(
        self, messages: Sequence[Record], tokenize: bool, **options: Any
    ) -> str:
        from transformers.utils.chat_template_utils import render_jinja_template  # slow to import

        for name, token in (("bos_token", self.bos_token_id), ("eos_token", self.eos_token_id)):
            options[name] = "" if token is None else self.decode([token])
        (text,), _ = render_jinja_template([messages], **options)
        return str(text)
