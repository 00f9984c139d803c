"""Turn text requests into token requests, each kind by its own encoding."""

import logging
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from zseval.errors import InputError
from zseval.grouping import grouped
from zseval.models.info import ModelInfo
from zseval.models.tokenizers.adapters import adapted
from zseval.names import counted, in_words
from zseval.scoring.encode.chat import Chat
from zseval.scoring.encode.core_tokens import CoreEncoder, check_can_score_core, core_start_token
from zseval.scoring.encode.encoded import Encoded
from zseval.scoring.encode.lm_eval_tokens import UnlikeLmEval, lm_evals_length_limit
from zseval.scoring.encode.prompt_tokens import PromptEncoder
from zseval.scoring.encode.special_tokens import SpecialTokens
from zseval.scoring.encode.text_tokens import check_can_score_texts, chosen_windows, encode_text
from zseval.scoring.encode.windows import window_length
from zseval.settings import ModelSettings
from zseval.types import CORE_TOKENISATIONS, WINDOW_CUTS, RequestGroup, TokenRequest

log = logging.getLogger(__name__)


def length_limit(
    model: ModelInfo, max_length: int | None, setting: str = "--max-length"
) -> int | None:
    """Give the most tokens that an input may have: `max_length`, or else the model's own limit."""
    if max_length is None:
        return model.length_limit
    if model.length_limit and max_length > model.length_limit:
        raise InputError(
            f"{model.id} takes at most {model.length_limit} tokens, so {setting} cannot be "
            f"{max_length}. Lower it, or leave it out."
        )
    return max_length


def _whole(group: RequestGroup) -> RequestGroup:
    """A text is encoded once, however many samples of its windows are asked for."""
    return group if group.windows is None else group._replace(windows=None)


def _benchmarks_of(groups: Sequence[RequestGroup]) -> list[str]:
    return list(dict.fromkeys(group.benchmark for group in groups if group.benchmark))


class _KindEncoders:
    """One tokenizer's encoder for each kind of request. It keeps nothing, and warns of nothing."""

    def __init__(self, tokenizer: Any, model: ModelInfo, settings: ModelSettings) -> None:
        self.adapter = adapted(tokenizer)
        self.chat = Chat(tokenizer, settings.system) if settings.chat else None
        self.limit = length_limit(model, settings.max_length)
        self.special = SpecialTokens(self.adapter, model, settings)
        self._model = model
        self._settings = settings
        self._prompt_encoders: dict[int | None, PromptEncoder] = {}  # by their limit

    def encode(self, groups: Sequence[RequestGroup]) -> dict[RequestGroup, Encoded]:
        encoded: dict[RequestGroup, Encoded] = {}
        for of_the_suite, members in grouped(groups, lambda group: group.max_length).items():
            # The user's own limit may be all that a module takes, so the lower of the two holds.
            max_length = min(filter(None, (of_the_suite, self._settings.max_length)), default=None)
            encoded |= self._encode_within(members, max_length)
        return encoded

    def _encode_within(
        self, groups: Sequence[RequestGroup], max_length: int | None
    ) -> dict[RequestGroup, Encoded]:
        limit = length_limit(self._model, max_length, "the suite's max_length")
        core_groups = []
        text_groups = []
        prompt_groups = []
        for group in groups:
            if group.tokenize in CORE_TOKENISATIONS:
                core_groups.append(group)
            elif group.tokenize in WINDOW_CUTS:
                text_groups.append(group)
            else:
                prompt_groups.append(group)

        encoded = self._encode_core(core_groups, limit) if core_groups else {}
        for group in text_groups:
            check_can_score_texts(self._model.is_encoder_decoder)
            length = window_length(group.tokenize, limit, max_length)
            encoded[group] = encode_text(group, self.adapter, self.special, length)
        prompts = self._prompt_encoder(limit).encode(prompt_groups)
        encoded.update(zip(prompt_groups, prompts, strict=True))
        return encoded

    def _prompt_encoder(self, limit: int | None) -> PromptEncoder:
        if limit not in self._prompt_encoders:
            self._prompt_encoders[limit] = PromptEncoder(
                self.adapter, self.special, self.chat, self._model.is_encoder_decoder, limit
            )
        return self._prompt_encoders[limit]

    def _encode_core(
        self, groups: Sequence[RequestGroup], limit: int | None
    ) -> dict[RequestGroup, Encoded]:
        check_can_score_core(self._settings, self._model.is_encoder_decoder)
        start = self.special.start or core_start_token(self.adapter)
        return CoreEncoder(self.adapter, start, limit).encode(groups)


class RequestEncoder:
    """Encodes for one tokenizer and kind of model. It encodes no group of requests twice."""

    def __init__(self, tokenizer: Any, model: ModelInfo, settings: ModelSettings) -> None:
        self.tokenizer = tokenizer
        self._encoders = _KindEncoders(tokenizer, model, settings)
        self.adapter = self._encoders.adapter
        self.chat = self._encoders.chat
        self._special = self._encoders.special
        self._limit = self._encoders.limit
        self._is_encoder_decoder = model.is_encoder_decoder
        self._lm_evals_limit = settings.max_length or lm_evals_length_limit(model, self.adapter)
        rebuilt = getattr(tokenizer, "as_rebuilt", None)  # see models/tokenizers/trained_ids.py
        self._rebuilt_encoders = (
            None if rebuilt is None else _KindEncoders(rebuilt, model, settings)
        )
        self._encoded: dict[RequestGroup, Encoded] = {}
        self._has_warned_of_cuts = False

    def adds_start_token(self, groups: Sequence[RequestGroup]) -> bool:
        is_all_core = all(group.tokenize in CORE_TOKENISATIONS for group in groups)
        return bool(self._special.start) or is_all_core

    def requests_of(self, groups: Sequence[RequestGroup]) -> list[TokenRequest]:
        """Give the token requests as `encode` does, but with no counts and no warning of cuts."""
        self._encode_unknown(groups)
        return [request for group in groups for request in self._as_asked(group).requests]

    def encode(self, groups: Sequence[RequestGroup]) -> Encoded:
        """Give one token request for each request of each group, or for each window of a text."""
        self._encode_unknown(groups)
        total = Encoded()
        cut_groups = []
        for group in groups:
            encoded = self._as_asked(group)
            if encoded.windows_at:
                total.windows_at[len(total.requests)] = encoded.windows_at[0]
            total.requests += encoded.requests
            total.scored_bytes += encoded.scored_bytes or [None] * len(group.requests)
            total.truncated += encoded.truncated
            total.split_at_join += encoded.split_at_join
            total.rebuilt_ids += encoded.rebuilt_ids
            if encoded.unlike_lm_eval:
                earlier = total.unlike_lm_eval or UnlikeLmEval()
                total.unlike_lm_eval = earlier + encoded.unlike_lm_eval
            if encoded.truncated:
                cut_groups.append(group)
        total.truncated_in = _benchmarks_of(cut_groups)
        if cut_groups and not self._has_warned_of_cuts:
            self._has_warned_of_cuts = True  # or each round would say it again
            self._warn_of_cuts(cut_groups)
        return total

    def _warn_of_cuts(self, cut_groups: Sequence[RequestGroup]) -> None:
        for max_length, groups in grouped(cut_groups, lambda group: group.max_length).items():
            limit = min(filter(None, (max_length, self._limit)))
            count = sum(self._as_asked(group).truncated for group in groups)
            requests = counted(count, "request")
            if benchmarks := _benchmarks_of(groups):
                requests += f" of {in_words(benchmarks)}"
            log.warning("%s lost the prompt's start, to fit %d tokens.", requests, limit)

    def window_count(self, text: RequestGroup) -> int:
        """Count all of a text's windows, whichever of them are asked for."""
        return len(self.requests_of([_whole(text)]))

    def _as_asked(self, group: RequestGroup) -> Encoded:
        encoded = self._encoded[_whole(group)]
        return encoded if group.windows is None else chosen_windows(encoded, group.windows)

    def _encode_unknown(self, groups: Sequence[RequestGroup]) -> None:
        if new_groups := self.unknown(groups):
            self.take_over(new_groups, self.encoded_apart(new_groups))

    # The steps of that, which several processes can share

    def unknown(self, groups: Sequence[RequestGroup]) -> list[RequestGroup]:
        return [group for group in dict.fromkeys(map(_whole, groups)) if group not in self._encoded]

    def encoded_apart(self, groups: Sequence[RequestGroup]) -> list[Encoded]:
        """Encode groups without keeping them."""
        encoded = self._encoders.encode(groups)
        self._count_rebuilt_ids(encoded)
        for of_group in encoded.values():
            self._count_lm_evals_cuts(of_group)
        return [encoded[group] for group in groups]

    def take_over(self, groups: Sequence[RequestGroup], encoded: Sequence[Encoded]) -> None:
        self._special.warn_of_spellings(groups)
        if any(group.tokenize not in CORE_TOKENISATIONS for group in groups):
            self._special.warn_if_start_may_be_missing()
        self._encoded.update(zip(groups, encoded, strict=True))

    def _count_rebuilt_ids(self, encoded: dict[RequestGroup, Encoded]) -> None:
        if self._rebuilt_encoders is None:
            return
        try:
            rebuilt = self._rebuilt_encoders.encode(list(encoded))
        except InputError:  # the rebuilt tokenizer cannot even encode them
            rebuilt = {group: Encoded() for group in encoded}
        for group, ours in encoded.items():
            pairs = zip_longest(ours.requests, rebuilt[group].requests)
            ours.rebuilt_ids = sum(1 for our, their in pairs if our is not None and our != their)

    def _count_lm_evals_cuts(self, encoded: Encoded) -> None:
        """Count the requests that are longer than lm-eval would let them be."""
        if encoded.unlike_lm_eval is None or encoded.truncated:
            return
        if self._is_encoder_decoder:
            lengths = [len(request.context) for request in encoded.requests]
        else:
            lengths = [request.input_length for request in encoded.requests]
        count = sum(length > self._lm_evals_limit for length in lengths)
        encoded.unlike_lm_eval += UnlikeLmEval(cut_by_lm_eval=count)
