"""Reuse one model's encoded requests for the next model."""

from typing import Any

from zseval.models.info import ModelInfo
from zseval.models.tokenizers.adapters import changeable_state
from zseval.scoring.encode.encoder import RequestEncoder
from zseval.settings import ModelSettings


class EncoderCache:
    """Keeps one model's tokenizer and encoded requests, for the next model that encodes alike.

    Its models must all be scored with the same settings, as an Evaluator's are.
    """

    def __init__(self) -> None:
        self._tokenizer_key: object = None
        self._setup: tuple[object, ...] = ()
        self._encoder: RequestEncoder | None = None

    def tokenizer_for(self, tokenizer_key: object) -> Any:
        """Give the tokenizer if it is the one with this key, and otherwise None."""
        if self._encoder and tokenizer_key == self._tokenizer_key:
            return self._encoder.tokenizer
        return None

    def encoder_for(
        self, tokenizer_key: object, tokenizer: Any, model: ModelInfo, settings: ModelSettings
    ) -> RequestEncoder:
        # A user may add tokens to a tokenizer between two calls, or give it another template.
        setup = (
            changeable_state(tokenizer),
            getattr(tokenizer, "chat_template", None) if settings.chat else None,
            model.family,
            model.is_encoder_decoder,
            model.length_limit,
            model.lm_evals_limit,
        )
        if not self._encoder or self._encoder.tokenizer is not tokenizer or setup != self._setup:
            self._encoder = RequestEncoder(tokenizer, model, settings)
            self._tokenizer_key = tokenizer_key
            self._setup = setup
        return self._encoder
