"""A suite names what to measure. Read one, and lay the user's flags over it."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from zseval.errors import InputError, check_name
from zseval.files import is_name
from zseval.prompts.formats import DEFAULT_FORMATS, FORMAT_NAMES, is_format_name
from zseval.prompts.rules import DEFAULT_RULES, RULES
from zseval.settings import LISTED_ROLES, RIGHT_AND_WRONG_ROLES, ROLES, TaskSettings, listed
from zseval.tasks.hub_address import is_hub_address
from zseval.tasks.lm_eval.index import PREFIX, benchmark_name, file_in, names_lm_eval
from zseval.tasks.sources import Source, named_source, named_sources
from zseval.tasks.task import COLUMN_PREFIX, SuiteKey, Task
from zseval.types import PathLike
from zseval.yaml_files import YamlFile

FILE_VERSION = "1"
SUITES = {
    "paper": "the paper's study: its five benchmarks and four strategies",
    "commonsense": "eight benchmarks, with lm-eval's prompts and items",
    "card": "commonsense, and MMLU with five examples",
    "pretraining": "commonsense, after WikiText's perplexity and LAMBADA",
    "quantisation": "commonsense, after perplexity and KL divergence from the first model",
    "core": "DCLM's CORE score over 22 tasks, as nanochat computes it",
}
_NUMBER_KEYS = ("shots", "variants", "limit", "sample", "seed")
_FILE_KEYS = ("kind", "split_options", "delimiter", "answers", "sheet", "encoding", "group_by")
_TEXT_KEYS = ("split", *_FILE_KEYS)
# Each is a field of TaskSettings, and means what its flag does.
KEYS = ("formats", "rules", "examples", "columns", "kl", *_NUMBER_KEYS, *_TEXT_KEYS)


class Suite(NamedTuple):
    name: str
    shared: TaskSettings  # the keys at the top
    tasks: list[Task]
    shared_keys: Mapping[str, SuiteKey]  # where those stand


def _given_keys(settings: TaskSettings) -> dict[str, Any]:
    values = {key: getattr(settings, key) for key in (*KEYS, "data_dir")}
    return {key: value for key, value in values.items() if value is not None}


def _overruled(settings: TaskSettings, given: Mapping[str, Any]) -> TaskSettings:
    if "limit" in given or "sample" in given:  # either takes the place of both
        settings = replace(settings, limit=None, sample=None)
    return replace(settings, **given)


class _SuiteFile(YamlFile):
    def read(self, within: tuple[Path, ...]) -> Suite:
        """`within` has the suites that take this one in."""
        top = self.top(("benchmarks", "max_length", *KEYS), FILE_VERSION)
        benchmarks = top.get("benchmarks")
        if not benchmarks or not benchmarks.value:
            raise self.error(self.root, "A suite needs `benchmarks`. Add some.")
        name = self.text(top["name"]) if "name" in top else self.path.stem
        suite = Suite(name, self._settings(top, TaskSettings()), [], self._places(top, None))

        if isinstance(benchmarks, yaml.MappingNode):
            self.mapping(benchmarks, "benchmark", None)  # refuses a name that is given twice
            entries = benchmarks.value
        else:
            entries = [(name_node, None) for name_node in self.several(benchmarks)]
        for name_node, keys_node in entries:
            has_keys = keys_node is not None and not keys_node.tag.endswith(":null")
            known = ("file", "suite", "max_length", *KEYS)
            nodes = self.mapping(keys_node, "key", known) if has_keys else {}
            if "suite" in nodes:
                tasks = self._tasks_of_inner_suite(nodes, suite, within)
            else:
                tasks = [self._task(name_node, nodes, suite)]
            for task in tasks:
                max_length = self._max_length(nodes) or task.max_length or self._max_length(top)
                suite.tasks.append(replace(task, max_length=max_length))
        return suite

    def _max_length(self, nodes: Mapping[str, Any]) -> int | None:
        if "max_length" not in nodes:
            return None
        max_length = self.number(nodes["max_length"])
        if max_length < 2:
            raise self.error(nodes["max_length"], "max_length must be 2 or more.")
        return max_length

    def _tasks_of_inner_suite(
        self, nodes: Mapping[str, Any], outer: Suite, within: tuple[Path, ...]
    ) -> list[Task]:
        """The entry's keys overrule that suite's. This suite's top keys only fill in for its."""
        node = nodes["suite"]
        if "file" in nodes:
            raise self.error(nodes["file"], "An entry has a `suite` or a `file`. Drop one.")
        given = self.text(node)
        with self.on_line_of(node):
            path = _suite_path(given) if is_name(given) else None
        path = path or Path(self._path(node))
        chain = (*within, self.path.resolve())
        if path.resolve() in chain:
            raise self.error(node, f"The suite {given} takes itself in. Remove this entry.")

        tasks = []
        for task in _SuiteFile(path, "some benchmarks").read(chain).tasks:
            settings = self._settings(nodes, _overruled(outer.shared, _given_keys(task.settings)))
            suite_keys = {**outer.shared_keys, **task.suite_keys, **self._places(nodes, None)}
            tasks.append(replace(task, settings=settings, suite_keys=suite_keys))
        return tasks

    def _task(self, name_node: Any, nodes: Mapping[str, Any], suite: Suite) -> Task:
        name = self.text(name_node)
        given = name
        if names_lm_eval(self.text(nodes.get("file", name_node))):
            given = self._lm_eval_task(nodes.get("file", name_node))
            name = benchmark_name(name) if names_lm_eval(name) else name
        elif "file" in nodes:
            given = self._path(nodes["file"])
        with self.on_line_of(name_node):
            source = named_source(name, given)
        return Task(
            source,
            self._settings(nodes, suite.shared),
            place=self.place(name_node),
            suite_keys={**suite.shared_keys, **self._places(nodes, name)},
        )

    def _lm_eval_task(self, node: Any) -> str:
        """Return lm-eval:NAME as it is, or lm-eval:FILE.yaml counted from the suite's folder."""
        given = self.text(node)
        file = file_in(given)
        return given if file is None else f"{PREFIX}{self.path.parent / file}"

    def _settings(self, nodes: Mapping[str, Any], inherited: TaskSettings) -> TaskSettings:
        given: dict[str, Any] = {}
        for key, node in nodes.items():
            if key in KEYS:
                given[key] = self._value(key, node)
                # The settings check themselves. Adding one key at a time finds the line at fault.
                with self.on_line_of(node):
                    TaskSettings(**given)
        return _overruled(inherited, given)

    def _places(self, nodes: Mapping[str, Any], benchmark: str | None) -> dict[str, SuiteKey]:
        nodes_by_setting = {key: node for key, node in nodes.items() if key in KEYS}
        if columns := nodes_by_setting.pop("columns", None):
            for role, node in self.mapping(columns, "column role", ROLES).items():
                nodes_by_setting[COLUMN_PREFIX + role] = node
        return {
            setting: SuiteKey(self.place(node), benchmark)
            for setting, node in nodes_by_setting.items()
        }

    def _value(self, key: str, node: Any) -> Any:
        if key == "formats":
            return [self._format(entry) for entry in self.several(node)]
        if key == "rules":
            return [self.checked(entry, "rule", (*RULES, "all")) for entry in self.several(node)]
        if key == "columns":
            nodes_by_role = self.mapping(node, "column role", ROLES)
            return {role: self._texts(names) for role, names in nodes_by_role.items()}
        if key == "kl":
            return self.checked(node, "value of kl", ("true", "false")) == "true"
        if key == "examples":
            return self._path(node)
        return self.number(node) if key in _NUMBER_KEYS else self.text(node)

    def _texts(self, node: Any) -> list[str]:
        return [self.text(entry) for entry in self.several(node)]

    def _format(self, node: Any) -> str:
        if is_format_name(self.text(node), self.path.parent):
            return self.checked(node, "format", FORMAT_NAMES)
        return self._path(node)

    def _path(self, node: Any) -> str:
        """Return the path that a node names, counted from the suite's folder."""
        if is_hub_address(self.text(node)):
            return self.text(node)
        path = self.path.parent / Path(self.text(node)).expanduser()
        if not path.exists():
            raise self.error(node, f"There is no {path}. A path counts from the suite's folder.")
        return str(path)


def _suite_path(given: PathLike) -> Path:
    if not is_name(given):
        return Path(given).expanduser()
    name = check_name("suite", str(given), SUITES)
    return Path(__file__).with_name("suites") / f"{name}.yaml"


def load_suite(given: PathLike) -> Suite:
    """Read a built-in suite by its name, or a user's by its path."""
    return _SuiteFile(_suite_path(given), "some benchmarks").read(within=())


def _with_keys_excused(task: Task, only_shared: bool) -> Task:
    """Let the suite's keys go unused, since a flag has left out what they were written for."""
    suite_keys = dict(task.suite_keys)
    for setting, key in task.suite_keys.items():
        if key.benchmark is None or not only_shared:
            suite_keys[setting] = replace(key, may_go_unused=True)
    return replace(task, suite_keys=suite_keys)


def _chosen_tasks(suite: Suite, benchmarks: Any) -> list[Task]:
    """Apply -b: a name from the suite picks that benchmark, and anything else is added."""
    if benchmarks is None:
        return suite.tasks
    tasks_by_name = {task.source.name: task for task in suite.tasks}
    picked = []
    added = []
    for source in named_sources(benchmarks, list(tasks_by_name)):
        if isinstance(source.given, str) and source.given in tasks_by_name:
            picked.append(tasks_by_name[source.given])
        else:
            added.append(Task(source, suite.shared, is_added=True, suite_keys=suite.shared_keys))
    if 0 < len(picked) < len(suite.tasks):
        return [_with_keys_excused(task, only_shared=True) for task in picked + added]
    return (picked or suite.tasks) + added


def _without_skipped(tasks: list[Task], skip: str | Iterable[str] | None) -> list[Task]:
    """Apply --skip. Each name must be one of the tasks', and some task must be left."""
    names = [task.source.name for task in tasks]
    skipped = [skip] if isinstance(skip, str) else list(skip or ())
    for name in skipped:
        check_name("benchmark to skip", str(name), names)
    kept = [task for task in tasks if task.source.name not in skipped]
    if not kept:
        raise InputError("--skip leaves no benchmark to score. Skip fewer.")
    if skipped:
        return [_with_keys_excused(task, only_shared=True) for task in kept]
    return kept


def _merged_columns(in_suite: Mapping[str, Any], in_flags: Mapping[str, Any]) -> dict[str, Any]:
    """Overrule only the roles that --column names, and those that cannot stand beside them."""
    replaced: tuple[str, ...] = ()
    if any(role in in_flags for role in LISTED_ROLES):
        replaced = RIGHT_AND_WRONG_ROLES
    elif any(role in in_flags for role in RIGHT_AND_WRONG_ROLES):
        replaced = LISTED_ROLES
    kept = {role: names for role, names in in_suite.items() if role not in replaced}
    return {**kept, **in_flags}


def _with_defaults(settings: TaskSettings, source: Source) -> TaskSettings:
    """Fill in the usual formats and rules. A task of lm-eval's brings its own."""
    if source.is_lm_evals:
        return settings
    formats = settings.formats or DEFAULT_FORMATS
    return replace(settings, formats=formats, rules=settings.rules or DEFAULT_RULES)


def _under_flags(task: Task, flags: TaskSettings) -> Task:
    """Lay the settings that the user gave over those of a suite's benchmark."""
    suite = _with_defaults(task.settings, task.source)
    given = _given_keys(flags)
    given["columns"] = _merged_columns(suite.columns or {}, flags.columns or {})
    # The user's formats and rules come last, so each benchmark keeps its main figure.
    for key in ("formats", "rules"):
        given[key] = [*listed(key, getattr(suite, key)), *listed(key, getattr(flags, key))] or None

    overruled = {*given, *(COLUMN_PREFIX + role for role in flags.columns or ())}
    suite_keys = {name: key for name, key in task.suite_keys.items() if name not in overruled}
    task = replace(task, settings=_overruled(suite, given), suite_keys=suite_keys)
    if flags.shots == 0 and suite.examples:
        return _with_keys_excused(task, only_shared=False)
    return task


def tasks_of(settings: TaskSettings) -> tuple[str | None, list[Task]]:
    """Return the suite's name, if there is a suite, and each benchmark with its settings."""
    # Either may be an iterator, which can be read only once.
    formats = listed("formats", settings.formats) or None
    rules = listed("rules", settings.rules) or None
    flags = replace(settings, formats=formats, rules=rules)
    if settings.suite is None:
        sources = named_sources(settings.benchmarks)
        tasks = [Task(source, _with_defaults(flags, source)) for source in sources]
        return None, _without_skipped(tasks, settings.skip)
    if not isinstance(settings.suite, str | os.PathLike):
        raise InputError(
            f"suite= takes one name or path, not {settings.suite!r}. For two suites, make two "
            "runs, or add the second one's benchmarks with benchmarks=."
        )
    suite = load_suite(settings.suite)
    tasks = _without_skipped(_chosen_tasks(suite, flags.benchmarks), flags.skip)
    return suite.name, [_under_flags(task, flags) for task in tasks]
