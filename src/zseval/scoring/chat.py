"""Put requests into a model's chat template."""

import re
from datetime import date
from typing import Any

import jinja2

from zseval.errors import InputError, first_line
from zseval.types import Lead, Request, RequestGroup

CHAT_DATE = date(2024, 7, 26)  # what Llama's templates use when they are given none
_THINKING_TAGS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "[THINK]": "[/THINK]",
    "<seed:think>": "</seed:think>",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|channel>thought": "<channel|>",
}
_REPLY = "ZsevalReplyMarker"
_CLOCK_CALL = re.compile(r"""strftime_now\s*\(\s*(['"])([^'"]*)\1\s*\)""")


def _dated(template: str) -> str:
    """transformers lets no argument replace a template's clock, so the date is written in."""
    dated = _CLOCK_CALL.sub(lambda call: repr(CHAT_DATE.strftime(call[2])), template)
    if re.search(r"strftime_now\s*\(", dated):
        raise InputError(
            "This chat template reads today's date in a way that cannot be fixed, so scores would "
            "change by the day. Drop --chat, or name another --tokenizer."
        )
    return dated


class Chat:
    def __init__(self, tokenizer: Any, system: str | None) -> None:
        if not getattr(tokenizer, "chat_template", None):
            raise InputError(
                "This model's tokenizer has no chat template. Drop --chat, or name a tokenizer "
                "that has one with --tokenizer."
            )
        self._tokenizer = tokenizer
        self._template = _dated(tokenizer.get_chat_template())
        self._system = system

    @property
    def writes_space(self) -> bool:
        return self._prompt(Lead(), "a").endswith(" ")

    def requests(self, group: RequestGroup) -> list[Request]:
        """An option stands just where the template would write a reply."""
        prompts = {
            text: self._prompt(group.lead, text) for text in {r.context for r in group.requests}
        }
        requests = []
        for context, text in group.requests:
            prompt = prompts[context].removesuffix(" ")
            requests.append(
                Request(prompt, prompts[context][len(prompt) :] + text.removeprefix(" "))
            )
        return requests

    def _prompt(self, lead: Lead, context: str) -> str:
        messages = []
        for asked, answer in lead.examples:
            messages.append({"role": "user", "content": asked})
            messages.append({"role": "assistant", "content": answer.removeprefix(" ")})
        messages.append({"role": "user", "content": context})
        messages.append({"role": "assistant", "content": _REPLY})
        messages[0]["content"] = lead.preamble + messages[0]["content"]
        if self._system is not None:
            messages.insert(0, {"role": "system", "content": self._system})
        try:
            text: str = self._tokenizer.apply_chat_template(
                messages,
                tokenize=False,
                enable_thinking=False,
                thinking=False,
                chat_template=self._template,
            )
        except jinja2.TemplateError as error:
            fix = "--system" if self._system is not None else "--chat"
            raise InputError(f"The chat template says: {first_line(error)}. Drop {fix}.") from error
        before, found, after = text.rpartition(_REPLY)
        if not found:
            raise InputError(
                "This chat template writes no reply. Drop --chat, or name another --tokenizer."
            )
        if before.rstrip().endswith(tuple(_THINKING_TAGS)) or any(
            end in after and start not in after for start, end in _THINKING_TAGS.items()
        ):
            raise InputError(
                "This chat template opens a thinking block even with thinking off, so the options "
                "would be scored as thoughts. Drop --chat, or name another --tokenizer."
            )
        return before
