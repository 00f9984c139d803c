"""One small interface over any tokenizer: that of transformers, another library, or a user."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from zseval.errors import InputError, first_line
from zseval.types import Tokens

# Texts that a continuation is unlikely to merge with.
ANCHORS = ("☃", "\n")
# A decoder must give this back, with its spaces, for bytes to be counted from it.
_DECODED_SAMPLE = "the tide is in , and the hens sat on a stone ."
# Attributes or methods: those of transformers, SentencePiece, nanochat and tiktoken.
_START_TOKEN_NAMES = ("bos_token_id", "bos_id", "get_bos_token_id")
_END_TOKEN_NAMES = ("eos_token_id", "eos_id", "eot_token")


def _named_token(tokenizer: Any, names: Sequence[str]) -> int | None:
    """Give the id that the tokenizer has under one of the names, if any."""
    for name in names:
        with suppress(KeyError):  # tiktoken's, where it has no such token
            value = getattr(tokenizer, name, None)
            token = value() if callable(value) else value
            if isinstance(token, int) and token >= 0:  # SentencePiece writes -1 for none
                return token
    return None


class TokenizerAdapter:
    """Serves any object whose `encode(text)` gives ids. Subclasses know more of their library."""

    # Whether it tells if its model wants a start token. SentencePiece, for one, does not.
    knows_its_model = False

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        self.bos_token_id = _named_token(tokenizer, _START_TOKEN_NAMES)
        self.eos_token_id = _named_token(tokenizer, _END_TOKEN_NAMES)
        # The special tokens that the tokenizer itself puts around a text.
        self.opening, self.closing = self._special_tokens_around_a_text()

    def encode(self, texts: list[str]) -> list[Tokens]:
        """Give each text's ids, with no special token around them."""
        encoded = []
        for text in texts:
            ids = self._with_special_tokens(text)
            encoded.append(ids[len(self.opening) : len(ids) - len(self.closing)])
        return encoded

    @property
    def can_decode(self) -> bool:
        return hasattr(self.tokenizer, "decode")

    @cached_property
    def decodes_faithfully(self) -> bool:
        """Whether `decode` gives a text back. With no decoder, it gives the tokens' names."""
        if not self.can_decode:
            return False
        try:
            (ids,) = self.encode([_DECODED_SAMPLE])
        except InputError:  # such as from a table of characters that lacks one of these
            return False
        return self.decode(ids).strip() == _DECODED_SAMPLE

    def decode(self, tokens: Tokens) -> str:
        return str(self.tokenizer.decode(list(tokens)))

    def space_guards(self) -> Sequence[str]:
        """Give texts to put before another, so that the tokenizer adds no space of its own to it.

        There are none if it adds no space, which shows in "a" having the same ids after them.
        """
        (alone,) = self.encode(["a"])
        guards = []
        for anchor in (*ANCHORS, "."):
            try:
                lead, whole = self.encode([anchor, anchor + "a"])
            except InputError:  # such as from a table of characters that lacks this one
                continue
            keeps_them_apart = 0 < len(lead) < len(whole) and whole[: len(lead)] == lead
            if keeps_them_apart and whole[len(lead) :] != alone:
                guards.append(anchor)
        return guards

    def special_spellings(self) -> set[str]:
        """Give the texts that it reads as special tokens, as far as it tells."""
        return set()

    def ordinary_tokens(self) -> list[int]:
        """List the tokens that were learnt and not added, as far as it tells."""
        return []

    def _special_tokens_around_a_text(self) -> tuple[Tokens, Tokens]:
        """The empty text gets only the special tokens, and "a" shows which of them come first."""
        empty = self._with_special_tokens("")
        letter = self._with_special_tokens("a")
        if not letter:
            raise _no_vocabulary_error()
        for count in range(len(empty), -1, -1):
            opening = empty[:count]
            closing = empty[count:]
            if letter[:count] == opening and letter[len(letter) - len(closing) :] == closing:
                return opening, closing
        return (), ()

    def _with_special_tokens(self, text: str) -> Tokens:
        # tiktoken's `encode` refuses a text that spells a special token. This reads it as text.
        encode = getattr(self.tokenizer, "encode_ordinary", self.tokenizer.encode)
        try:
            result = encode(text)
        except Exception as error:  # a user's tokenizer may raise anything
            raise InputError(
                f"The tokenizer cannot encode the text {text[:80]!r} ({type(error).__name__}: "
                f"{first_line(error)}). Pass one that takes any text."
            ) from error
        ids = getattr(result, "ids", result)
        array = np.ravel(ids.tolist() if hasattr(ids, "tolist") else ids)
        if array.size > 0 and array.dtype.kind not in "iu":
            raise InputError(
                f"The tokenizer's encode({text[:40]!r}) gave {repr(result)[:80]}. It must give "
                "token ids, such as a list of whole numbers."
            )
        return tuple(array.tolist())


class _TokenizersAdapter(TokenizerAdapter):
    """For the library `tokenizers`, whose format is tokenizer.json."""

    def __init__(self, tokenizer: Any) -> None:
        # A tokenizer may be saved with the padding or the cutting of its last training.
        if tokenizer.padding or tokenizer.truncation:
            tokenizer = copy.deepcopy(tokenizer)
            tokenizer.no_padding()
            tokenizer.no_truncation()
        super().__init__(tokenizer)

    def encode(self, texts: list[str]) -> list[Tokens]:
        encodings = self.tokenizer.encode_batch(texts, add_special_tokens=False)
        return [tuple(encoding.ids) for encoding in encodings]

    def special_spellings(self) -> set[str]:
        return _spellings_in(self.tokenizer.get_added_tokens_decoder())


class _TransformersAdapter(TokenizerAdapter):
    knows_its_model = True

    def encode(self, texts: list[str]) -> list[Tokens]:
        encoded = self.tokenizer(
            texts, add_special_tokens=False, return_attention_mask=False, verbose=False
        )
        return list(map(tuple, encoded["input_ids"]))

    def decode(self, tokens: Tokens) -> str:
        return str(self.tokenizer.decode(list(tokens), clean_up_tokenization_spaces=False))

    def space_guards(self) -> Sequence[str]:
        adds_space = "".join(self.tokenizer.tokenize("a")).startswith(("▁", "Ġ"))
        return ANCHORS if adds_space else ()

    def special_spellings(self) -> set[str]:
        added_tokens = self.tokenizer.added_tokens_decoder
        if not isinstance(added_tokens, Mapping):  # as in Mistral's own tokenizer
            return set()
        return _spellings_in(added_tokens)

    def ordinary_tokens(self) -> list[int]:
        added = {*self.tokenizer.all_special_ids, *self.tokenizer.get_added_vocab().values()}
        return [token for token in range(len(self.tokenizer)) if token not in added]

    def _special_tokens_around_a_text(self) -> tuple[Tokens, Tokens]:
        (bare,) = self.encode(["a"])
        if not bare:
            raise _no_vocabulary_error()
        wrapped = tuple(self.tokenizer.encode("a"))
        text_start = wrapped.index(bare[0])
        return wrapped[:text_start], wrapped[text_start + len(bare) :]


class _GgufAdapter(TokenizerAdapter):
    """For models/gguf/tokenizer.py."""

    knows_its_model = True

    def encode(self, texts: list[str]) -> list[Tokens]:
        return list(self.tokenizer.encode_texts(texts))

    def special_spellings(self) -> set[str]:
        return {self.decode((token,)) for token in self.tokenizer.vocabulary.special_tokens} - {""}

    def ordinary_tokens(self) -> list[int]:
        return list(self.tokenizer.vocabulary.ordinary_tokens)


def _spellings_in(added_tokens: Mapping[int, Any]) -> set[str]:
    return {token.content for token in added_tokens.values() if token.special}


def _no_vocabulary_error() -> InputError:
    return InputError("The tokenizer has no vocabulary. Name another with --tokenizer.")


def is_from_transformers(tokenizer: Any) -> bool:
    return hasattr(tokenizer, "special_tokens_map") and hasattr(tokenizer, "added_tokens_decoder")


def adapted(tokenizer: Any) -> TokenizerAdapter:
    if is_from_transformers(tokenizer):
        return _TransformersAdapter(tokenizer)
    if hasattr(tokenizer, "encode_texts") and hasattr(tokenizer, "vocabulary"):
        return _GgufAdapter(tokenizer)
    if hasattr(tokenizer, "encode_batch") and hasattr(tokenizer, "no_truncation"):
        return _TokenizersAdapter(tokenizer)
    return TokenizerAdapter(tokenizer)


def changeable_state(tokenizer: Any) -> object:
    """Give a value that changes when a user adds tokens, as between two evaluations."""
    if is_from_transformers(tokenizer):
        return len(tokenizer), dict(tokenizer.special_tokens_map)
    if hasattr(tokenizer, "get_vocab_size"):
        return tokenizer.get_vocab_size()
    return None


def name_of(tokenizer: Any) -> str | None:
    """Give the name that a run records for a tokenizer that was passed as an object."""
    if is_from_transformers(tokenizer):
        return tokenizer.name_or_path or None
    name = getattr(tokenizer, "name", None)  # tiktoken's, such as "gpt2"
    return name if isinstance(name, str) else type(tokenizer).__name__
