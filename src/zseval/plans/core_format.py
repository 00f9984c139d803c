"""CORE's format: a context, the task's delimiter and a continuation, after solved examples."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from zseval.errors import InputError
from zseval.kinds import kind_named
from zseval.names import in_words
from zseval.prompts.asking import Asking, Pairing
from zseval.prompts.formats import DEFAULT_FORMATS
from zseval.prompts.rules import DEFAULT_RULES, GREEDY
from zseval.prompts.template import Prompt
from zseval.settings import listed
from zseval.tasks.benchmark import Benchmark
from zseval.tasks.catalog import CoreTask
from zseval.tasks.task import Task
from zseval.types import (
    AFTER_PROMPT,
    AFTER_SHARED_START,
    BLANK,
    CORE,
    SHARED_END,
    TARGET,
    Item,
    Lead,
    Request,
)

log = logging.getLogger(__name__)

_CHOICE_RULE = "per-token"
_TOKENISATIONS = {"question": AFTER_SHARED_START, "blank": SHARED_END, TARGET: AFTER_PROMPT}


@dataclass(frozen=True)
class CoreFormat:
    """Stands in a template's place, for one of CORE's tasks."""

    task: CoreTask
    # An item is an example of about ten others, which then hold one copy of its text.
    _solved: dict[Item, Request] = field(default_factory=dict, compare=False)

    @property
    def tokenize(self) -> str:
        return _TOKENISATIONS[self.task.kind]

    @property
    def strings(self) -> dict[str, str]:
        return {}

    def prepare(self, item: Item) -> tuple[str, list[str]]:
        """Return the question and the options. For a blank, those are its end and its contexts."""
        if self.task.kind == "blank":
            contexts = [item.context + option for option in item.options]
            return item.question.removeprefix(BLANK), contexts
        return item.question, list(item.options)

    def lead(self, group: str, examples: Iterable[Item]) -> Lead:
        return Lead("", tuple(self._solved_request(example) for example in examples))

    def prompts(
        self, question: str, options: list[str], asks_for: str, views: Sequence[str]
    ) -> Iterator[Prompt]:
        yield Prompt("question", "", tuple(self._request(question, option) for option in options))

    def _solved_request(self, item: Item) -> Request:
        if item not in self._solved:
            question, options = self.prepare(item)
            self._solved[item] = self._request(question, options[item.gold])
        return self._solved[item]

    def _request(self, question: str, option: str) -> Request:
        """Join the parts. Every delimiter ends in a space, which goes with the continuation."""
        cue = self.task.delimiter.removesuffix(" ")
        if self.task.kind == "blank":
            return Request(option + cue, question)
        if self.task.kind == TARGET:  # its option starts with the space already
            return Request(question + cue, option)
        return Request(question + cue, f" {option}")


def ask_as_core(benchmark: Benchmark, task: CoreTask) -> Asking:
    kind = kind_named(benchmark.item_kind)
    rule = _CHOICE_RULE if _CHOICE_RULE in kind.rules else kind.rules[0]
    wording = CoreFormat(task)
    pairing = Pairing(benchmark, CORE, wording, list(kind.traits), keeps_its_tokenisation=True)
    return Asking([pairing], [rule])


def check_core_is_unchanged(tasks: Sequence[Task], tokenize: str | None) -> None:
    """Refuse the settings that would make CORE another figure, unless other benchmarks use them."""
    core_tasks = [task for task in tasks if task.source.core_task]
    unused: list[str] = []
    for task in core_tasks:
        _check_limit(task)
        unfit = _unfit_settings(task, tokenize)
        if unfit and len(core_tasks) == len(tasks):
            raise InputError(
                f"CORE fixes its prompts, examples, tokenisation and rules. Drop {in_words(unfit)}."
            )
        unused += unfit
    if unused:
        message = "CORE's tasks are scored as CORE defines them, without %s."
        log.info(message, in_words(dict.fromkeys(unused)))


def _unfit_settings(task: Task, tokenize: str | None) -> list[str]:
    settings = task.settings
    formats = listed("formats", settings.formats)
    rules = listed("rules", settings.rules)
    unfit = []
    if tuple(formats) != DEFAULT_FORMATS:
        unfit += [f"-f {name}" for name in formats if name != CORE]
    if tuple(rules) != DEFAULT_RULES:
        unfit += [f"-r {name}" for name in rules if name not in (_CHOICE_RULE, GREEDY)]
    assert task.source.core_task is not None
    if settings.shots not in (None, task.source.core_task.shots):
        unfit.append(task.spelling("shots"))
    unfit += [task.spelling(name) for name in ("examples", "variants") if getattr(settings, name)]
    if tokenize:
        unfit.append("--tokenize")
    return unfit


def _check_limit(task: Task) -> None:
    assert task.source.core_task is not None
    shots = task.source.core_task.shots
    limit = task.settings.limit
    if limit is not None and limit <= shots:
        raise task.error(
            f"{task.source.given} takes each item's {shots} examples from the other items that "
            f"{task.spelling('limit')} keeps, as nanochat does. Give a limit of {shots + 1} or "
            f"more, or take --sample {limit}.",
            "limit",
        )
