"""The token ids of texts, with no special tokens. A tokenizer is fast only on many at once."""

from collections.abc import Iterable

from zseval.models.tokenizer_adapters import TokenizerAdapter
from zseval.scoring.prefixes import common_prefix
from zseval.types import Tokens

OVERLAP_CHARACTERS = 96
_FEWEST_AGREEING = 8  # tokens


class TokenIds:
    def __init__(self, tokenizer: TokenizerAdapter) -> None:
        self._tokenizer = tokenizer
        self._known: dict[str, Tokens] = {}
        self._anchors = tokenizer.space_guards() or ("",)

    def prepare(self, families: Iterable[Iterable[str]], mid_texts: Iterable[str]) -> None:
        """Encode what `of` and `mid_text` are about to be asked for, and forget the rest.

        The texts of one family may start alike.
        """
        self._known = {}
        for family in (*families, (self._anchors[0] + text for text in mid_texts)):
            if texts := list(dict.fromkeys(family)):
                self._known.update(zip(texts, self._encode_family(texts), strict=True))

    def _encode_family(self, texts: list[str]) -> list[Tokens]:
        """Encode a long shared start once, and each text from a little before the end of it.

        A text's own words can change the last shared tokens, and starting late can change the
        first ones. The two encodings are joined only in a stretch where they agree.
        """
        shared = min(texts)[: common_prefix(min(texts), max(texts))]
        late = len(shared) - OVERLAP_CHARACTERS
        if late < OVERLAP_CHARACTERS or len(texts) < 2:
            return self._encode(texts)
        head, overlap = self._encode([shared, shared[late:]])
        agreeing = common_prefix(head[::-1], overlap[::-1])
        if agreeing < _FEWEST_AGREEING:
            return self._encode(texts)
        head, overlap = head[: -(agreeing // 2)], overlap[: -(agreeing // 2)]
        tails = self._encode([text[late:] for text in texts])
        return [
            head + tail[len(overlap) :]
            if tail[: len(overlap)] == overlap
            else self._encode([text])[0]
            for text, tail in zip(texts, tails, strict=True)
        ]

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
        return self._tokenizer.encode(texts)
