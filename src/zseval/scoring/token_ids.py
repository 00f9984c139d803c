"""The token ids of texts, with no special tokens. A tokenizer is fast only on many at once."""

from collections.abc import Iterable
from itertools import chain
from typing import Any

from zseval.errors import InputError
from zseval.types import Tokens

# Texts that a continuation is unlikely to merge with.
_ANCHORS = ("☃", "\n")


class TokenIds:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._known: dict[str, Tokens] = {}
        adds_space = "".join(tokenizer.tokenize("a")).startswith(("▁", "Ġ"))
        self._anchors = _ANCHORS if adds_space else ("",)
        bare, wrapped = self.of("a"), tuple(tokenizer.encode("a"))
        if not bare:
            raise InputError("The tokenizer has no vocabulary. Name another with --tokenizer.")
        # The special tokens that the tokenizer itself puts around a text.
        self.opening = wrapped[: wrapped.index(bare[0])]
        self.closing = wrapped[len(self.opening) + len(bare) :]

    def prepare(self, texts: Iterable[str], mid_texts: Iterable[str]) -> None:
        """Encode what `of` and `mid_text` are about to be asked for, and forget the rest."""
        distinct = list(dict.fromkeys(chain(texts, (self._anchors[0] + t for t in mid_texts))))
        self._known = dict(zip(distinct, self._encode(distinct), strict=True))

    def of(self, text: str) -> Tokens:
        if text not in self._known:
            (self._known[text],) = self._encode([text])
        return self._known[text]

    def mid_text(self, text: str) -> Tokens:
        """Without the space that some tokenizers put before every text."""
        for anchor in self._anchors:
            lead, whole = self.of(anchor), self.of(anchor + text)
            if whole[: len(lead)] == lead:
                return whole[len(lead) :]
        return ()

    def _encode(self, texts: list[str]) -> list[Tokens]:
        encoded = self._tokenizer(
            texts, add_special_tokens=False, return_attention_mask=False, verbose=False
        )
        return list(map(tuple, encoded["input_ids"]))
