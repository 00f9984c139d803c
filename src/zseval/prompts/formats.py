"""Read and check template files, built-in or a user's."""

import logging
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from zseval.errors import InputError, check_name
from zseval.files import is_name
from zseval.prompts.sandbox import Snippet, compile_snippet
from zseval.prompts.template import FILLED_VARIABLES, OPTION_VARIABLES, Template
from zseval.tasks.benchmark import USER_KIND, Benchmark
from zseval.tasks.catalog import CATALOG
from zseval.types import CHOICE_KINDS, CORE, TOKENISATIONS
from zseval.yaml_files import YamlFile

log = logging.getLogger(__name__)

FILE_VERSION = "1"
BUILT_IN = {
    "plain": "the paper's prompt, which scores the option's text",
    "listed": "the paper's engineered prompt, which lists the options",
    "lettered": "listed with letters, scoring the letter",
    "cloze": "Question/Answer as in OLMES, scoring the text",
    "letters": "options on lettered lines after OLMES, scoring the letter",
    "harness": "exactly what lm-eval 0.4.13 sends",
}
FORMAT_NAMES = (*BUILT_IN, CORE, "all")
DEFAULT_FORMATS = ("plain", "listed")

_BENCHMARKS = (*(name for name, entry in CATALOG.items() if entry.kind in CHOICE_KINDS), USER_KIND)
_ITEM_FIELDS = {"question", "context", "asks_for"}
_PREPARED_FIELDS = {"question", "options", "letters", "asks_for"}
_VARIABLES_BY_KEY = {
    "question": _ITEM_FIELDS | {"space"},
    "option": _ITEM_FIELDS | {"option"},
    "preamble": {"group"},
    "context": _PREPARED_FIELDS,
    "domain": _PREPARED_FIELDS,
    "continuation": _PREPARED_FIELDS | {"option", "letter", "space"},
}
_BLANK_VARIABLES = {"before", "after", "option", *FILLED_VARIABLES}
_KEYS_WITH_BLANK_VARIABLES = ("context", "domain", "continuation")
_TEMPLATE_KEYS = ("tokenize", *_VARIABLES_BY_KEY)
_JINJA_TAG = re.compile(r"{{.*?}}|{%.*?%}")

Strings = dict[str, Any]  # some of a Template's fields


@dataclass(frozen=True)
class Format:
    name: str
    # By a benchmark's kind and its items' kind. A format need not cover them all.
    templates: dict[tuple[str, str], Template]
    folder: str | None = None  # its name, if the format came with the others in one

    def template_for(self, benchmark: Benchmark) -> Template | None:
        """Return the benchmark's template. One that names a user's file overrules the general."""
        general = self.templates.get((benchmark.kind, benchmark.item_kind))
        if benchmark.kind != USER_KIND:
            return general
        return self.templates.get((f"{USER_KIND}:{benchmark.name}", benchmark.item_kind), general)


def _may_hold_blanks(section: str, name: str) -> bool:
    """Whether the entry `name` of `kinds`, `benchmarks` or `files` may be used for blanks."""
    if section == "kinds":
        return name == "blank"
    if section == "benchmarks":
        return name in CATALOG and CATALOG[name].kind == "blank"
    return True


class _TemplateFile(YamlFile):
    def read(self) -> Format:
        top = self.top((*_TEMPLATE_KEYS, "kinds", "benchmarks", "files"), FILE_VERSION)
        name = self._name(top)
        general = {"tokenize": "joint", **self._strings(top, for_blanks=False)}
        by_kind = self._section(top, "kinds", "kind", CHOICE_KINDS)
        by_benchmark = self._section(top, "benchmarks", "benchmark", _BENCHMARKS)
        for file, strings in self._section(top, "files", "name", None).items():
            by_benchmark[f"{USER_KIND}:{file}"] = by_benchmark.get(USER_KIND, {}) | strings

        templates = {}
        for benchmark in dict.fromkeys([*_BENCHMARKS, *by_benchmark]):
            item_kinds = (CATALOG[benchmark].kind,) if benchmark in CATALOG else CHOICE_KINDS
            for item_kind in item_kinds:
                strings = general | by_kind.get(item_kind, {}) | by_benchmark.get(benchmark, {})
                if "context" in strings and "continuation" in strings:
                    templates[benchmark, item_kind] = _checked_template(strings)
        if not templates:
            raise self.error(self.root, "A format needs a context and a continuation. Add them.")
        return Format(name, templates)

    def _name(self, top: Mapping[str, Any]) -> str:
        name = self.text(top["name"]) if "name" in top else self.path.stem
        if not re.fullmatch(r"\w[\w .+~-]*", name):
            node = top.get("name", self.root)
            raise self.error(node, "A name takes letters, digits and . _ + - ~ only.")
        return name

    def _section(
        self, top: Mapping[str, Any], section: str, what: str, known: Iterable[str] | None
    ) -> dict[str, Strings]:
        """Read `kinds`, `benchmarks` or `files`: the strings that overrule the general ones."""
        if section not in top:
            return {}
        overrides = {}
        for name, node in self.mapping(top[section], what, known).items():
            nodes = self.mapping(node, "key", _TEMPLATE_KEYS)
            overrides[name] = self._strings(nodes, _may_hold_blanks(section, name))
        return overrides

    def _strings(self, nodes: Mapping[str, Any], for_blanks: bool) -> Strings:
        strings: Strings = {}
        for key, node in nodes.items():
            if key == "tokenize":
                strings[key] = self.checked(node, "tokenisation", TOKENISATIONS)
            elif key in _VARIABLES_BY_KEY:
                strings[key] = self._snippet(key, node, for_blanks)
        return strings

    def _snippet(self, key: str, node: Any, for_blanks: bool) -> Snippet:
        known = _VARIABLES_BY_KEY[key]
        if for_blanks and key in _KEYS_WITH_BLANK_VARIABLES:
            known = known | _BLANK_VARIABLES
        source = self.text(node)
        line = node.start_mark.line + 1
        snippet = compile_snippet(source, str(self.path), line, node.style == "|", known)
        if key == "continuation" and not snippet.variables & {*OPTION_VARIABLES, "after"}:
            raise self.error(node, "The continuation must use {{ option }} or {{ letter }}.")
        if node.style in ("|", ">") and source.endswith("\n") and key != "preamble":
            message = "%s: this block ends in a newline, which the model sees. %s- drops it."
            log.warning(message, snippet.place, node.style)
        if node.style != '"' and "\\n" in _JINJA_TAG.sub("", source):
            message = "%s: outside double quotes, \\n is a backslash and an n, not a new line."
            log.warning(message, snippet.place)
        return snippet


def _checked_template(strings: Strings) -> Template:
    template = Template(**strings)
    if not template.variables & OPTION_VARIABLES:
        place = template.context.place
        raise InputError(f"{place}: every option would tie. Use {{{{ option }}}}.")
    return template


def _read_file(path: Path) -> Format:
    return _TemplateFile(path, "a context and a continuation").read()


@cache
def built_in_format(name: str) -> Format:
    return _read_file(Path(__file__).with_name("templates") / f"{name}.yaml")


def is_format_name(given: str, folder: Path = Path()) -> bool:
    """Whether `given` means a built-in format, and not a path that counts from `folder`."""
    if given in FORMAT_NAMES:
        return True
    return is_name(given) and not (folder / given).is_dir()


def _read_file_or_folder(path: Path) -> list[Format]:
    if not path.is_dir():
        return [_read_file(path)]
    files = sorted(file for file in path.iterdir() if file.suffix.lower() in (".yaml", ".yml"))
    if not files:
        raise InputError(f"{path} holds no .yaml file. Put a template in it for each prompt.")
    return [replace(_read_file(file), folder=f"{path.resolve().name}/") for file in files]


def load_formats(names_and_paths: Iterable[str | os.PathLike[str]]) -> list[Format]:
    """Return the formats that the values of -f stand for, each once and in their order."""
    formats: dict[str, Format] = {}
    for given in dict.fromkeys(os.fspath(value) for value in names_and_paths):
        if given == "all":
            formats |= {name: built_in_format(name) for name in BUILT_IN}
        elif given == CORE:  # it has no template, since CORE's tasks bring their own wording
            formats[given] = Format(CORE, {})
        elif is_format_name(given):
            formats[given] = built_in_format(check_name("format", given, FORMAT_NAMES))
        else:
            for read in _read_file_or_folder(Path(given).expanduser()):
                if read.name in (*BUILT_IN, CORE) or read.name in formats:
                    raise InputError(
                        f"{given}: the name {read.name!r} is taken. Give it another `name`."
                    )
                formats[read.name] = read
    return list(formats.values())
