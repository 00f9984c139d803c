"""A suite names what to measure. Read one, and lay the user's own settings over it."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from zseval.errors import check_name
from zseval.files import is_name
from zseval.prompts.formats import BUILT_IN, DEFAULT_FORMATS, is_format_name
from zseval.prompts.rules import DEFAULT_RULES, RULES
from zseval.settings import ROLES, TaskSettings, listed
from zseval.tasks.sources import BUILT_IN_NAMES, Source, named_source, named_sources
from zseval.types import PathLike
from zseval.yaml_files import YamlFile

FILE_VERSION = "1"
SUITES = {
    "paper": "the paper's study: its five benchmarks and four strategies",
    "commonsense": "eight benchmarks, with lm-eval's prompts and items",
    "card": "commonsense, and MMLU with five examples",
}
_NUMBERS = ("shots", "variants", "limit", "sample", "seed")
_TEXTS = ("split", "kind", "split_options", "answers", "sheet", "encoding", "group_by")
_KEYS = ("formats", "rules", "examples", "columns", *_NUMBERS, *_TEXTS)


class Task(NamedTuple):
    """One benchmark, and the settings that hold for it."""

    source: Source
    settings: TaskSettings
    is_added: bool = False  # beside a suite, whose formats may have no wording for it


class Suite(NamedTuple):
    name: str
    shared: TaskSettings
    tasks: list[Task]


def _overruled(settings: TaskSettings, given: Mapping[str, Any]) -> TaskSettings:
    if given.keys() & {"limit", "sample"}:  # either takes the place of both
        settings = replace(settings, limit=None, sample=None)
    return replace(settings, **given)


class _Reader(YamlFile):
    def beside(self, node: Any) -> str:
        """A path counts from the suite's file."""
        path = self.path.parent / Path(self.text(node)).expanduser()
        if not path.exists():
            raise self.error(node, f"There is no {path}. A path counts from the suite's folder.")
        return str(path)

    def format(self, node: Any) -> str:
        if is_format_name(self.text(node), self.path.parent):
            return self.checked(node, "format", (*BUILT_IN, "all"))
        return self.beside(node)

    def value(self, key: str, node: Any) -> Any:
        if key == "formats":
            return [self.format(one) for one in self.several(node)]
        if key == "rules":
            return [self.checked(one, "rule", (*RULES, "all")) for one in self.several(node)]
        if key == "columns":
            roles = self.mapping(node, "column role", ROLES).items()
            return {role: ",".join(map(self.text, self.several(names))) for role, names in roles}
        if key == "examples":
            return self.beside(node)
        return self.number(node) if key in _NUMBERS else self.text(node)

    def settings(self, nodes: Mapping[str, Any], inherited: TaskSettings) -> TaskSettings:
        given: dict[str, Any] = {}
        for key in (key for key in nodes if key in _KEYS):
            given[key] = self.value(key, nodes[key])
            with self.at(nodes[key]):
                TaskSettings(**given)
        return _overruled(inherited, given)

    def task(self, key: Any, node: Any, shared: TaskSettings) -> Task:
        is_bare = node is None or node.tag.endswith(":null")
        own = {} if is_bare else self.mapping(node, "key", ("file", *_KEYS))
        name = self.checked(key, "benchmark", None if "file" in own else BUILT_IN_NAMES)
        given = self.beside(own["file"]) if "file" in own else name
        settings = self.settings(own, shared)
        with self.at(key):
            return Task(named_source(name, given), settings)

    def read(self) -> Suite:
        top = self.top(("benchmarks", *_KEYS), FILE_VERSION)
        if not (node := top.get("benchmarks")) or not node.value:
            raise self.error(self.root, "A suite needs `benchmarks`. Add some.")
        shared = self.settings(top, TaskSettings())
        if isinstance(node, yaml.MappingNode):
            self.mapping(node, "benchmark", None)  # refuses a name that is given twice
            tasks = [self.task(key, own, shared) for key, own in node.value]
        else:
            tasks = [self.task(key, None, shared) for key in self.several(node)]
        return Suite(self.text(top["name"]) if "name" in top else self.path.stem, shared, tasks)


def load_suite(given: PathLike) -> Suite:
    path = Path(given).expanduser()
    if is_name(given):
        path = (
            Path(__file__).with_name("suites") / f"{check_name('suite', str(given), SUITES)}.yaml"
        )
    return _Reader(path, "some benchmarks").read()


def _chosen(suite: Suite, benchmarks: Any) -> list[Task]:
    """Names from the suite pick among its benchmarks; anything else is added."""
    own = {task.source.name: task for task in suite.tasks}
    sources = [] if benchmarks is None else named_sources(benchmarks, list(own))
    picked = [own[s.given] for s in sources if is_name(s.given) and s.given in own]
    added = [
        Task(s, suite.shared, True) for s in sources if not (is_name(s.given) and s.given in own)
    ]
    return (picked or suite.tasks) + added


def tasks_of(settings: TaskSettings) -> tuple[str | None, list[Task]]:
    """The suite's name, and each benchmark with its settings."""
    formats, rules = listed("formats", settings.formats), listed("rules", settings.rules)
    if settings.suite is None:
        whole = replace(settings, formats=formats or DEFAULT_FORMATS, rules=rules or DEFAULT_RULES)
        return None, [Task(source, whole) for source in named_sources(settings.benchmarks)]
    suite = load_suite(settings.suite)
    given = {key: getattr(settings, key) for key in (*_KEYS, "data_dir")}
    given = {key: value for key, value in given.items() if value is not None}

    def merged(own: TaskSettings) -> TaskSettings:
        # The user's formats and rules come last, and so leave the headline.
        cells = {
            "formats": [*listed("formats", own.formats or DEFAULT_FORMATS), *formats],
            "rules": [*listed("rules", own.rules or DEFAULT_RULES), *rules],
        }
        return _overruled(own, given | cells)

    return suite.name, [
        task._replace(settings=merged(task.settings))
        for task in _chosen(suite, settings.benchmarks)
    ]
