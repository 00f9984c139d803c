"""Put the benchmarks that lm-eval builds in the place of each lm-eval:NAME that a user gave."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace

from zseval.tasks.lm_eval.benchmarks import benchmark_of
from zseval.tasks.lm_eval.index import PREFIX, file_in
from zseval.tasks.lm_eval.loading import load
from zseval.tasks.lm_eval.questions import Prompting
from zseval.tasks.task import Task, offering_to_skip

log = logging.getLogger(__name__)


def _parts(task: Task, chat: bool, system: str | None) -> Iterator[Task]:
    given = task.source.given
    is_from_file = file_in(given) is not None
    prompting = Prompting(task.settings.shots, task.settings.seed, chat, system)
    log.info("Loading %s", given)
    parts = load(given, is_from_file)
    for loaded in parts:
        is_the_whole = len(parts) == 1 and (is_from_file or given == PREFIX + loaded.name)
        name = task.source.name if is_the_whole else PREFIX + loaded.name
        benchmark = benchmark_of(name, loaded, task.settings, prompting)
        yield replace(task, source=task.source._replace(name=name), built=benchmark)


def with_lm_evals_benchmarks(tasks: Sequence[Task], chat: bool, system: str | None) -> list[Task]:
    """Return the tasks, of which lm-eval's hold their benchmarks. A tag becomes several."""
    expanded: list[Task] = []
    for task in tasks:
        if not task.source.is_lm_evals:
            expanded.append(task)
            continue
        with offering_to_skip(task, tasks):
            for part in _parts(task, chat, system):
                # A task that is named, and is also in a tag, must not count twice in the mean.
                if not any(_is_repeat(part, earlier) for earlier in expanded):
                    expanded.append(part)
    return expanded


def _is_repeat(part: Task, earlier: Task) -> bool:
    if part.built is None or earlier.built is None or part.settings != earlier.settings:
        return False
    return (part.built.name, part.built.items) == (earlier.built.name, earlier.built.items)
