"""Read the question files of one run, whose settings each apply to the files that they fit."""

import logging
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from zseval.settings import TaskSettings
from zseval.tasks.benchmark import Benchmark
from zseval.tasks.download import data_folder
from zseval.tasks.files.errors import UnfitSettingError
from zseval.tasks.files.items import read_file, read_records
from zseval.tasks.hub_address import fetch_address, is_hub_address
from zseval.tasks.task import COLUMN_PREFIX, SuiteKey, Task, given_file_settings

log = logging.getLogger(__name__)


def _without(settings: TaskSettings, setting: str) -> TaskSettings:
    if not setting.startswith(COLUMN_PREFIX):
        cleared: dict[str, Any] = {setting: None}
        return replace(settings, **cleared)
    columns = dict(settings.columns or {})
    del columns[setting.removeprefix(COLUMN_PREFIX)]
    return replace(settings, columns=columns)


def _count_readers(task: Task, setting: str) -> int:
    """Count the task's sets of questions that could use the setting."""
    count = 0
    if not task.source.is_built_in or (setting == "group_by" and task.has_asked_groups):
        count += 1
    if task.reads_examples_file and setting != "group_by":
        count += 1
    return count


def _read_from_hub(name: str, given: str, settings: TaskSettings) -> Benchmark:
    path, address = fetch_address(given, data_folder(settings.data_dir))
    benchmark = read_file(name, path, settings, shown_as=given)
    ((_, digest),) = benchmark.hashes
    return replace(
        benchmark,
        origin=f"{address.repository} on the Hub",
        revision=address.revision,
        hashes=((str(address), digest),),
    )


class FileReader:
    """Reads a file without a setting that it does not fit, unless no other file is left to fit it.

    For example, `--column question=Frage` may be meant for one of two files, but not for neither.
    """

    def __init__(self, tasks: Sequence[Task]) -> None:
        self._files_left: Counter[tuple[str, SuiteKey | None]] = Counter()
        for task in tasks:
            for setting in given_file_settings(task.settings):
                suite_key = task.suite_keys.get(setting)
                self._files_left[setting, suite_key] += _count_readers(task, setting)

    def questions(self, task: Task) -> Benchmark:
        """Read the task's file or records."""
        given = task.source.given
        if hasattr(given, "itertuples"):  # a pandas DataFrame iterates over its column names
            given = given.to_dict("records")
        elif not isinstance(given, str | os.PathLike):
            given = list(given)  # a generator could not be read a second time
        return self._read(task, task.source.name, given, task.settings)

    def examples(self, task: Task, item_kind: str) -> Benchmark:
        """Read the task's file of examples, as items of its benchmark's kind."""
        settings = replace(task.settings, kind=item_kind, group_by=None)
        return self._read(task, "the file of examples", task.settings.examples, settings)

    def _read(self, task: Task, name: str, given: Any, settings: TaskSettings) -> Benchmark:
        try:
            if is_hub_address(given):
                return _read_from_hub(name, given, settings)
            if isinstance(given, str | os.PathLike):
                return read_file(name, given, settings)
            return read_records(name, given, settings)
        except UnfitSettingError as error:
            suite_key = task.suite_keys.get(error.setting)
            self._files_left[error.setting, suite_key] -= 1
            may_go_unused = suite_key is not None and suite_key.may_go_unused
            if self._files_left[error.setting, suite_key] <= 0 and not may_go_unused:
                raise task.error(error, error.setting) from error
            if error.column:
                log.info("%s has no column %s, so it is read without.", name, error.column)
            settings = _without(settings, error.setting)
        return self._read(task, name, given, settings)
