"""The start and end tokens that go around a request, and the warnings about special tokens."""

import logging
import re
from collections.abc import Sequence

from zseval.errors import InputError
from zseval.models.info import ModelInfo
from zseval.models.tokenizers.adapters import TokenizerAdapter
from zseval.settings import ModelSettings
from zseval.types import RequestGroup, Tokens

log = logging.getLogger(__name__)


def start_or_end_token(tokenizer: TokenizerAdapter) -> Tokens:
    """Give the start token, or else the end token, or nothing if the tokenizer has neither."""
    for token in (tokenizer.bos_token_id, tokenizer.eos_token_id):
        if token is not None:
            return (token,)
    return ()


def _start_tokens(tokenizer: TokenizerAdapter, model: ModelInfo, settings: ModelSettings) -> Tokens:
    if settings.bos_token_id is not None:
        if model.is_encoder_decoder:
            raise InputError("--bos-token-id is for causal models. Drop it.")
        return (settings.bos_token_id,)
    asked = settings.bos
    if asked is not None and model.is_encoder_decoder:
        raise InputError("--bos and --no-bos are for causal models. Drop it.")
    if asked is False:
        return ()
    if tokenizer.opening:
        return tokenizer.opening
    # Gemma is lost without a start token, and yet some of its tokenizers add none.
    needs_one = "gemma" in model.family and not model.is_encoder_decoder
    if not asked and not needs_one:
        return ()
    if tokenizer.bos_token_id is None:
        raise InputError(
            "This tokenizer has no start token to add. Give --no-bos, or name one with "
            "--bos-token-id (bos_token_id= in Python)."
        )
    return (tokenizer.bos_token_id,)


class SpecialTokens:
    """Each of its warnings is given only once."""

    def __init__(
        self, tokenizer: TokenizerAdapter, model: ModelInfo, settings: ModelSettings
    ) -> None:
        self._tokenizer = tokenizer
        self._given_start = () if settings.bos_token_id is None else (settings.bos_token_id,)
        # A chat template writes its own special tokens.
        self.start = () if settings.chat else _start_tokens(tokenizer, model, settings)
        self.end = () if settings.chat else tokenizer.closing
        self.start_of_joined_text = tokenizer.opening if settings.chat else self.start
        is_start_settled = bool(self.start) or settings.chat or settings.bos is False
        self._may_lack_start_token = not (
            is_start_settled or model.is_encoder_decoder or tokenizer.knows_its_model
        )
        self._has_warned_of_spellings = False

    def empty_context(self) -> Tokens:
        """Give the token that stands for no context, since a model needs one to predict from."""
        if token := start_or_end_token(self._tokenizer):
            return token
        raise InputError(
            "An empty context needs a start or an end token, and this tokenizer has neither. "
            "Name one with --bos-token-id (bos_token_id= in Python), or use a format and rule with "
            "some context."
        )

    def before_document(self) -> int:
        """Give the token from which a document's first token is predicted."""
        (token,) = self._given_start or self.empty_context()
        return token

    def warn_if_start_may_be_missing(self) -> None:
        if self._may_lack_start_token:
            self._may_lack_start_token = False
            log.warning(
                "This tokenizer adds no start token. If the model's training texts began with "
                "one, give --bos-token-id (bos_token_id= in Python); if they did not, --no-bos "
                "(bos=False) drops this notice."
            )

    def warn_of_spellings(self, groups: Sequence[RequestGroup]) -> None:
        """Warn if a text spells out a special token."""
        if self._has_warned_of_spellings:
            return
        spellings = sorted(self._tokenizer.special_spellings())
        if not spellings:
            return
        pattern = re.compile("|".join(map(re.escape, spellings)))
        texts = [lead.text for lead in {group.lead for group in groups}]
        for group in groups:
            for request in group.requests:
                texts += [request.context, request.continuation]
        for text in texts:
            if match := pattern.search(text):
                log.warning(
                    "The text %r holds the spelling of the special token %s, and the model will "
                    "read it as that token.",
                    text[max(0, match.start() - 40) : match.end() + 20],
                    match.group(),
                )
                self._has_warned_of_spellings = True
                return
