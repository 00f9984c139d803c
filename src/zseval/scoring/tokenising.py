"""Text requests to token requests: word each as it is sent, encode its two parts, cut to fit."""

import logging
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any
from weakref import WeakKeyDictionary

from zseval.errors import InputError
from zseval.models.info import ModelInfo
from zseval.scoring.chat import Chat
from zseval.scoring.token_ids import TokenIds
from zseval.settings import ModelSettings
from zseval.types import Lead, Request, RequestGroup, TokenRequest, Tokens

log = logging.getLogger(__name__)

_GROUPS_AT_ONCE = 2048  # bounds the tokenizer's working memory


@dataclass
class Encoded:
    requests: list[TokenRequest] = field(default_factory=list)
    truncated: int = 0
    split_at_join: int = 0


# Each tokenizer's last result: a training loop, or a row of checkpoints, asks for it again.
_last_encoded: WeakKeyDictionary[Any, tuple[object, Encoded]] = WeakKeyDictionary()


def _with_space_moved(request: Request) -> Request:
    context = request.context.rstrip()
    return Request(context, request.context[len(context) :] + request.continuation)


class RequestEncoder:
    def __init__(self, tokenizer: Any, model: ModelInfo, settings: ModelSettings) -> None:
        self.tokenizer = tokenizer
        self.chat = Chat(tokenizer, settings.system) if settings.chat else None
        self._ids = TokenIds(tokenizer)
        self._seq2seq, self._limit = model.is_encoder_decoder, model.length_limit
        # A chat template writes its own special tokens.
        self._start = () if self.chat else self._start_tokens(model, settings.bos)
        self._end = () if self.chat else self._ids.closing
        self._setup = (
            *(
                len(tokenizer),
                tokenizer.special_tokens_map,
                settings.chat and tokenizer.chat_template,
            ),
            *(self._start, self._end, self._seq2seq, self._limit, settings.chat, settings.system),
        )

    @property
    def adds_start_token(self) -> bool:
        return bool(self._start)

    def _start_tokens(self, model: ModelInfo, asked: bool | None) -> Tokens:
        if asked is not None and model.is_encoder_decoder:
            raise InputError("--bos and --no-bos are for causal models. Drop it.")
        if asked is False:
            return ()
        # Gemma is lost without it, and yet some of its tokenizers add none.
        if self._ids.opening or not (
            asked or ("gemma" in model.family and not model.is_encoder_decoder)
        ):
            return self._ids.opening
        if self.tokenizer.bos_token_id is None:
            raise InputError("This tokenizer has no start token to add. Give --no-bos.")
        return (self.tokenizer.bos_token_id,)

    def encode(self, groups: Sequence[RequestGroup]) -> Encoded:
        """One token request for each request of each group, in order."""
        key, encoded = _last_encoded.get(self.tokenizer, (None, Encoded()))
        if key != (groups, self._setup):
            self._warn_of_special_tokens(groups)
            encoded = Encoded()
            for first in range(0, len(groups), _GROUPS_AT_ONCE):
                self._encode_into(encoded, groups[first : first + _GROUPS_AT_ONCE])
            _last_encoded[self.tokenizer] = ((groups, self._setup), encoded)
        if encoded.truncated:
            message = "%d requests were over the model's limit of %d tokens and lost their start."
            log.warning(message, encoded.truncated, self._limit)
        return encoded

    def _encode_into(self, encoded: Encoded, groups: Sequence[RequestGroup]) -> None:
        sent = [self._as_sent(group) for group in groups]
        self._prepare(sent)
        for group in sent:
            whole = [self._parts(request, group.tokenize, encoded) for request in group.requests]
            fitted = self._cut_to_fit(group, whole)
            encoded.truncated += len(whole) if fitted is not whole else 0
            contexts = {context: context for context, _ in fitted}  # one copy of each, in memory
            encoded.requests += (TokenRequest(contexts[head], tail) for head, tail in fitted)

    def _as_sent(self, group: RequestGroup) -> RequestGroup:
        """The lead becomes part of each context; the group keeps it to tell what is shared."""
        if self.chat:
            return RequestGroup(tuple(self.chat.requests(group)), "chat", group.lead)
        lead = group.lead.text
        requests = (Request(lead + context, text) for context, text in group.requests)
        return group._replace(
            requests=tuple(
                map(_with_space_moved, requests) if group.tokenize == "joint" else requests
            )
        )

    def _prepare(self, groups: Sequence[RequestGroup]) -> None:
        """For speed alone: one call of the tokenizer for what `_parts` will usually need."""
        by_lead: dict[Lead, list[str]] = defaultdict(list)
        mid_texts = []
        for group in groups:
            texts = by_lead[group.lead]
            for context, continuation in group.requests:
                texts.append(context)
                if self._seq2seq:
                    by_lead[Lead()].append(continuation)
                elif group.tokenize == "joint" and context:
                    texts.append(context + continuation)
                else:
                    mid_texts.append(continuation)
        self._ids.prepare(by_lead.values(), mid_texts)

    def _parts(self, request: Request, tokenize: str, counts: Encoded) -> TokenRequest:
        ids = self._ids
        context = ids.of(request.context)
        if self._seq2seq:
            continuation = ids.of(request.continuation)
            if tokenize == "separate":
                continuation = self._start + continuation + self._end
            return TokenRequest(self._start + context + self._end or self._nothing(), continuation)
        continuation = ()
        if tokenize == "joint" and request.context:
            whole = ids.of(request.context + request.continuation)
            if whole[: len(context)] == context:
                continuation = whole[len(context) :]
            counts.split_at_join += not continuation  # one token spans the join
        if context[: len(self._start)] != self._start:
            context = self._start + context
        return TokenRequest(
            context or self._nothing(), continuation or ids.mid_text(request.continuation)
        )

    def _nothing(self) -> Tokens:
        """What stands for an empty context."""
        for token in (self.tokenizer.bos_token_id, self.tokenizer.eos_token_id):
            if token is not None:
                return (token,)
        raise InputError(
            "An empty context needs a start or an end token, and this tokenizer has neither. "
            "Use a format and rule with some context."
        )

    def _cut_to_fit(self, group: RequestGroup, whole: list[TokenRequest]) -> list[TokenRequest]:
        """Every context loses as many tokens as the longest request must, after its start token."""
        for (_, text), (_, tokens) in zip(group.requests, whole, strict=True):
            if not tokens:
                raise InputError(
                    f"The continuation {text!r} has no tokens to score. Give it some text."
                )
            if self._limit and len(tokens) > self._limit:
                raise self._too_long(text, tokens)
        longest = max(len(r.context) if self._seq2seq else r.input_length for r in whole)
        if not self._limit or longest <= self._limit:
            return whole
        excess = longest - self._limit
        starts_with_bos = whole[0].context[0] == self.tokenizer.bos_token_id
        kept = int(starts_with_bos) if self.chat else len(self._start)
        if min(len(context) for context, _ in whole) - excess < max(kept, 1):
            at = max(range(len(whole)), key=lambda at: whole[at].input_length)
            raise self._too_long(group.requests[at].continuation, whole[at].continuation)
        return [TokenRequest(head[:kept] + head[kept + excess :], tail) for head, tail in whole]

    def _too_long(self, text: str, tokens: Tokens) -> InputError:
        return InputError(
            f"The option {text[:40]!r}... has {len(tokens)} tokens, and the model takes "
            f"{self._limit}. Shorten it, or use a model with a longer context."
        )

    def _warn_of_special_tokens(self, groups: Sequence[RequestGroup]) -> None:
        added = self.tokenizer.added_tokens_decoder  # not a mapping in Mistral's own tokenizer
        spellings = (
            {t.content for t in added.values() if t.special} if isinstance(added, Mapping) else ()
        )
        if not spellings:
            return
        pattern = re.compile("|".join(map(re.escape, sorted(spellings))))
        leads = (lead.text for lead in {group.lead for group in groups})
        texts = chain(leads, (text for g in groups for request in g.requests for text in request))
        if match := next(filter(None, map(pattern.search, texts)), None):
            log.warning(
                "The text %r holds the spelling of the special token %s, and the model will read "
                "it as that token.",
                match.string[max(0, match.start() - 40) : match.end() + 20],
                match.group(),
            )
