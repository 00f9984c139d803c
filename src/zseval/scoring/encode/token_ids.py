"""The token ids of texts, with no special tokens. A tokenizer is fast only on many at once."""

from collections.abc import Iterable
from itertools import islice

from zseval.models.tokenizers.adapters import TokenizerAdapter
from zseval.scoring.prefixes import common_prefix
from zseval.types import Tokens

OVERLAP_CHARACTERS = 96
_FEWEST_AGREEING = 8  # tokens
PIECE_CHARACTERS = 1 << 17  # a tokenizer needs hundreds of bytes for each character that it holds
_PIECE_OVERLAP_CHARACTERS = 1024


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
        all_batches = [list(dict.fromkeys(batch)) for batch in (*batches, anchored_texts)]
        self._encode_shared_starts_once([batch for batch in all_batches if batch])
        self._encode_unknown(text for batch in all_batches for text in batch)

    def _encode_unknown(self, texts: Iterable[str]) -> None:
        if unknown := [text for text in dict.fromkeys(texts) if text not in self._known]:
            self._known.update(zip(unknown, self._encode(unknown), strict=True))

    def _encode_shared_starts_once(self, batches: list[list[str]]) -> None:
        """Encode a batch's long shared start once, and each text from a little before its end.

        A text's own words can change the last shared tokens, and starting late can change the
        first ones. The two encodings are joined only in a stretch where they agree, and any other
        text is left unknown.
        """
        long_starts = []
        for texts in batches:
            # What the first and the last text in sorted order share, all of them share.
            shared = min(texts)[: common_prefix(min(texts), max(texts))]
            if len(shared) >= 2 * OVERLAP_CHARACTERS and len(texts) > 1:
                long_starts.append((texts, shared, len(shared) - OVERLAP_CHARACTERS))
        pieces = []
        for texts, shared, late_start in long_starts:
            pieces += [shared, shared[late_start:], *(text[late_start:] for text in texts)]
        encoded = iter(self._encode(pieces) if pieces else ())

        for texts, _, _ in long_starts:
            head, overlap, *tails = islice(encoded, 2 + len(texts))
            agreeing_at_end = common_prefix(head[::-1], overlap[::-1])
            if agreeing_at_end < _FEWEST_AGREEING:
                continue
            # The join is in the middle of the tokens that agree, far from either kind of change.
            head = head[: -(agreeing_at_end // 2)]
            overlap = overlap[: -(agreeing_at_end // 2)]
            for text, tail in zip(texts, tails, strict=True):
                if tail[: len(overlap)] == overlap:
                    self._known[text] = head + tail[len(overlap) :]

    def of(self, text: str) -> Tokens:
        if text not in self._known:
            self._encode_unknown([text])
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


def document_ids(tokenizer: TokenizerAdapter, text: str) -> Tokens:
    """Encode a text of any length in pieces, with the ids that encoding it whole would give.

    Pieces overlap, and are joined only in a stretch where they agree. Where they do not, as inside
    one endless word, the piece grows until they do.
    """
    # A tokenizer makes a new object of each id, which is four times as large as a place in a list.
    id_objects: dict[int, int] = {}
    ids: list[int] = []
    start = 0
    end = PIECE_CHARACTERS
    (piece,) = tokenizer.encode([text[:end]])
    taken = 0  # how many of the piece's first ids are in `ids` already
    while end < len(text):
        next_start = end - _PIECE_OVERLAP_CHARACTERS
        next_end = end + PIECE_CHARACTERS
        overlap, next_piece = tokenizer.encode([text[next_start:end], text[next_start:next_end]])
        agreeing_at_end = common_prefix(piece[::-1], overlap[::-1])
        # The join is in the middle of the ids that agree, far from the edge of either piece.
        after_join = agreeing_at_end // 2
        before_join = len(overlap) - after_join
        if (
            agreeing_at_end >= _FEWEST_AGREEING
            and next_piece[:before_join] == overlap[:before_join]
        ):
            ids += [id_objects.setdefault(token, token) for token in piece[taken:-after_join]]
            start, end, piece, taken = next_start, next_end, next_piece, before_join
        else:
            end += end - start
            (piece,) = tokenizer.encode([text[start:end]])
    ids += [id_objects.setdefault(token, token) for token in piece[taken:]]
    return tuple(ids)
