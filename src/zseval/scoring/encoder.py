"""Turn text requests into token requests: add any examples or chat, encode, and cut to fit."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from zseval.errors import InputError
from zseval.models.info import ModelInfo
from zseval.models.tokenizer_adapters import adapted
from zseval.scoring.chat import Chat
from zseval.scoring.core_tokens import CoreEncoder, check_can_score_core, core_start_token
from zseval.scoring.lm_eval_tokens import (
    UnlikeLmEval,
    lm_evals_prefix,
    with_lm_evals_special_tokens,
)
from zseval.scoring.token_ids import TokenIds
from zseval.scoring.windows import (
    Window,
    describe_window,
    fixed_windows,
    rolling_windows,
    window_length,
)
from zseval.settings import ModelSettings
from zseval.types import (
    CORE_TOKENISATIONS,
    ROLLING,
    WINDOW_CUTS,
    Lead,
    Request,
    RequestGroup,
    TokenRequest,
    Tokens,
)

log = logging.getLogger(__name__)

_GROUPS_AT_ONCE = 2048  # bounds the tokenizer's working memory


@dataclass(slots=True)
class Encoded:
    requests: list[TokenRequest] = field(default_factory=list)
    truncated: int = 0
    split_at_join: int = 0  # requests whose parts were encoded apart, as a token spans the join
    unlike_lm_eval: UnlikeLmEval | None = None  # among the requests of lm-eval's tasks
    # Each text's windows, under the position in `requests` of the first of them.
    windows_at: dict[int, list[Window]] = field(default_factory=dict)
    # For each text request. Only under CORE's tokenisations does its text not tell.
    scored_bytes: list[int | None] = field(default_factory=list)


def _with_space_moved(request: Request) -> Request:
    """Move whitespace from the end of the context to the start of the continuation."""
    context = request.context.rstrip()
    return Request(context, request.context[len(context) :] + request.continuation)


def length_limit(model: ModelInfo, max_length: int | None) -> int | None:
    """Give the most tokens that an input may have: `max_length`, or else the model's own limit."""
    if max_length is None:
        return model.length_limit
    if model.length_limit and max_length > model.length_limit:
        raise InputError(
            f"{model.id} takes at most {model.length_limit} tokens, so --max-length cannot be "
            f"{max_length}. Lower it, or leave it out."
        )
    return max_length


class RequestEncoder:
    """Encodes for one tokenizer and kind of model. It encodes no group of requests twice."""

    def __init__(self, tokenizer: Any, model: ModelInfo, settings: ModelSettings) -> None:
        self.tokenizer = tokenizer
        self.chat = Chat(tokenizer, settings.system) if settings.chat else None
        self._adapter = adapted(tokenizer)
        self._ids = TokenIds(self._adapter)
        self._is_encoder_decoder = model.is_encoder_decoder
        self._limit = length_limit(model, settings.max_length)
        self._settings = settings
        self._may_lack_start_token = False
        # A chat template writes its own special tokens.
        self._start = () if self.chat else self._start_tokens(model, settings)
        self._end = () if self.chat else self._adapter.closing
        self._given_start = () if settings.bos_token_id is None else (settings.bos_token_id,)
        self._encoded: dict[RequestGroup, Encoded] = {}
        self._has_warned_of_cuts = False
        self._has_warned_of_special_tokens = False

    def adds_start_token(self, groups: Sequence[RequestGroup]) -> bool:
        return bool(self._start) or all(group.tokenize in CORE_TOKENISATIONS for group in groups)

    def _start_tokens(self, model: ModelInfo, settings: ModelSettings) -> Tokens:
        if settings.bos_token_id is not None:
            if model.is_encoder_decoder:
                raise InputError("bos_token_id= is for causal models. Drop it.")
            return (settings.bos_token_id,)
        asked = settings.bos
        if asked is not None and model.is_encoder_decoder:
            raise InputError("--bos and --no-bos are for causal models. Drop it.")
        if asked is False:
            return ()
        if self._adapter.opening:
            return self._adapter.opening
        # Gemma is lost without a start token, and yet some of its tokenizers add none.
        needs_one = "gemma" in model.family and not model.is_encoder_decoder
        if not asked and not needs_one:
            is_causal = not model.is_encoder_decoder
            self._may_lack_start_token = is_causal and not self._adapter.knows_its_model
            return ()
        if self._adapter.bos_token_id is None:
            raise InputError(
                "This tokenizer has no start token to add. Give --no-bos, or in Python pass "
                "bos_token_id=."
            )
        return (self._adapter.bos_token_id,)

    def requests_of(self, groups: Sequence[RequestGroup]) -> list[TokenRequest]:
        """Give the token requests as `encode` does, but with no counts and no warning of cuts."""
        self._encode_unknown(groups)
        return [request for group in groups for request in self._encoded[group].requests]

    def _encode_unknown(self, groups: Sequence[RequestGroup]) -> None:
        new_groups = [group for group in dict.fromkeys(groups) if group not in self._encoded]
        if new_groups and not self._has_warned_of_special_tokens:
            self._warn_of_special_tokens(new_groups)
        core_groups = [group for group in new_groups if group.tokenize in CORE_TOKENISATIONS]
        other_groups = [group for group in new_groups if group.tokenize not in CORE_TOKENISATIONS]
        self._encode_core(core_groups)
        if other_groups and self._may_lack_start_token:
            self._may_lack_start_token = False  # it is said once
            log.warning(
                "This tokenizer adds no start token. If the model's training texts began with "
                "one, pass bos_token_id=; if they did not, bos=False drops this notice."
            )
        prompt_groups = []
        for group in other_groups:
            if group.tokenize in WINDOW_CUTS:
                self._encoded[group] = self._encode_text(group)
            else:
                prompt_groups.append(group)
        for first in range(0, len(prompt_groups), _GROUPS_AT_ONCE):
            self._encode_prompts(prompt_groups[first : first + _GROUPS_AT_ONCE])

    def encode(self, groups: Sequence[RequestGroup]) -> Encoded:
        """Give one token request for each request of each group, or for each window of a text."""
        self._encode_unknown(groups)
        total = Encoded()
        for group in groups:
            encoded = self._encoded[group]
            if encoded.windows_at:
                total.windows_at[len(total.requests)] = encoded.windows_at[0]
            total.requests += encoded.requests
            total.scored_bytes += encoded.scored_bytes or [None] * len(group.requests)
            total.truncated += encoded.truncated
            total.split_at_join += encoded.split_at_join
            if encoded.unlike_lm_eval:
                earlier = total.unlike_lm_eval or UnlikeLmEval()
                total.unlike_lm_eval = earlier + encoded.unlike_lm_eval
        if total.truncated and not self._has_warned_of_cuts:
            self._has_warned_of_cuts = True  # or each round would say it again
            message = "%d requests lost their start, to fit the limit of %d tokens."
            log.warning(message, total.truncated, self._limit)
        return total

    def _encode_prompts(self, groups: Sequence[RequestGroup]) -> None:
        sent_groups = [self._as_sent(group) for group in groups]
        self._prepare(sent_groups)
        for group, sent in zip(groups, sent_groups, strict=True):
            encoded = Encoded()
            whole = []
            for request in sent.requests:
                tokens, is_split_at_join = self._encode_one(request, sent)
                whole.append(tokens)
                if is_split_at_join:
                    encoded.split_at_join += 1
            fitted = self._cut_to_fit(sent, whole)
            if len(fitted[0].context) < len(whole[0].context):
                encoded.truncated = len(whole)
            if group.is_lm_evals:
                other_starts = self._count_unlike_lm_evals_contexts(sent, whole)
                encoded.unlike_lm_eval = UnlikeLmEval(
                    encoded.split_at_join, encoded.truncated, other_starts
                )
            # The options mostly have one context, which is then held in memory only once.
            contexts = {context: context for context, _ in fitted}
            encoded.requests = [TokenRequest(contexts[context], rest) for context, rest in fitted]
            self._encoded[group] = encoded

    def _encode_core(self, groups: Sequence[RequestGroup]) -> None:
        if not groups:
            return
        check_can_score_core(self._settings, self._is_encoder_decoder)
        start = self._start or core_start_token(self._adapter)
        encoder = CoreEncoder(self._adapter, start, self._limit)
        for group in groups:
            requests, cut_count = encoder.encode(group)
            scored_bytes = encoder.scored_bytes(group, requests)
            self._encoded[group] = Encoded(requests, cut_count, scored_bytes=scored_bytes)

    def _count_unlike_lm_evals_contexts(self, sent: RequestGroup, whole: list[TokenRequest]) -> int:
        """Count the requests to whose context lm-eval would add other special tokens."""
        count = 0
        for request, tokens in zip(sent.requests, whole, strict=True):
            context = self._ids.of(request.context)
            if tokens.context != with_lm_evals_special_tokens(context, self._adapter):
                count += 1
        return count

    def _encode_text(self, group: RequestGroup) -> Encoded:
        """Cut a document into windows. It is no message, so it gets no chat template."""
        if self._is_encoder_decoder:
            raise InputError(
                "An encoder-decoder model does not predict a text from its start, so it has no "
                "perplexity. Take a causal model, or leave the texts out."
            )
        ((_, text),) = group.requests
        length = window_length(group.tokenize, self._limit)
        tokens = self._ids.of(text)
        if not tokens:
            raise InputError(f"The text {text[:40]!r} has no tokens to score. Remove it.")
        if group.tokenize == ROLLING:
            (start_token,) = self._given_start or self._empty_context()
            requests = rolling_windows(tokens, start_token, length)
        elif self._adapter.can_decode:
            start = self._adapter.opening if self.chat else self._start
            requests = fixed_windows(start + tokens + self._adapter.closing, length)
        else:
            raise InputError(
                "wikitext-joined leaves some tokens out, so counting its bytes needs a tokenizer "
                "with `decode`. Pass one, or take wikitext."
            )
        windows = [describe_window(request, length, self._adapter) for request in requests]
        encoded = Encoded(requests, windows_at={0: windows})
        if group.is_lm_evals:
            # lm-eval scores the tokenizer's special tokens too, which shifts every window.
            has_same_tokens = with_lm_evals_special_tokens(tokens, self._adapter) == tokens
            has_same_start = requests[0].context == lm_evals_prefix(self._adapter)
            differing = 0 if has_same_tokens and has_same_start else len(requests)
            encoded.unlike_lm_eval = UnlikeLmEval(start_token=differing)
        return encoded

    def _as_sent(self, group: RequestGroup) -> RequestGroup:
        """Put the group's preamble and examples before each context, as the model will see it.

        The group also keeps them apart, so that `_prepare` can encode them only once.
        """
        if self.chat and group.is_lm_evals:
            requests = self.chat.lm_evals_requests(group)
            return group._replace(requests=tuple(map(_with_space_moved, requests)))
        if self.chat:
            return RequestGroup(tuple(self.chat.requests(group)), "chat", group.lead)
        lead = group.lead.text
        if not lead and group.tokenize != "joint":
            return group
        requests = [
            Request(lead + context, continuation) for context, continuation in group.requests
        ]
        if group.tokenize == "joint":
            requests = [_with_space_moved(request) for request in requests]
        return group._replace(requests=tuple(requests))

    def _prepare(self, groups: Sequence[RequestGroup]) -> None:
        """Encode in bulk the texts that `_encode_one` will ask for. This only saves time."""
        texts_by_lead: dict[Lead, list[str]] = defaultdict(list)
        mid_texts = []
        for group in groups:
            texts = texts_by_lead[group.lead]
            for context, continuation in group.requests:
                texts.append(context)
                if self._is_encoder_decoder:
                    texts_by_lead[Lead()].append(continuation)
                elif group.tokenize == "joint" and context:
                    texts.append(context + continuation)
                else:
                    mid_texts.append(continuation)
        self._ids.prepare(texts_by_lead.values(), mid_texts)

    def _encode_one(self, request: Request, group: RequestGroup) -> tuple[TokenRequest, bool]:
        """Encode a request, and say whether a token across the join made it encode two parts."""
        tokenize = group.tokenize
        context = self._ids.of(request.context)
        if self._is_encoder_decoder:
            continuation = self._ids.of(request.continuation)
            if tokenize == "separate":
                continuation = self._start + continuation + self._end
            context = self._start + context + self._end
            return TokenRequest(context or self._empty_context(), continuation), False

        continuation = ()
        is_split_at_join = False
        if tokenize == "joint" and request.context:
            whole = self._ids.of(request.context + request.continuation)
            if whole[: len(context)] == context:
                continuation = whole[len(context) :]
            is_split_at_join = not continuation
        elif group.is_lm_evals and not request.context:
            # lm-eval keeps the space that some tokenizers put before a text.
            continuation = self._ids.of(request.continuation)
        if not continuation:
            continuation = self._ids.mid_text(request.continuation)
        if context[: len(self._start)] != self._start:
            context = self._start + context
        return TokenRequest(context or self._empty_context(), continuation), is_split_at_join

    def _empty_context(self) -> Tokens:
        """Give the token that stands for no context, since a model needs one to predict from."""
        for token in (self._adapter.bos_token_id, self._adapter.eos_token_id):
            if token is not None:
                return (token,)
        raise InputError(
            "An empty context needs a start or an end token, and this tokenizer has neither. "
            "Pass bos_token_id=, or use a format and rule with some context."
        )

    def _cut_to_fit(self, group: RequestGroup, whole: list[TokenRequest]) -> list[TokenRequest]:
        """Cut from every context, after its start token, as much as the longest request needs."""
        for (_, text), (_, tokens) in zip(group.requests, whole, strict=True):
            if not tokens:
                raise InputError(
                    f"The continuation {text!r} has no tokens to score. Give it some text."
                )
            if self._limit and len(tokens) > self._limit:
                raise self._too_long(text, tokens)
        if self._is_encoder_decoder:
            lengths = [len(request.context) for request in whole]
        else:
            lengths = [request.input_length for request in whole]
        if not self._limit or max(lengths) <= self._limit:
            return whole

        excess = max(lengths) - self._limit
        kept = len(self._start)
        if self.chat and whole[0].context[0] == self._adapter.bos_token_id:
            kept = 1  # the start token that the template wrote
        shortest_context = min(len(request.context) for request in whole)
        if shortest_context - excess < max(kept, 1):
            longest = max(range(len(whole)), key=lambda index: whole[index].input_length)
            raise self._too_long(group.requests[longest].continuation, whole[longest].continuation)
        return [
            TokenRequest(context[:kept] + context[kept + excess :], continuation)
            for context, continuation in whole
        ]

    def _too_long(self, text: str, tokens: Tokens) -> InputError:
        return InputError(
            f"The option {text[:40]!r}... has {len(tokens)} tokens, and the limit is "
            f"{self._limit}. Shorten it, or use a higher --max-length or a model that takes more."
        )

    def _warn_of_special_tokens(self, groups: Sequence[RequestGroup]) -> None:
        spellings = sorted(self._adapter.special_spellings())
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
                self._has_warned_of_special_tokens = True
                return
