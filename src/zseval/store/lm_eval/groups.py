"""Join the tasks of a log that lm-eval gave one figure, as a run of that group has them."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from zseval.store.lm_eval.logged import LoggedTask
from zseval.tasks.lm_eval.metrics import PLAIN_MEANS, LmEvalInfo
from zseval.types import CHOICE_KINDS, OWN_METRIC, Record


def _tasks_under(name: str, results: Record) -> list[str]:
    members = results.get("group_subtasks", {}).get(name)
    if not members:
        return [name]
    return list(dict.fromkeys(task for member in members for task in _tasks_under(member, results)))


def _weight_by_size(group: str, members: Sequence[LoggedTask], results: Record) -> bool | None:
    """Find from the logged figures how the group weighs its subtasks, since a log does not say."""
    for key, figure in results["groups"][group].items():
        is_metric = "," in key and "_stderr," not in key  # as in "acc,none"
        figures = [results["results"][member.name].get(key) for member in members]
        if not is_metric or None in figures:
            continue
        if math.isclose(
            figure, np.average(figures, weights=[len(member.items) for member in members])
        ):
            return True
        if math.isclose(figure, fmean(figures)):
            return False
    return None


def _as_one(group: str, members: Sequence[LoggedTask], results: Record) -> LoggedTask | None:
    """Make one benchmark of a group's tasks, if they are judged alike."""
    kinds = {member.item_kind for member in members}
    first = members[0]
    rules = [rule for rule in first.rules if all(rule in member.rules for member in members)]
    all_metrics = dict.fromkeys(metric for member in members for metric in member.info.metrics)
    metrics = [metric for metric in all_metrics if metric.aggregation in PLAIN_MEANS]
    is_judged_alike = kinds <= set(CHOICE_KINDS) or (kinds == {OWN_METRIC} and bool(metrics))
    weight_by_size = _weight_by_size(group, members, results)
    if not is_judged_alike or not rules or weight_by_size is None:
        return None
    items = [
        logged._replace(item=replace(logged.item, group=member.name))
        for member in members
        for logged in member.items
    ]
    left_out = dict.fromkeys(name for member in members for name in member.info.left_out)
    info = LmEvalInfo(
        name=group,
        metrics=metrics,
        left_out=list(left_out),
        is_group=True,
        weight_by_size=weight_by_size,
    )
    shots = max(member.shots for member in members)
    return LoggedTask(info, None, first.item_kind, rules, items, shots)


def _by_benchmark(tasks: Iterable[LoggedTask]) -> Iterator[LoggedTask]:
    """Join the tasks that belong to one built-in benchmark, such as MMLU's subjects."""
    by_name: dict[str, LoggedTask] = {}
    for task in tasks:
        if task.benchmark in by_name:
            by_name[task.benchmark].items.extend(task.items)
        else:
            by_name[task.benchmark] = task
    yield from by_name.values()


def pooled(tasks: Iterable[LoggedTask], results: Record) -> list[LoggedTask]:
    """Give the log's benchmarks: each outermost group that has a figure, and the other tasks."""
    by_name = {task.name: task for task in tasks}
    outer_first = sorted(results.get("groups", ()), key=lambda name: _depth(name, results))
    joined = []
    for group in outer_first:
        members = [by_name[name] for name in _tasks_under(group, results) if name in by_name]
        is_one_built_in = len({member.built_in for member in members}) == 1 and members[0].built_in
        if not members or is_one_built_in:
            continue
        if one := _as_one(group, members, results):
            joined.append(one)
            for member in members:
                del by_name[member.name]
    return [*joined, *_by_benchmark(by_name.values())]


def _depth(group: str, results: Record) -> int:
    subtasks = results.get("group_subtasks", {})
    parents = [name for name, members in subtasks.items() if group in members]
    return 1 + _depth(parents[0], results) if parents else 0
