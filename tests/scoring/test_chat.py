"""A chat template must show the model every message that a run records."""

import pytest
import tiny

from zseval.errors import InputError
from zseval.scoring.encode.chat import Chat
from zseval.types import Lead, Request, RequestGroup

TURN = "[{{ m.role }}]{{ m.content }}"
EVERY_TURN = "{% for m in messages %}" + TURN + "{% endfor %}"
NO_SYSTEM = "{% for m in messages if m.role != 'system' %}" + TURN + "{% endfor %}"
# As in some of Mistral's: the system message is written only if the user spoke last.
LATE_SYSTEM = "{% if messages[-1].role == 'user' %}{{ messages[0].content }}{% endif %}" + NO_SYSTEM
LAST_TURNS = "{% for m in messages[-2:] %}" + TURN + "{% endfor %}"
ONLY_REPLIES = "{% for m in messages if m.role == 'assistant' %}" + TURN + "{% endfor %}"
EXAMPLE = Lead("", (Request("Fire is", " hot"),))


def context(template, system=None, lead=None):
    tokenizer = tiny.tokenizer()
    tokenizer.chat_template = template
    group = RequestGroup((Request("Ice is", " cold"),), "joint", lead or Lead())
    (request,) = Chat(tokenizer, system).requests(group)
    return request.context


@pytest.mark.parametrize(
    ("template", "system", "lead", "message"),
    [
        (NO_SYSTEM, "Be brief.", None, "leaves out the system message.*Drop --system"),
        (NO_SYSTEM, "Ice", None, "leaves out the system message"),
        (LATE_SYSTEM, "Be brief.", None, "leaves out the system message"),
        (LAST_TURNS, None, EXAMPLE, "leaves out earlier turns.*Drop --shots"),
        (ONLY_REPLIES, None, None, "leaves out the user's message"),
    ],
)
def test_a_template_that_loses_a_message_is_refused(template, system, lead, message):
    with pytest.raises(InputError, match=message):
        context(template, system, lead)


def test_a_template_need_only_write_the_messages_that_it_is_given():
    assert context(NO_SYSTEM) == context(LAST_TURNS) == "[user]Ice is[assistant]"
    trimming = EVERY_TURN.replace("m.content", "m.content | trim")
    assert context(trimming, " Hi ", EXAMPLE) == (
        "[system]Hi[user]Fire is[assistant]hot[user]Ice is[assistant]"
    )
