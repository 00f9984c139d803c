"""Read and check template files, built-in or a user's."""

import logging
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from zseval.errors import InputError, check_name
from zseval.files import read_text, reading
from zseval.prompts.sandbox import compile_snippet
from zseval.prompts.template import Template
from zseval.tasks.benchmark import USER_KIND
from zseval.tasks.catalog import CATALOG
from zseval.types import TOKENISATIONS

log = logging.getLogger(__name__)

FILE_VERSION = "1"
BUILT_IN = {
    "plain": "the paper's prompt, which scores the option's text",
    "listed": "the paper's engineered prompt, which lists the options",
    "lettered": "listed, with letters; scores the letter",
    "cloze": "Question/Answer, as in OLMES; scores the text",
    "letters": "options on lettered lines, after OLMES; scores the letter",
    "harness": "exactly what lm-eval 0.4.13 sends",
}
DEFAULT_FORMATS = ("plain", "listed")

_KINDS = (*CATALOG, USER_KIND)
_FIELDS = {"question", "context", "asks_for"}
_PREPARED = {"question", "options", "letters", "asks_for"}
_VARIABLES = {
    "question": _FIELDS,
    "option": _FIELDS | {"option"},
    "context": _PREPARED,
    "domain": _PREPARED,
    "continuation": _PREPARED | {"option", "letter"},
}
_TEMPLATE_KEYS = ("tokenize", *_VARIABLES)


@dataclass(frozen=True)
class Format:
    name: str
    templates: dict[str, Template]  # by kind of benchmark; a format need not cover them all


class _Reader:
    """Works on YAML's nodes, which know their lines and keep every value as text."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def error(self, node: Any, message: object) -> InputError:
        return InputError(f"{self.path}, line {node.start_mark.line + 1}: {message}")

    def checked(self, node: Any, kind: str, known: Iterable[str]) -> str:
        text = self.text(node)
        try:
            return check_name(kind, text, known)
        except InputError as error:
            raise self.error(node, error) from error

    def text(self, node: Any) -> str:
        if not isinstance(node, yaml.ScalarNode):
            raise self.error(node, 'Expected text. Put it in quotes, as in "{{ question }}".')
        return str(node.value)

    def mapping(self, node: Any, kind: str, known: Iterable[str]) -> dict[str, Any]:
        if not isinstance(node, yaml.MappingNode):
            raise self.error(node, f"Expected lines of the form `{kind}: value`.")
        entries: dict[str, Any] = {}
        for key, value in node.value:
            if self.checked(key, kind, known) in entries:
                raise self.error(key, f"{key.value} is given twice. Remove one.")
            entries[key.value] = value
        return entries

    def settings(self, nodes: dict[str, Any]) -> dict[str, Any]:
        settings: dict[str, Any] = {}
        for key, node in nodes.items():
            if key == "tokenize":
                settings[key] = self.checked(node, "tokenisation", TOKENISATIONS)
            elif key in _VARIABLES:
                source, line = self.text(node), node.start_mark.line + 1
                snippet = compile_snippet(
                    source, str(self.path), line, node.style == "|", _VARIABLES[key]
                )
                if key == "continuation" and not snippet.variables & {"option", "letter"}:
                    raise self.error(
                        node, "The continuation must use {{ option }} or {{ letter }}."
                    )
                if node.style in ("|", ">") and source.endswith("\n"):
                    message = (
                        "%s: this block ends in a newline, which the model sees. %s- drops it."
                    )
                    log.warning(message, snippet.place, node.style)
                settings[key] = snippet
        return settings

    def read(self) -> Format:
        with reading(self.path):
            text = read_text(self.path)
            try:
                root = yaml.compose(text, yaml.SafeLoader)
            except (yaml.YAMLError, RecursionError) as error:
                problem = " ".join(str(error).split()).replace('in "<unicode string>", ', "at ")
                raise InputError(
                    f"not valid YAML: {problem[:240]} Put each string in quotes."
                ) from error
            if root is None:
                raise InputError("it is empty. Give a context and a continuation.")
        top = self.mapping(root, "key", ("version", "name", *_TEMPLATE_KEYS, "benchmarks"))
        if "version" in top and self.text(top["version"]) != FILE_VERSION:
            raise self.error(
                top["version"], f"This zseval reads version {FILE_VERSION}. Upgrade it."
            )
        name = self.text(top["name"]) if "name" in top else self.path.stem
        if not re.fullmatch(r"\w[\w .+-]*", name):
            raise self.error(
                top.get("name", root), "A name takes letters, digits and . _ + - only."
            )
        general = {"tokenize": "joint", **self.settings(top)}
        overrides = (
            self.mapping(top["benchmarks"], "benchmark", _KINDS) if "benchmarks" in top else {}
        )
        templates = {}
        for kind in _KINDS:
            own = self.mapping(overrides[kind], "key", _TEMPLATE_KEYS) if kind in overrides else {}
            settings = {**general, **self.settings(own)}
            if {"context", "continuation"} <= settings.keys():
                templates[kind] = Template(**settings)
        if not templates:
            raise self.error(root, "A format needs a context and a continuation. Add them.")
        return Format(name, templates)


@cache
def _built_in(name: str) -> Format:
    return _Reader(Path(__file__).with_name("templates") / f"{name}.yaml").read()


def load_formats(given: Iterable[str | os.PathLike[str]]) -> list[Format]:
    formats: dict[str, Format] = {}
    for source in dict.fromkeys(os.fspath(source) for source in given):
        if not Path(source).suffix and os.sep not in source:
            names = (
                BUILT_IN if check_name("format", source, (*BUILT_IN, "all")) == "all" else [source]
            )
            formats.update((name, _built_in(name)) for name in names)
            continue
        own = _Reader(Path(source).expanduser()).read()
        if own.name in (*BUILT_IN, *formats):
            raise InputError(f"{source}: the name {own.name!r} is taken. Give it another `name`.")
        formats[own.name] = own
    return list(formats.values())
