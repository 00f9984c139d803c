"""Have lm-eval load what a user named, and divide that into benchmarks."""

import logging
import random
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from zseval.errors import InputError, TaskDataError, ZsevalError, first_line
from zseval.names import in_words
from zseval.patches import replaced
from zseval.tasks.lm_eval.index import PREFIX, find
from zseval.tasks.lm_eval.metrics import averaged_metrics

log = logging.getLogger(__name__)

GENERATING = "generate_until"
_GENERATES = "generates text"
# lm-eval seeds the global generators with these, and some tasks shuffle their options with them.
_PYTHON_SEED = 0
_NUMPY_SEED = 1234
# lm-eval's warnings about its defaults and its index. Keys that match no option have our own.
_ABOUT_DEFINITIONS = re.compile(
    "is defined, but|overrides existing task|Duplicate task name|fewshot_split is None|"
    "Custom kwargs|generation_kwargs|No filter defined|Label index was not"
)


@dataclass(frozen=True)
class LoadedTasks:
    """What makes one benchmark: a task, or the subtasks of a group that has a figure."""

    name: str  # in lm-eval
    tasks: Sequence[Any]
    is_from_file: bool
    # For each metric that the group averages, its `weight_by_size`. A lone task has none.
    weights_by_size: Mapping[str, bool] = field(default_factory=dict)
    skipped: Sequence[str] = ()  # the group's subtasks that cannot be scored


class _Skipped:
    """Takes a task's place in lm-eval's index, so that its data and its code are never loaded."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        self.task_name = config["task"]
        self.reason = config["reason"]


class _WarningsAboutData(logging.Handler):
    """Passes each of lm-eval's warnings on once, but for those that a user can do nothing about."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._seen: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage().strip().partition("\n")[0]
        if message not in self._seen and not _ABOUT_DEFINITIONS.search(message):
            self._seen.add(message)
            log.warning("lm-eval warns: %s", message)


@contextmanager
def calling_lm_eval(
    failure: str, fix: str, error_type: type[InputError] = InputError
) -> Iterator[None]:
    """Keep lm-eval's notices off the output, and explain any error of a task's code or data."""
    logger = logging.getLogger("lm_eval")
    try:
        with (
            replaced(logger, "handlers", [_WarningsAboutData()]),
            replaced(logger, "propagate", False),
            redirect_stdout(sys.stderr),  # a task that prints would spoil --json
        ):
            yield
    except ZsevalError:
        raise
    except Exception as error:
        raise error_type(
            f"{failure} ({type(error).__name__}: {first_line(error)}). {fix}"
        ) from error


@contextmanager
def _blaming_the_first_row(given: str) -> Iterator[None]:
    """lm-eval tries a task on its first row as it loads it, and looks its key up unchecked."""
    try:
        yield
    except IndexError as error:
        raise InputError(
            f"lm-eval cannot read row 1 of {given} ({first_line(error)}). Its key must be the "
            "number of one of its options, counting from 0, and no option may be empty."
        ) from error


def _reason_in_definition(definition: Mapping[str, Any]) -> str | None:
    """Say why a task cannot be scored, in words that follow "it", or return None if it can."""
    if definition.get("output_type", GENERATING) == GENERATING:
        return _GENERATES
    if definition.get("doc_to_image") or definition.get("doc_to_audio"):
        return "needs images or sound"
    if definition.get("unsafe_code"):
        return "runs code that lm-eval marks as unsafe"
    for pipeline in definition.get("filter_list") or ():
        if any(step["function"] != "take_first" for step in pipeline["filter"]):
            return "changes its scores with a filter"
    return None


def _reason_to_skip(task: Any) -> str | None:
    if isinstance(task, _Skipped):
        return str(task.reason)
    from lm_eval.api.task import ConfigurableTask

    if type(task) is ConfigurableTask:  # a group may have overruled its definition
        return _reason_in_definition(vars(task.config))
    # A class of Python's says what it needs only in its requests.
    doc = task.eval_docs[0]
    requests = task.construct_requests(doc=doc, ctx=task.doc_to_text(doc))
    requests = requests if isinstance(requests, list) else [requests]
    return _GENERATES if any(request.request_type == GENERATING for request in requests) else None


def _replace_unscorable_tasks(index: dict[str, Any]) -> None:
    for name, entry in index.items():
        if entry.kind.name == "TASK" and (reason := _reason_in_definition(entry.cfg)):
            definition = {"task": name, "class": _Skipped, "reason": reason}
            index[name] = replace(entry, yaml_path=None, cfg=definition)


def _is_group(member: Any) -> bool:
    return hasattr(member, "aggregate_metric_list")


def _tasks_in(member: Any) -> list[Any]:
    if not _is_group(member):
        return [member]
    # Two subgroups may hold one task, which lm-eval scores once.
    by_name = {task.task_name: task for child in member for task in _tasks_in(child)}
    return list(by_name.values())


def _as_benchmarks(
    member: Any, reasons: Mapping[str, str], is_from_file: bool
) -> Iterator[LoadedTasks]:
    """Yield a task, or a group that averages its subtasks, or else each member of the group."""
    all_tasks = _tasks_in(member)
    tasks = [task for task in all_tasks if task.task_name not in reasons]
    if not tasks:
        return
    if not _is_group(member):
        yield LoadedTasks(member.task_name, tasks, is_from_file)
        return
    weights_by_size = {
        aggregate.metric: aggregate.weight_by_size
        for aggregate in member.aggregate_metric_list or ()
    }
    if any(name in averaged_metrics(task) for task in tasks for name in weights_by_size):
        skipped = [task.task_name for task in all_tasks if task.task_name in reasons]
        yield LoadedTasks(member.name, tasks, is_from_file, weights_by_size, skipped)
        return
    if weights_by_size:
        message = "%s%s has no figure that is a mean over items, so its members are shown apart."
        log.warning(message, PREFIX, member.name)
    for child in member:
        yield from _as_benchmarks(child, reasons, is_from_file)


def _announce_skipped(given: str, reasons: Mapping[str, str], task_count: int) -> None:
    """Name the tasks that cannot be scored, and refuse if there are no others."""
    if len(reasons) == task_count:
        subject = "it" if task_count == 1 else "each of its tasks"
        raise InputError(
            f"{given} cannot be scored: {subject} {' or '.join(dict.fromkeys(reasons.values()))}, "
            "and zseval reads only the log-probabilities of text. Leave it out, and run it with "
            "lm-eval itself."
        )
    for reason in dict.fromkeys(reasons.values()):
        names = [name for name in reasons if reasons[name] == reason]
        subject = "it" if len(names) == 1 else "each"
        log.warning("Skipping %s in %s: %s %s.", in_words(names), given, subject, reason)


def load(given: str, is_from_file: bool) -> list[LoadedTasks]:
    """Load lm-eval:NAME or lm-eval:FILE.yaml. A tag gives a benchmark for each of its tasks."""
    with calling_lm_eval(f"lm-eval cannot read {given}", "Mend the task's definition."):
        manager, name = find(given)
        _replace_unscorable_tasks(manager.task_index)
    random.seed(_PYTHON_SEED)
    np.random.seed(_NUMPY_SEED)
    fix = (
        "Check the network, and `hf auth login` if its data set is gated. For data on disk, give "
        f"{PREFIX}FILE.yaml, with `dataset_path` and `dataset_kwargs` that name your files."
    )
    with calling_lm_eval(f"lm-eval cannot load {given} or its data", fix, TaskDataError):
        with _blaming_the_first_row(given):
            loaded = manager.load(name)
        group = loaded["groups"].get(name)
        members = list(loaded["tasks"].values()) if group is None else [group]
        tasks = [task for member in members for task in _tasks_in(member)]
        reasons = {task.task_name: reason for task in tasks if (reason := _reason_to_skip(task))}
    if not tasks:
        raise InputError(f"{given} holds no task. List some under its `task`.")
    _announce_skipped(given, reasons, len(tasks))
    return [part for member in members for part in _as_benchmarks(member, reasons, is_from_file)]
