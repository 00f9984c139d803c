"""One benchmark with its settings, and the check that no setting is given in vain."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields

from zseval.errors import DownloadError, InputError
from zseval.settings import FileSettings, TaskSettings
from zseval.tasks.benchmark import Benchmark, is_grouping
from zseval.tasks.catalog import CATALOG
from zseval.tasks.sources import Source

COLUMN_PREFIX = "columns."  # each role is a setting by itself, named like "columns.context"


@dataclass(frozen=True)
class SuiteKey:
    """Where a suite gives a setting."""

    place: str  # its file and line
    benchmark: str | None  # None for a key at the top, which all benchmarks share
    may_go_unused: bool = False  # the user's flags have left out what it was written for


@dataclass(frozen=True)
class Task:
    """One benchmark, and the settings that hold for it."""

    source: Source
    settings: TaskSettings
    is_added: bool = False  # beside a suite, whose formats may have no wording for it
    place: str | None = None  # the file and line on which a suite names it
    suite_keys: Mapping[str, SuiteKey] = field(default_factory=dict)  # by setting
    max_length: int | None = None  # a suite's, in tokens
    built: Benchmark | None = None  # of a task of lm-eval's, once lm-eval has loaded it

    @property
    def reads_examples_file(self) -> bool:
        return bool(self.settings.examples and self.settings.shots) and not self.source.is_lm_evals

    @property
    def has_asked_groups(self) -> bool:
        """Whether this is a built-in benchmark with the groups that were asked for."""
        entry = self.source.entry
        return entry is not None and is_grouping(entry.columns.get("group"), self.settings.group_by)

    def error(self, message: object, setting: str | None = None) -> InputError:
        """Make an error that starts with the line of the setting, or else of the benchmark."""
        if setting is None:
            place = self.place
        else:
            place = self.suite_keys[setting].place if setting in self.suite_keys else None
        return InputError(f"{place}: {message}" if place else str(message))

    def spelling(self, setting: str) -> str:
        """Return a setting's name as the user wrote it: as a suite's key, or as a flag."""
        key = setting.partition(".")[0]
        if setting in self.suite_keys:
            return f"`{key}`"
        return "--column" if key == "columns" else f"--{key.replace('_', '-')}"


@contextmanager
def offering_to_skip(task: Task, all_tasks: Sequence[Task]) -> Iterator[None]:
    """Add to a failed download's error how to go on with the other benchmarks, if there are any."""
    try:
        yield
    except DownloadError as error:
        if len(all_tasks) == 1:
            raise
        name = shlex.quote(task.source.name)
        raise type(error)(f"{error}\nTo go on without it, add --skip {name}.") from error


def given_file_settings(settings: FileSettings) -> list[str]:
    """Name the settings about question files that are given."""
    names = [f"{COLUMN_PREFIX}{role}" for role in settings.columns or ()]
    for setting in fields(FileSettings):
        if setting.name != "columns" and getattr(settings, setting.name) is not None:
            names.append(setting.name)
    return names


def _why_unused(setting: str, task: Task) -> str | None:
    """Return the end of a sentence on why the task cannot use the setting, or None if it can."""
    name = task.source.name
    if setting == "split":
        suite_key = task.suite_keys.get(setting)
        is_for_all = suite_key is None or suite_key.benchmark is None
        if task.source.is_lm_evals and task.settings.split == "harness":
            return None
        if task.source.entry or (is_for_all and task.settings.split == "dev"):
            return None
        return f"chooses among a published benchmark's splits, and {name} has none. Drop it."
    if task.source.is_lm_evals:
        # Whether it has such groups shows only when it is loaded.
        return None if setting == "group_by" else f"does not apply to {name}. Drop it."
    if setting == "examples":
        if task.settings.shots:
            return None
        return "needs --shots of 1 or more, which says how many of its rows to show."
    if not task.source.is_built_in:
        return None
    fix = "Drop it, or name your file with -b FILE."
    if setting == "group_by":
        if task.has_asked_groups:
            return None
        fix += " MMLU takes --group-by subject."
    elif setting != "kind" and task.reads_examples_file:  # examples have their benchmark's kind
        return None
    return f"describes your own question file, and {name} is built in. {fix}"


def _check_split_exists(task: Task) -> None:
    split, entry = task.settings.split, task.source.entry
    if split and entry and split not in entry.split_names:
        having = [f"-b {name}" for name, other in CATALOG.items() if split in other.split_names]
        raise task.error(
            f"{task.source.given} has no {split} split to choose. Drop "
            f"{task.spelling('split')}, or take {' '.join(having)}.",
            "split",
        )


def check_settings_apply(tasks: Sequence[Task]) -> None:
    """Refuse a flag or a suite's key that none of the benchmarks it is given for can use.

    This needs no download. What depends on a file's content is checked when that is read.
    """
    tasks_by_setting: dict[tuple[str, SuiteKey | None], list[Task]] = defaultdict(list)
    for task in tasks:
        _check_split_exists(task)
        given = [name for name in ("split", "examples") if getattr(task.settings, name)]
        for setting in given + given_file_settings(task.settings):
            tasks_by_setting[setting, task.suite_keys.get(setting)].append(task)
    for (setting, suite_key), reached in tasks_by_setting.items():
        if suite_key and suite_key.may_go_unused:
            continue
        reasons = [_why_unused(setting, task) for task in reached]
        if all(reasons):
            raise reached[0].error(f"{reached[0].spelling(setting)} {reasons[0]}", setting)
