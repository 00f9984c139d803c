"""CORE's tokenisation: encode each whole text, and find the part to score among its tokens."""

from collections.abc import Sequence

from zseval.errors import InputError
from zseval.models.tokenizers.adapters import TokenizerAdapter
from zseval.scoring.encode.encoded import Encoded, cannot_encode
from zseval.scoring.encode.special_tokens import start_or_end_token
from zseval.scoring.encode.token_ids import TokenIds
from zseval.scoring.encode.windows import scored_text
from zseval.scoring.prefixes import common_prefix
from zseval.settings import ModelSettings
from zseval.types import AFTER_PROMPT, AFTER_SHARED_START, RequestGroup, TokenRequest, Tokens

_GROUPS_AT_ONCE = 128  # enough for a tokenizer's threads; each has its own long examples


def check_can_score_core(settings: ModelSettings, is_encoder_decoder: bool) -> None:
    if is_encoder_decoder:
        raise InputError(
            "CORE scores the end of one running text, which an encoder-decoder model cannot do. "
            "Take a causal model, or another suite."
        )
    if settings.chat:
        raise InputError("CORE is defined on plain texts, with no chat template. Drop --chat.")
    if settings.bos is False:
        raise InputError("CORE puts a start token before every text. Drop --no-bos.")


def core_start_token(tokenizer: TokenizerAdapter) -> Tokens:
    """Give the start token of a tokenizer that adds none. Its end token serves if it names none."""
    if token := start_or_end_token(tokenizer):
        return token
    raise InputError(
        "CORE puts a start token before every text, and this tokenizer names none. In Python, "
        "name the one that the model was trained with: --bos-token-id (bos_token_id= in Python)."
    )


def _texts_of(group: RequestGroup) -> list[str]:
    """Give the whole text of each request. A target's is followed by its prompt alone."""
    lead = group.lead.text
    texts = [lead + context + continuation for context, continuation in group.requests]
    if group.tokenize == AFTER_PROMPT:
        texts.append((lead + group.requests[0].context).strip())
    return texts


class CoreEncoder:
    def __init__(self, tokenizer: TokenizerAdapter, start: Tokens, limit: int | None) -> None:
        self._tokenizer = tokenizer
        self._ids = TokenIds(tokenizer)
        self._start = start
        self._limit = limit
        # A tokenizer makes a new object of each id. With one for each value, tokens take a fifth
        # of the memory.
        self._id_objects: dict[int, int] = {}

    def encode(self, groups: Sequence[RequestGroup]) -> dict[RequestGroup, Encoded]:
        encoded: dict[RequestGroup, Encoded] = {}
        for first in range(0, len(groups), _GROUPS_AT_ONCE):
            some = {group: _texts_of(group) for group in groups[first : first + _GROUPS_AT_ONCE]}
            self._ids.prepare(some.values(), [])
            encoded |= {group: self._encode_group(group, texts) for group, texts in some.items()}
        return encoded

    def _encode_group(self, group: RequestGroup, texts: Sequence[str]) -> Encoded:
        """An option may be left with no token to score."""
        sequences = [self._start + self._ids.of(text) for text in texts]
        counts = _scored_counts(sequences, group.tokenize)

        requests = []
        cut_count = 0
        contexts: dict[Tokens, Tokens] = {}  # the options mostly have one, which is held once
        for (_, text), sequence, count in zip(group.requests, sequences, counts, strict=False):
            if self._limit and len(sequence) > self._limit:
                sequence = sequence[-self._limit :]
                cut_count += 1
            self._check_can_be_scored(group, text, count, len(sequence))
            context = sequence[: len(sequence) - count]
            if context not in contexts:
                contexts[context] = self._with_shared_objects(context)
            requests.append(TokenRequest(contexts[context], sequence[len(context) :]))
        return Encoded(requests, cut_count, scored_bytes=self._scored_bytes(group, requests))

    def _scored_bytes(
        self, group: RequestGroup, requests: Sequence[TokenRequest]
    ) -> list[int | None]:
        """Count the bytes of each request's scored tokens, for bits per byte.

        Those of a target are its continuation, which also stands in where nothing can be decoded.
        """
        if group.tokenize == AFTER_PROMPT or not self._tokenizer.decodes_faithfully:
            return [len(continuation.encode()) for _, continuation in group.requests]
        return [len(scored_text(request, self._tokenizer).encode()) for request in requests]

    def _with_shared_objects(self, tokens: Tokens) -> Tokens:
        return tuple(map(self._id_objects.setdefault, tokens, tokens))

    def _check_can_be_scored(self, group: RequestGroup, text: str, count: int, length: int) -> None:
        if count >= length:
            raise cannot_encode(
                group,
                f"The continuation {text[:40]!r}... has {count} tokens to score, and the limit of "
                f"{self._limit} leaves none before them. Use a higher --max-length, or a model "
                "that takes more.",
            )
        if count == 0 and group.tokenize == AFTER_PROMPT:
            raise cannot_encode(
                group,
                f"This tokenizer gives the continuation {text[:40]!r} no tokens to score. Use "
                "one that encodes any text.",
            )


def _scored_counts(sequences: Sequence[Tokens], tokenize: str) -> list[int]:
    """Count the tokens that are scored at the end of each option's text."""
    if tokenize == AFTER_PROMPT:
        whole, prompt = sequences
        return [len(whole) - common_prefix(whole, prompt)]
    # What the first and the last in sorted order share, all of them share.
    if tokenize == AFTER_SHARED_START:
        shared = common_prefix(min(sequences), max(sequences))
        return [len(sequence) - shared for sequence in sequences]
    backwards = [sequence[:0:-1] for sequence in sequences]  # without the start token
    return [common_prefix(min(backwards), max(backwards))] * len(sequences)
