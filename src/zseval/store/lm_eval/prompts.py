"""Find an item's question in a prompt that lm-eval logged, among examples and chat markers."""

from datetime import datetime
from typing import NamedTuple

from zseval.scoring.prefixes import common_prefix
from zseval.types import Record

_PARAGRAPH_BREAK = "\n\n"


class ChatMarkers(NamedTuple):
    """What a chat template writes before and after the user's last message."""

    before: str
    after: str


def _render(results: Record, contents: list[str]) -> str:
    """Apply the log's chat template to messages that alternate between user and assistant."""
    from jinja2.sandbox import ImmutableSandboxedEnvironment  # slow to import

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    roles = ["user", "assistant", "user"]
    messages = [
        {"role": role, "content": content} for role, content in zip(roles, contents, strict=False)
    ]
    # lm-eval logs each special token as a pair of its text and its id.
    return environment.from_string(results["chat_template"]).render(
        messages=messages,
        add_generation_prompt=True,
        bos_token=results.get("tokenizer_bos_token", [""])[0] or "",
        eos_token=results.get("tokenizer_eos_token", [""])[0] or "",
        strftime_now=datetime.now().strftime,
    )


def chat_markers(results: Record) -> ChatMarkers | None:
    """The markers of the log's chat template, or None if it has none that can be applied."""
    if not results.get("chat_template"):
        return None
    from jinja2 import TemplateError

    try:
        first_turn = _render(results, ["THE QUESTION"])
        later_turn = _render(results, ["An example", "Its answer", "THE QUESTION"])
    except (TemplateError, TypeError):
        return None
    before_first, _, after = first_turn.partition("THE QUESTION")
    before_later, _, _ = later_turn.partition("THE QUESTION")
    # The marker is the ending that both share, such as "<|im_start|>user\n".
    marker_length = common_prefix(before_first[::-1], before_later[::-1])
    return ChatMarkers(before_first[len(before_first) - marker_length :], after)


class PromptLayout(NamedTuple):
    """What surrounds the question in each prompt of one task."""

    chat: ChatMarkers | None
    example_separator: str | None  # None unless examples stand in the same text as the question

    @classmethod
    def of_task(cls, results: Record, config: Record) -> "PromptLayout":
        chat = chat_markers(results)
        examples_are_turns = results.get("chat_template") and results.get("fewshot_as_multiturn")
        if not config.get("num_fewshot") or examples_are_turns:
            return cls(chat, None)
        return cls(chat, config.get("fewshot_delimiter", _PARAGRAPH_BREAK))

    def question_in(self, prompt: str, row: Record) -> str:
        """The part of `prompt` that asks about `row`, the item's row of the data set."""
        if self.chat and self.chat.after and self.chat.after in prompt:
            prompt = prompt.rpartition(self.chat.after)[0]
        if self.chat and self.chat.before:
            prompt = prompt.rpartition(self.chat.before)[2]
        if not self.example_separator:
            return prompt

        # The separator may also stand inside a question, as in "Who?\n\nAnswer:". So the
        # question starts after the last separator that comes before the row's longest text.
        quoted = [text for text in row.values() if isinstance(text, str) and text in prompt]
        longest = max(quoted, key=len, default="")
        text_start = prompt.rstrip().rfind(longest.strip())
        opening = prompt[:text_start].rpartition(self.example_separator)[2]
        return opening + prompt[text_start:]
