"""Read and check template files, built-in or a user's."""

import logging
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from zseval.errors import InputError, check_name
from zseval.files import is_name
from zseval.prompts.sandbox import Snippet, compile_snippet
from zseval.prompts.template import Template
from zseval.tasks.benchmark import USER_KIND, Benchmark
from zseval.tasks.catalog import CATALOG
from zseval.types import ITEM_KINDS, TOKENISATIONS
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
DEFAULT_FORMATS = ("plain", "listed")

_BENCHMARKS = (*CATALOG, USER_KIND)
_FIELDS = {"question", "context", "asks_for"}
_PREPARED = {"question", "options", "letters", "asks_for"}
_VARIABLES = {
    "question": _FIELDS,
    "option": _FIELDS | {"option"},
    "preamble": {"group"},
    "context": _PREPARED,
    "domain": _PREPARED,
    "continuation": _PREPARED | {"option", "letter"},
}
_AROUND_A_BLANK = dict.fromkeys(
    ("context", "domain", "continuation"), frozenset({"before", "after", "option"})
)
_TEMPLATE_KEYS = ("tokenize", *_VARIABLES)


@dataclass(frozen=True)
class Format:
    name: str
    # By a benchmark's kind and its items' kind. A format need not cover them all.
    templates: dict[tuple[str, str], Template]
    folder: str | None = None  # its name, if the format came with the others in one

    def template_for(self, benchmark: Benchmark) -> Template | None:
        own = f"{USER_KIND}:{benchmark.name}" if benchmark.kind == USER_KIND else benchmark.kind
        found = (self.templates.get((key, benchmark.item_kind)) for key in (own, benchmark.kind))
        return next(filter(None, found), None)


class _Reader(YamlFile):
    def snippet(self, key: str, node: Any, for_blanks: bool) -> Snippet:
        known = _VARIABLES[key] | (_AROUND_A_BLANK.get(key, set()) if for_blanks else set())
        source, line = self.text(node), node.start_mark.line + 1
        snippet = compile_snippet(source, str(self.path), line, node.style == "|", known)
        if key == "continuation" and not snippet.variables & {"option", "letter", "after"}:
            raise self.error(node, "The continuation must use {{ option }} or {{ letter }}.")
        if node.style in ("|", ">") and source.endswith("\n") and key != "preamble":
            message = "%s: this block ends in a newline, which the model sees. %s- drops it."
            log.warning(message, snippet.place, node.style)
        if node.style != '"' and "\\n" in re.sub(r"{{.*?}}|{%.*?%}", "", source):
            message = "%s: outside double quotes, \\n is a backslash and an n, not a new line."
            log.warning(message, snippet.place)
        return snippet

    def strings(self, nodes: dict[str, Any], for_blanks: bool = False) -> dict[str, Any]:
        return {
            key: self.snippet(key, node, for_blanks)
            if key in _VARIABLES
            else self.checked(node, "tokenisation", TOKENISATIONS)
            for key, node in nodes.items()
            if key in _TEMPLATE_KEYS
        }

    def overrides(
        self, node: Any, kind: str, known: Iterable[str] | None
    ) -> dict[str, dict[str, Any]]:
        return {
            name: self.strings(
                self.mapping(own, "key", _TEMPLATE_KEYS),
                known is None or (CATALOG[name].kind if name in CATALOG else name) == "blank",
            )
            for name, own in (self.mapping(node, kind, known) if node else {}).items()
        }

    def read(self) -> Format:
        top = self.top((*_TEMPLATE_KEYS, "kinds", "benchmarks", "files"), FILE_VERSION)
        name = self.text(top["name"]) if "name" in top else self.path.stem
        if not re.fullmatch(r"\w[\w .+~-]*", name):
            raise self.error(
                top.get("name", self.root), "A name takes letters, digits and . _ + - ~ only."
            )
        general = {"tokenize": "joint", **self.strings(top)}
        by_kind = self.overrides(top.get("kinds"), "kind", ITEM_KINDS)
        by_benchmark = self.overrides(top.get("benchmarks"), "benchmark", _BENCHMARKS)
        for file, own in self.overrides(top.get("files"), "name", None).items():
            by_benchmark[f"{USER_KIND}:{file}"] = by_benchmark.get(USER_KIND, {}) | own
        templates = {}
        for benchmark in dict.fromkeys([*_BENCHMARKS, *by_benchmark]):
            for kind in [CATALOG[benchmark].kind] if benchmark in CATALOG else ITEM_KINDS:
                strings = general | by_kind.get(kind, {}) | by_benchmark.get(benchmark, {})
                if {"context", "continuation"} <= strings.keys():
                    templates[benchmark, kind] = self.checked_template(Template(**strings))
        if not templates:
            raise self.error(self.root, "A format needs a context and a continuation. Add them.")
        return Format(name, templates)

    def checked_template(self, template: Template) -> Template:
        if not {"option", "letter"} & (
            template.context.variables | template.continuation.variables
        ):
            raise InputError(
                f"{template.context.place}: every option would tie. Use {{{{ option }}}}."
            )
        return template


def _read(path: Path) -> Format:
    return _Reader(path, "a context and a continuation").read()


@cache
def _built_in(name: str) -> Format:
    return _read(Path(__file__).with_name("templates") / f"{name}.yaml")


def is_format_name(source: str, folder: Path = Path()) -> bool:
    """Or else it is a path, which counts from `folder`."""
    return source in (*BUILT_IN, "all") or (is_name(source) and not (folder / source).is_dir())


def _read_path(path: Path) -> list[Format]:
    if not path.is_dir():
        return [_read(path)]
    files = sorted(file for file in path.iterdir() if file.suffix.lower() in (".yaml", ".yml"))
    if not files:
        raise InputError(f"{path} holds no .yaml file. Put a template in it for each prompt.")
    return [replace(_read(file), folder=f"{path.resolve().name}/") for file in files]


def load_formats(given: Iterable[str | os.PathLike[str]]) -> list[Format]:
    formats: dict[str, Format] = {}
    for source in dict.fromkeys(os.fspath(source) for source in given):
        if is_format_name(source):
            names = (
                BUILT_IN if check_name("format", source, (*BUILT_IN, "all")) == "all" else [source]
            )
            formats.update((name, _built_in(name)) for name in names)
            continue
        for own in _read_path(Path(source).expanduser()):
            if own.name in (*BUILT_IN, *formats):
                raise InputError(
                    f"{source}: the name {own.name!r} is taken. Give it another `name`."
                )
            formats[own.name] = own
    return list(formats.values())
