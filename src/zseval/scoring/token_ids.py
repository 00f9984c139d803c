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

    def prepare(self, batches: Iterable[Iterable[str]], mid_texts: Iterable[str]) -> None:
        """Encode what `of` and `mid_text` are about to be asked for, and forget the rest.

        The texts of one batch may start with the same examples.
        """
        self._known = {}
        anchored_texts = [self._anchors[0] + text for text in mid_texts]
        for batch in (*batches, anchored_texts):
            if texts := list(dict.fromkeys(batch)):
                self._known.update(zip(texts, self._encode_with_shared_start(texts), strict=True))

    def _encode_with_shared_start(self, texts: list[str]) -> list[Tokens]:
        """Encode a long shared start once, and each text from a little before the end of it.

        A text's own words can change the last shared tokens, and starting late can change the
        first ones. The two encodings are joined only in a stretch where they agree.
        """
        # What the first and the last text in sorted order share, all of them share.
        shared = min(texts)[: common_prefix(min(texts), max(texts))]
        late_start = len(shared) - OVERLAP_CHARACTERS
        if late_start < OVERLAP_CHARACTERS or len(texts) < 2:
            return self._encode(texts)
        head, overlap = self._encode([shared, shared[late_start:]])
        agreeing_at_end = common_prefix(head[::-1], overlap[::-1])
        if agreeing_at_end < _FEWEST_AGREEING:
            return self._encode(texts)

        # The join is in the middle of the tokens that agree, far from either kind of change.
        head = head[: -(agreeing_at_end // 2)]
        overlap = overlap[: -(agreeing_at_end // 2)]
        tails = self._encode([text[late_start:] for text in texts])
        encoded = []
        for text, tail in zip(texts, tails, strict=True):
            if tail[: len(overlap)] == overlap:
                encoded.append(head + tail[len(overlap) :])
            else:
                encoded += self._encode([text])
        return encoded

    def of(self, text: str) -> Tokens:
        if text not in self._known:
            (self._known[text],) = self._encode([text])
        return self._known[text]

    def mid_text(self, text: str) -> Tokens:
        """Encode a text that goes on from another, without the space that some tokenizers add.

        It is encoded after an anchor, whose tokens are then taken off.
        """
        for anchor in self._anchors:
            anchor_ids = self.of(anchor)
            whole = self.of(anchor + text)
            if whole[: len(anchor_ids)] == anchor_ids:
                return whole[len(anchor_ids) :]
        return ()

    def _encode(self, texts: list[str]) -> list[Tokens]:
        return self._tokenizer.encode(texts)
