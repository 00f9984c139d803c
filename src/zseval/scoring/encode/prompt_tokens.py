"""Encode prompts and their options: add any examples or chat, encode, and cut to fit."""

from collections import defaultdict
from collections.abc import Sequence

from zseval.errors import InputError
from zseval.models.tokenizers.adapters import TokenizerAdapter
from zseval.scoring.encode.chat import Chat
from zseval.scoring.encode.encoded import Encoded, cannot_encode
from zseval.scoring.encode.lm_eval_tokens import UnlikeLmEval, with_lm_evals_special_tokens
from zseval.scoring.encode.special_tokens import SpecialTokens
from zseval.scoring.encode.token_ids import TokenIds
from zseval.types import Lead, Request, RequestGroup, TokenRequest, Tokens

_GROUPS_AT_ONCE = 2048  # bounds the tokenizer's working memory


def _with_space_moved(request: Request) -> Request:
    """Move whitespace from the end of the context to the start of the continuation."""
    context = request.context.rstrip()
    return Request(context, request.context[len(context) :] + request.continuation)


class PromptEncoder:
    def __init__(
        self,
        tokenizer: TokenizerAdapter,
        special: SpecialTokens,
        chat: Chat | None,
        is_encoder_decoder: bool,
        limit: int | None,
    ) -> None:
        self._tokenizer = tokenizer
        self._ids = TokenIds(tokenizer)
        self._special = special
        self._chat = chat
        self._is_encoder_decoder = is_encoder_decoder
        self._limit = limit

    def encode(self, groups: Sequence[RequestGroup]) -> list[Encoded]:
        encoded = []
        for first in range(0, len(groups), _GROUPS_AT_ONCE):
            sent_groups = [
                self._as_sent(group) for group in groups[first : first + _GROUPS_AT_ONCE]
            ]
            self._prepare(sent_groups)
            encoded += [self._encode_group(sent) for sent in sent_groups]
        return encoded

    def _encode_group(self, sent: RequestGroup) -> Encoded:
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
        if sent.is_lm_evals:
            other_starts = self._count_unlike_lm_evals_contexts(sent, whole)
            encoded.unlike_lm_eval = UnlikeLmEval(
                encoded.split_at_join, encoded.truncated, other_starts
            )
        # The options mostly have one context, which is then held in memory only once.
        contexts = {request.context: request.context for request in fitted}
        encoded.requests = [TokenRequest(contexts[context], rest) for context, rest, _ in fitted]
        return encoded

    def _as_sent(self, group: RequestGroup) -> RequestGroup:
        """Put the group's preamble and examples before each context, as the model will see it.

        The group also keeps them apart, so that `_prepare` can encode them only once.
        """
        if self._chat and group.is_lm_evals:
            requests = self._chat.lm_evals_requests(group)
            return group._replace(requests=tuple(map(_with_space_moved, requests)))
        if self._chat:
            return group._replace(requests=tuple(self._chat.requests(group)), tokenize="chat")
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
                continuation = self._special.start + continuation + self._special.end
            context = self._special.start + context + self._special.end
            return TokenRequest(context or self._special.empty_context(), continuation), False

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
        if context[: len(self._special.start)] != self._special.start:
            context = self._special.start + context
        return TokenRequest(
            context or self._special.empty_context(), continuation
        ), is_split_at_join

    def _count_unlike_lm_evals_contexts(self, sent: RequestGroup, whole: list[TokenRequest]) -> int:
        """Count the requests to whose context lm-eval would add other special tokens."""
        count = 0
        for request, tokens in zip(sent.requests, whole, strict=True):
            context = self._ids.of(request.context)
            if tokens.context != with_lm_evals_special_tokens(context, self._tokenizer):
                count += 1
        return count

    def _cut_to_fit(self, group: RequestGroup, whole: list[TokenRequest]) -> list[TokenRequest]:
        """Cut from every context, after its start token, as much as the longest request needs."""
        for (_, text), (_, tokens, _) in zip(group.requests, whole, strict=True):
            if not tokens:
                raise cannot_encode(
                    group, f"The continuation {text!r} has no tokens to score. Give it some text."
                )
            if self._limit and len(tokens) > self._limit:
                raise self._too_long(group, text, tokens)
        if self._is_encoder_decoder:
            lengths = [len(request.context) for request in whole]
        else:
            lengths = [request.input_length for request in whole]
        if not self._limit or max(lengths) <= self._limit:
            return whole

        excess = max(lengths) - self._limit
        kept = len(self._special.start)
        if self._chat and whole[0].context[0] == self._tokenizer.bos_token_id:
            kept = 1  # the start token that the template wrote
        shortest_context = min(len(request.context) for request in whole)
        if shortest_context - excess < max(kept, 1):
            longest = max(range(len(whole)), key=lambda index: whole[index].input_length)
            text = group.requests[longest].continuation
            raise self._too_long(group, text, whole[longest].continuation)
        return [
            TokenRequest(context[:kept] + context[kept + excess :], continuation)
            for context, continuation, _ in whole
        ]

    def _too_long(self, group: RequestGroup, text: str, tokens: Tokens) -> InputError:
        return cannot_encode(
            group,
            f"The option {text[:40]!r}... has {len(tokens)} tokens, and the limit is "
            f"{self._limit}. Only a prompt can be cut. Raise --max-length if you have set it, or "
            "else shorten the option, or leave its benchmark out.",
        )
