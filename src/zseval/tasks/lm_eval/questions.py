"""Have lm-eval build a task's requests, and read each document's from them."""

import io
import json
from collections.abc import Sequence
from contextlib import redirect_stderr
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from zseval.grouping import grouped
from zseval.types import Record, Request, Turn

MULTIPLE_CHOICE = "multiple_choice"
ROLLING_REQUEST = "loglikelihood_rolling"
LM_EVALS_SEED = 1234  # with which it draws its examples

Result = tuple[float, bool]  # a request's log-probability, and whether it is the greedy one


@dataclass(frozen=True)
class Prompting:
    """The user's choices that change lm-eval's prompts."""

    shots: int | None = None
    seed: int | None = None
    chat: bool = False
    system: str | None = None


@dataclass(frozen=True)
class Question:
    """One document of a task, with the requests that lm-eval makes of it."""

    task: Any
    doc_id: int
    doc: Record
    requests: tuple[Request, ...]  # a chat's context is its messages, as paragraphs
    chats: tuple[tuple[Turn, ...], ...]  # under --chat, each request's messages
    is_rolling: bool

    @property
    def is_multiple_choice(self) -> bool:
        """Whether its requests are options, which lm-eval's own code ranks."""
        from lm_eval.api.task import ConfigurableTask

        has_usual_code = type(self.task).process_results is ConfigurableTask.process_results
        is_usual = has_usual_code and self.task.config.process_results is None
        return is_usual and self.task.OUTPUT_TYPE == MULTIPLE_CHOICE

    @cached_property
    def choices(self) -> list[str]:
        """The texts whose lengths acc_norm divides by, or else each request's continuation."""
        if self.task.OUTPUT_TYPE == MULTIPLE_CHOICE:
            return [str(choice) for choice in self.task.doc_to_choice(self.doc)]
        return [request.continuation for request in self.requests]

    @property
    def has_several_inputs(self) -> bool:
        """Whether each choice is a context, as in WinoGrande, before one shared continuation."""
        return bool(getattr(self.task, "multiple_input", False))

    @cached_property
    def text(self) -> str:
        """The question without any examples. With several inputs, it is the first of them."""
        if self.has_several_inputs:
            return self.choices[0]
        return str(self.task.doc_to_text(self.doc))

    @cached_property
    def key(self) -> Any:
        """The right answer as the task gives it: an option's text, its number, or several."""
        if self.has_several_inputs:
            return self.task.doc_to_text(self.doc)
        return self.task.doc_to_target(self.doc)

    @property
    def has_unmatched_key(self) -> bool:
        """Whether lm-eval's own code would count it as wrong, whichever option a model picks."""
        if not self.is_multiple_choice:
            return False
        numbers = range(len(self.choices))
        if isinstance(self.key, list):
            return not any(number in numbers for number in self.key)
        return self.key not in numbers and self.key not in self.choices

    @cached_property
    def gold(self) -> int | None:
        """The right option, or None unless the task names exactly one."""
        answer = self.key
        if isinstance(answer, str) and answer in self.choices:
            return self.choices.index(answer)
        if isinstance(answer, int) and 0 <= answer < len(self.choices):
            return int(answer)
        return None

    def judge(self, results: Sequence[Result]) -> dict[str, Any]:
        """Give the task's own result for each metric, from the requests' scores."""
        if self.is_rolling:
            return dict(self.task.process_results(self.doc, [logprob for logprob, _ in results]))
        return dict(self.task.process_results(self.doc, list(results)))


def size_of(task: Any) -> int:
    """Count a task's documents. `eval_docs` would process them again, and may shuffle them."""
    return len(task.task_docs if hasattr(task, "task_docs") else task.eval_docs)


def shots_of(task: Any, asked: int | None) -> int:
    """Give the number of examples. As in lm-eval, a task that sets 0 never takes any."""
    usual = task.get_config("num_fewshot")
    if asked is None or usual == 0:
        return int(usual or 0)
    return asked


def _messages_as_json(messages: list[dict[str, str]], add_generation_prompt: bool = True) -> str:
    """Stand in for a chat template. The real one is the model's, and no model is known yet."""
    return json.dumps([[message["role"], message["content"]] for message in messages])


def _question(task: Any, doc_id: int, instances: Sequence[Any], is_chat: bool) -> Question:
    doc = instances[0].doc
    if instances[0].request_type == ROLLING_REQUEST:
        texts = tuple(Request("", instance.args[0]) for instance in instances)
        return Question(task, doc_id, doc, texts, (), is_rolling=True)
    requests = []
    chats = []
    for instance in instances:
        context, continuation = instance.args
        if not isinstance(continuation, str):
            raise TypeError(f"the target of document {doc_id} is {continuation!r}, not a text")
        if is_chat:
            turns = tuple(Turn(*message) for message in json.loads(context or "[]"))
            chats.append(turns)
            context = "\n\n".join(turn.content for turn in turns)
        requests.append(Request(context, continuation))
    return Question(task, doc_id, doc, tuple(requests), tuple(chats), is_rolling=False)


def questions_of(task: Any, doc_ids: Sequence[int], prompting: Prompting) -> list[Question]:
    """Build the requests of these documents, whose ids are in ascending order."""
    shots = shots_of(task, prompting.shots)
    task.set_config("num_fewshot", shots)
    task.set_fewshot_seed(prompting.seed or LM_EVALS_SEED)
    # Examples are drawn for one document after another. Building the skipped ones too gives each
    # document the examples that it has in a whole run.
    built_ids = list(range(doc_ids[-1] + 1)) if shots else list(doc_ids)
    is_from_the_start = built_ids[-1] == len(built_ids) - 1
    with redirect_stderr(io.StringIO()):  # or each subtask would draw a progress bar
        task.build_all_requests(
            limit=len(built_ids) if is_from_the_start else None,
            samples=None if is_from_the_start else built_ids,
            system_instruction=prompting.system,
            apply_chat_template=prompting.chat,
            fewshot_as_multiturn=prompting.chat,
            chat_template=_messages_as_json if prompting.chat else None,
        )
    instances_by_id = grouped(task.instances, lambda instance: built_ids[instance.doc_id])
    return [
        _question(task, doc_id, sorted(instances_by_id[doc_id], key=_place), prompting.chat)
        for doc_id in doc_ids
    ]


def _place(instance: Any) -> int:
    return int(instance.idx)
