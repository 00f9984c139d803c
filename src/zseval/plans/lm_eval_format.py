"""The requests of lm-eval's tasks, which lm-eval words, and the rules that they can take."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from zseval.kinds import kind_named
from zseval.names import in_words
from zseval.prompts.asking import Asking, Pairing
from zseval.prompts.rules import needed_views, rule_names
from zseval.settings import listed
from zseval.tasks.benchmark import Benchmark, is_grouping
from zseval.tasks.lm_eval.asked import AskedByLmEval
from zseval.tasks.lm_eval.questions import Question
from zseval.tasks.task import Task
from zseval.types import HARNESS, ROLLING, Lead, Request, RequestGroup

log = logging.getLogger(__name__)


class AskedView(NamedTuple):
    view: str
    group: RequestGroup
    option_texts: Sequence[str]


def _lead_of(question: Question, requests: Sequence[Request]) -> str:
    """Find what stands before the question itself: the task's description, and the examples."""
    texts = question.choices if question.has_several_inputs else [question.text] * len(requests)
    leads = {
        request.context[: max(0, request.context.rfind(text))] if text else ""
        for request, text in zip(requests, texts, strict=True)
    }
    return leads.pop() if len(leads) == 1 else ""


@dataclass(frozen=True)
class LmEvalFormat:
    """Stands in a template's place. It hands on the requests that lm-eval built."""

    asked: AskedByLmEval

    @property
    def tokenize(self) -> str:
        first = next(iter(self.asked.questions.values()))
        return ROLLING if first.is_rolling else "joint"

    @property
    def strings(self) -> dict[str, str]:
        return {}

    def views(self, position: int, wanted: Sequence[str], tokenize: str) -> Iterator[AskedView]:
        """Give an item's requests with its question, and without any context if that is needed."""
        question = self.asked.questions[position]
        # For acc_mutual_info, lm-eval asks each option again, with no context.
        count = len(question.choices)
        requests = question.requests[:count]
        without_context = question.requests[count:]
        lead = "" if question.is_rolling else _lead_of(question, requests)
        group = RequestGroup(
            requests=tuple(Request(context[len(lead) :], rest) for context, rest in requests),
            tokenize=tokenize,
            lead=Lead(lead),
            needs_greedy=self.asked.needs_greedy,
            is_lm_evals=True,
            chats=question.chats[:count],
        )
        yield AskedView("question", group, question.choices)
        if "empty" in wanted and not without_context:
            without_context = tuple(Request("", rest) for _, rest in requests)
        if without_context:
            group = RequestGroup(without_context, tokenize, is_lm_evals=True)
            yield AskedView("empty", group, question.choices)


def ask_as_lm_eval(benchmark: Benchmark, users_rules: Sequence[str]) -> Asking:
    """Take the user's rules that fit, and then those that the task's metrics stand for."""
    assert benchmark.lm_eval is not None
    kind = kind_named(benchmark.item_kind)
    fitting = [rule for rule in users_rules if rule in kind.rules]
    rules = list(dict.fromkeys([*fitting, *benchmark.lm_eval.rules])) or [kind.rules[0]]
    wording = LmEvalFormat(benchmark.lm_eval)
    pairing = Pairing(
        benchmark,
        HARNESS,
        wording,
        list(kind.traits),
        needed_views(rules, kind.traits),
        keeps_its_tokenisation=wording.tokenize == ROLLING,
    )
    return Asking([pairing], rules)


def _unused_flags(task: Task, benchmark: Benchmark) -> list[str]:
    """Name the user's settings that have no effect on one of lm-eval's benchmarks."""
    settings = task.settings
    formats = listed("formats", settings.formats)
    unused = [f"-f {name}" for name in formats if name not in (HARNESS, "all")]
    rules = listed("rules", settings.rules)
    if "all" not in rules:
        possible = (*kind_named(benchmark.item_kind).rules, "sum")
        unused += [f"-r {rule}" for rule in rule_names(rules) if rule not in possible]
    if settings.variants:
        unused.append(task.spelling("variants"))
    if settings.shots and not benchmark.shots:
        unused.append(task.spelling("shots"))
    if settings.group_by and not is_grouping(benchmark.group_by, settings.group_by):
        unused.append(f"{task.spelling('group_by')} {settings.group_by}")
    return unused


def check_lm_eval_settings(tasks: Sequence[Task], is_suite: bool) -> None:
    """Say which settings lm-eval's benchmarks go without. Refuse those that nothing else uses."""
    unused = {task.source.name: _unused_flags(task, task.built) for task in tasks if task.built}
    if len(unused) == len(tasks) and not is_suite:
        first, *others = unused.values()
        in_vain = [flag for flag in first if all(flag in flags for flags in others)]
        if in_vain:
            raise tasks[0].error(
                f"{tasks[0].source.name} is asked and judged as its definition says, so "
                f"{in_words(in_vain)} would have no effect. Drop {in_words(in_vain)}."
            )
    for name, flags in unused.items():
        if flags:
            log.info("%s is asked as its definition says, without %s.", name, in_words(flags))
