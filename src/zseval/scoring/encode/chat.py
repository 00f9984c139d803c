"""Put requests into a model's chat template."""

import logging
import re
from datetime import date
from typing import Any

import jinja2

from zseval.errors import InputError, first_line
from zseval.types import Lead, Request, RequestGroup, Turn

log = logging.getLogger(__name__)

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

Message = dict[str, str]


def _dated(template: str) -> str:
    """Write a fixed date into the template, since no argument can replace its clock."""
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
        self._checked_example_counts: set[int] = set()
        self._given_warnings: set[str] = set()
        # The end of lm-eval's prompt for a reply, which is known once one is rendered.
        self.closing_whitespace: str | None = None

    @property
    def writes_space(self) -> bool:
        """Whether the template puts a space before a reply."""
        return self._before_reply(self._messages(Lead(), "a")).endswith(" ")

    def requests(self, group: RequestGroup) -> list[Request]:
        """Return the group's requests as chats, each option just where a reply would stand."""
        self._check_no_message_is_lost(len(group.lead.examples))
        prompts: dict[str, str] = {}
        requests = []
        for context, continuation in group.requests:
            if context not in prompts:
                prompts[context] = self._before_reply(self._messages(group.lead, context))
            # The option's leading space gives way to the template's, if that writes one.
            prompt = prompts[context]
            reply = continuation.removeprefix(" ")
            if prompt.endswith(" "):
                prompt = prompt.removesuffix(" ")
                reply = f" {reply}"
            requests.append(Request(prompt, reply))
        return requests

    def lm_evals_requests(self, group: RequestGroup) -> list[Request]:
        """Return the requests of a task of lm-eval's, with its messages rendered as it does."""
        if not group.chats:  # they have no context, and so lm-eval sends no chat
            return list(group.requests)
        if self._template != self._tokenizer.get_chat_template():
            self._warn_once(
                f"The chat template is given the date {CHAT_DATE}, so that scores do not change by "
                "the day. lm-eval gives it today's, so its figures may differ."
            )
        prompts = {turns: self._lm_evals_prompt(turns) for turns in set(group.chats)}
        if any(_is_inside_thinking(prompt, "") for prompt in prompts.values()):
            self._warn_once(
                "This chat template opens a thinking block, so as in lm-eval, the options of its "
                "tasks are scored as thoughts."
            )
        pairs = zip(group.chats, group.requests, strict=True)
        return [Request(prompts[turns], request.continuation) for turns, request in pairs]

    def _lm_evals_prompt(self, turns: tuple[Turn, ...]) -> str:
        continues_reply = turns[-1].role == "assistant"
        try:
            prompt: str = self._tokenizer.apply_chat_template(
                [turn._asdict() for turn in turns],
                tokenize=False,
                add_generation_prompt=not continues_reply,
                continue_final_message=continues_reply,
                chat_template=self._template,
            )
        except jinja2.TemplateError as error:
            if turns[0].role != "system" or self._system is not None:
                raise self._refusal(error) from error
            self._warn_once(
                "This chat template takes no system message, so as in lm-eval, a task's "
                "description is left out."
            )
            return self._lm_evals_prompt(turns[1:])
        if self._system and self._system.strip() not in prompt:
            raise InputError(
                "This chat template leaves out the system message, so the model would never see "
                "that text. Drop --system, or name another --tokenizer."
            )
        if not continues_reply:
            self.closing_whitespace = prompt[len(prompt.rstrip()) :]
        return prompt

    def _warn_once(self, message: str) -> None:
        if message not in self._given_warnings:
            self._given_warnings.add(message)
            log.warning("%s", message)

    def _refusal(self, error: jinja2.TemplateError) -> InputError:
        fix = "--system" if self._system is not None else "--chat"
        return InputError(f"The chat template says: {first_line(error)}. Drop {fix}.")

    def _messages(self, lead: Lead, context: str) -> list[Message]:
        messages = []
        for asked, answer in lead.examples:
            messages.append({"role": "user", "content": asked})
            messages.append({"role": "assistant", "content": answer.removeprefix(" ")})
        messages.append({"role": "user", "content": context})
        messages[0]["content"] = lead.preamble + messages[0]["content"]
        if self._system is not None:
            messages.insert(0, {"role": "system", "content": self._system})
        return messages

    def _check_no_message_is_lost(self, example_count: int) -> None:
        """Refuse a template that skips the system message, the examples or the question.

        Each message is sent as a marker, since its real text may also stand elsewhere in the chat.
        """
        if example_count in self._checked_example_counts:
            return
        messages = self._messages(Lead("", (Request("", ""),) * example_count), "")
        for number, message in enumerate(messages):
            message["content"] = f"ZsevalMessage{number}Marker"
        text = self._before_reply(messages)
        lost = [message for message in messages if message["content"] not in text]
        if not lost:
            self._checked_example_counts.add(example_count)
            return
        if messages[-1] in lost:
            part = "the user's message"
            flag = "--chat"
        elif lost[0]["role"] == "system":
            part = "the system message"
            flag = "--system"
        else:
            part = "earlier turns, which hold the examples"
            flag = "--shots"
        raise InputError(
            f"This chat template leaves out {part}, so the model would never see that text. "
            f"Drop {flag}, or name another --tokenizer."
        )

    def _before_reply(self, messages: list[Message]) -> str:
        """Render the chat with a reply, and return all that stands before that reply."""
        try:
            text: str = self._tokenizer.apply_chat_template(
                [*messages, {"role": "assistant", "content": _REPLY}],
                tokenize=False,
                enable_thinking=False,
                thinking=False,
                chat_template=self._template,
            )
        except jinja2.TemplateError as error:
            raise self._refusal(error) from error
        before, found, after = text.rpartition(_REPLY)
        if not found:
            raise InputError(
                "This chat template writes no reply. Drop --chat, or name another --tokenizer."
            )
        if _is_inside_thinking(before, after):
            raise InputError(
                "This chat template opens a thinking block even with thinking off, so the options "
                "would be scored as thoughts. Drop --chat, or name another --tokenizer."
            )
        return before


def _is_inside_thinking(before: str, after: str) -> bool:
    """Whether a reply between these two texts stands in a thinking block."""
    if before.rstrip().endswith(tuple(_THINKING_TAGS)):
        return True
    return any(end in after and start not in after for start, end in _THINKING_TAGS.items())
