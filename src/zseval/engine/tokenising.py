"""Turn text requests into token ids: the two tokenisations, chat, and truncation."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import date
from typing import Any

import jinja2

from zseval.core import InputError, RequestGroup, first_line
from zseval.engine.architectures import is_encoder_decoder, position_limit
from zseval.engine.packing import TokenRequest, Tokens

log = logging.getLogger(__name__)

CHAT_DATE = date(2024, 7, 26)  # what Llama's templates use when they are given none
_THINKING_TAGS = ("<think>", "<thinking>", "[THINK]", "<seed:think>", "<|START_THINKING|>")
_CLOCK_CALL = re.compile(r"""strftime_now\s*\(\s*(['"])([^'"]*)\1\s*\)""")
_GROUPS_AT_ONCE = 2048  # bounds the tokenizer's working memory
# Texts that a continuation is unlikely to merge with.
_ANCHORS = ("☃", "\n")


def _dated(template: str) -> str:
    """transformers lets no argument replace a template's clock, so the date is written in."""
    dated = _CLOCK_CALL.sub(lambda call: repr(CHAT_DATE.strftime(call[2])), template)
    if re.search(r"strftime_now\s*\(", dated):
        raise InputError(
            "This chat template reads today's date in a way that cannot be fixed, so scores would "
            "change by the day. Drop --chat, or name another --tokenizer."
        )
    return dated


class RequestEncoder:
    def __init__(self, tokenizer: Any, config: Any, chat: bool, system: str | None) -> None:
        if chat and not tokenizer.chat_template:
            raise InputError(
                "This model's tokenizer has no chat template. Drop --chat, or name a tokenizer "
                "that has one with --tokenizer."
            )
        self.tokenizer = tokenizer
        self.chat = chat
        self._chat_template = _dated(tokenizer.get_chat_template()) if chat else None
        self.system = system
        self.seq2seq = is_encoder_decoder(config)
        self.limit = position_limit(config)
        self.counts: Counter[str] = Counter(truncated=0, split_at_join=0)
        self._adds_space = "".join(tokenizer.tokenize("a")).startswith(("▁", "Ġ"))
        (bare,), (wrapped,) = self._encode(["a"]), self._encode(["a"], special=True)
        if not bare:
            raise InputError("The tokenizer has no vocabulary. Name another with --tokenizer.")
        self._start = wrapped[: wrapped.index(bare[0])]

    def encode(self, groups: Sequence[RequestGroup]) -> list[TokenRequest]:
        """One request for each continuation of each group, in order."""
        self._warn_of_special_tokens(groups)
        requests: list[TokenRequest] = []
        for first in range(0, len(groups), _GROUPS_AT_ONCE):
            chunk = [self._as_sent(group) for group in groups[first : first + _GROUPS_AT_ONCE]]
            encode = self._encode_seq2seq if self.seq2seq else self._encode_causal
            for group, (context, continuations) in zip(chunk, encode(chunk), strict=True):
                requests += self._fitted(group, context, continuations)
        if cut := self.counts["truncated"]:
            message = "%d requests were over the model's limit of %d tokens and lost their start."
            log.warning(message, cut, self.limit)
        return requests

    def _encode(self, texts: Iterable[str], special: bool = False) -> list[Tokens]:
        texts = list(texts)
        if not texts:
            return []
        distinct = list(dict.fromkeys(texts))
        encoded = self.tokenizer(
            distinct, add_special_tokens=special, return_attention_mask=False, verbose=False
        )
        tokens = dict(zip(distinct, map(tuple, encoded["input_ids"]), strict=True))
        return [tokens[text] for text in texts]

    def _encode_mid_text(self, texts: list[str]) -> list[Tokens]:
        """Encode without the space that some tokenizers put before every text."""
        if not self._adds_space:
            return self._encode(texts)
        found: dict[str, Tokens] = {}
        for anchor, lead in zip(_ANCHORS, self._encode(_ANCHORS), strict=True):
            left = [text for text in texts if text not in found]
            for text, tokens in zip(left, self._encode(anchor + t for t in left), strict=True):
                if tokens[: len(lead)] == lead:
                    found[text] = tokens[len(lead) :]
        return [found.get(text, ()) for text in texts]

    def _as_sent(self, group: RequestGroup) -> RequestGroup:
        context, continuations, tokenize = group
        if self.chat:
            context = self._as_chat(context)
            if context[-1:].isspace():
                continuations = tuple(text.removeprefix(" ") for text in continuations)
            return RequestGroup(context, continuations, "chat")
        if tokenize == "joint" and (space := context[len(context.rstrip()) :]):
            return RequestGroup(context.rstrip(), tuple(space + t for t in continuations), tokenize)
        return group

    def _as_chat(self, context: str) -> str:
        messages = [{"role": "user", "content": context}]
        if self.system is not None:
            messages.insert(0, {"role": "system", "content": self.system})
        try:
            text: str = self.tokenizer.apply_chat_template(
                messages,
                tokenize=False,
                add_generation_prompt=True,
                enable_thinking=False,
                thinking=False,
                chat_template=self._chat_template,
            )
        except jinja2.TemplateError as error:
            fix = "--system" if self.system is not None else "--chat"
            raise InputError(f"The chat template says: {first_line(error)}. Drop {fix}.") from error
        if text.rstrip().endswith(_THINKING_TAGS):
            raise InputError(
                "This chat template opens a thinking block even with thinking off, so the options "
                "would be scored as thoughts. Drop --chat, or name another --tokenizer."
            )
        return text

    def _encode_causal(self, groups: list[RequestGroup]) -> list[tuple[Tokens, list[Tokens]]]:
        contexts = self._encode(group.context for group in groups)
        joint = [group.tokenize == "joint" and bool(group.context) for group in groups]
        wholes = iter(
            self._encode(
                group.context + text
                for group, is_joint in zip(groups, joint, strict=True)
                for text in group.continuations * is_joint
            )
        )
        encoded: list[tuple[Tokens, list[Tokens]]] = []
        apart: list[tuple[list[Tokens], int, str]] = []
        for group, context, is_joint in zip(groups, contexts, joint, strict=True):
            continuations: list[Tokens] = []
            for position, text in enumerate(group.continuations):
                whole = next(wholes) if is_joint else ()
                continuations.append(whole[len(context) :])
                if whole[: len(context)] != context or not continuations[-1]:
                    self.counts["split_at_join"] += is_joint
                    apart.append((continuations, position, text))
            encoded.append((self._with_start(context), continuations))
        parts = self._encode_mid_text([text for _, _, text in apart])
        for (continuations, position, _), tokens in zip(apart, parts, strict=True):
            continuations[position] = tokens
        return encoded

    def _encode_seq2seq(self, groups: list[RequestGroup]) -> list[tuple[Tokens, list[Tokens]]]:
        contexts = self._encode((group.context for group in groups), special=not self.chat)
        texts = {
            special: iter(
                self._encode(
                    (
                        t
                        for g in groups
                        if (g.tokenize == "separate") == special
                        for t in g.continuations
                    ),
                    special,
                )
            )
            for special in (False, True)
        }
        return [
            (
                context or self._empty_context(),
                [next(texts[group.tokenize == "separate"]) for _ in group.continuations],
            )
            for group, context in zip(groups, contexts, strict=True)
        ]

    def _with_start(self, context: Tokens) -> Tokens:
        if not self.chat and context[: len(self._start)] != self._start:
            context = self._start + context
        return context or self._empty_context()

    def _empty_context(self) -> Tokens:
        for token in (self.tokenizer.bos_token_id, self.tokenizer.eos_token_id):
            if token is not None:
                return (token,)
        raise InputError(
            "An empty context needs a start or an end token, and this tokenizer has neither. "
            "Use a format and rule with some context."
        )

    def _fitted(
        self, group: RequestGroup, context: Tokens, continuations: list[Tokens]
    ) -> list[TokenRequest]:
        if not all(continuations):
            text = group.continuations[continuations.index(())]
            raise InputError(
                f"The continuation {text!r} has no tokens to score. Give it some text."
            )
        longest = max(continuations, key=len)
        if self.limit is not None:
            room = self.limit if self.seq2seq else self.limit + 1 - len(longest)
            starts_with_bos = context[0] == self.tokenizer.bos_token_id
            kept = int(starts_with_bos) if self.chat else len(self._start)
            if len(longest) > self.limit or room < kept:
                text = group.continuations[continuations.index(longest)]
                raise InputError(
                    f"The option {text[:40]!r}... has {len(longest)} tokens, and the model takes "
                    f"{self.limit}. Shorten it, or use a model with a longer context."
                )
            if len(context) > room:
                context = context[:kept] + context[len(context) - room + kept :]
                self.counts["truncated"] += len(continuations)
        return [TokenRequest(context, continuation) for continuation in continuations]

    def _warn_of_special_tokens(self, groups: Sequence[RequestGroup]) -> None:
        added = self.tokenizer.added_tokens_decoder.values()
        spellings = {token.content for token in added if token.special}
        if not spellings:
            return
        pattern = re.compile("|".join(map(re.escape, sorted(spellings))))
        texts = (text for group in groups for text in (group.context, *group.continuations))
        if match := next(filter(None, map(pattern.search, texts)), None):
            log.warning(
                "The text %r holds the spelling of the special token %s, and the model will read "
                "it as that token.",
                match.string[max(0, match.start() - 40) : match.end() + 20],
                match.group(),
            )
