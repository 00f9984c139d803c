"""Read users' YAML files as nodes, which know their lines and keep every value as text."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from zseval.errors import InputError, check_name
from zseval.files import read_text, reading


class YamlFile:
    def __init__(self, path: Path, needs: str) -> None:
        self.path = path
        with reading(path):
            text = read_text(path)
            try:
                self.root = yaml.compose(text, yaml.SafeLoader)
            except (yaml.YAMLError, RecursionError) as error:
                problem = " ".join(str(error).split()).replace('in "<unicode string>", ', "at ")
                raise InputError(
                    f"not valid YAML: {problem[:240]} Put each string in quotes."
                ) from error
            if self.root is None:
                raise InputError(f"it is empty. Give {needs}.")

    def error(self, node: Any, message: object) -> InputError:
        return InputError(f"{self.path}, line {node.start_mark.line + 1}: {message}")

    @contextmanager
    def at(self, node: Any) -> Iterator[None]:
        """Put the node's line before whatever is wrong with its value."""
        try:
            yield
        except InputError as error:
            raise self.error(node, error) from error

    def text(self, node: Any) -> str:
        if not isinstance(node, yaml.ScalarNode):
            raise self.error(node, 'Expected text. Put it in quotes, as in "{{ question }}".')
        return str(node.value)

    def checked(self, node: Any, kind: str, known: Iterable[str] | None) -> str:
        text = self.text(node)
        with self.at(node):
            return text if known is None else check_name(kind, text, known)

    def number(self, node: Any) -> int:
        if not re.fullmatch(r"-?\d+", text := self.text(node)):
            raise self.error(node, f"Expected a whole number, not {text!r}.")
        return int(text)

    def several(self, node: Any) -> list[Any]:
        """One value counts as a list of one."""
        return list(node.value) if isinstance(node, yaml.SequenceNode) else [node]

    def mapping(self, node: Any, kind: str, known: Iterable[str] | None) -> dict[str, Any]:
        if not isinstance(node, yaml.MappingNode):
            raise self.error(node, f"Expected lines of the form `{kind}: value`.")
        entries: dict[str, Any] = {}
        for key, value in node.value:
            if self.checked(key, kind, known) in entries:
                raise self.error(key, f"{key.value} is given twice. Remove one.")
            entries[key.value] = value
        return entries

    def top(self, keys: Iterable[str], version: str) -> dict[str, Any]:
        top = self.mapping(self.root, "key", ("version", "name", *keys))
        if "version" in top and self.text(top["version"]) != version:
            raise self.error(top["version"], f"This zseval reads version {version}. Upgrade it.")
        return top
