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
        """Parse the file. `needs` says what it must hold, for the message about an empty one."""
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

    def place(self, node: Any) -> str:
        return f"{self.path}, line {node.start_mark.line + 1}"

    def error(self, node: Any, message: object) -> InputError:
        return InputError(f"{self.place(node)}: {message}")

    @contextmanager
    def on_line_of(self, node: Any) -> Iterator[None]:
        """Put the node's line before whatever is wrong with its value."""
        try:
            yield
        except InputError as error:
            raise self.error(node, error) from error

    def text(self, node: Any) -> str:
        if not isinstance(node, yaml.ScalarNode):
            raise self.error(node, 'Expected text. Put it in quotes, as in "{{ question }}".')
        return str(node.value)

    def checked(self, node: Any, what: str, known: Iterable[str] | None) -> str:
        """Return the node's text, which must be one of `known` unless that is None."""
        text = self.text(node)
        if known is None:
            return text
        with self.on_line_of(node):
            return check_name(what, text, known)

    def number(self, node: Any) -> int:
        text = self.text(node)
        if not re.fullmatch(r"-?\d+", text):
            raise self.error(node, f"Expected a whole number, not {text!r}.")
        return int(text)

    def several(self, node: Any) -> list[Any]:
        """Return a list's nodes. One value counts as a list of one."""
        if not isinstance(node, yaml.SequenceNode):
            return [node]
        if not node.value:
            raise self.error(node, "This list is empty. Fill it, or remove its key.")
        return list(node.value)

    def mapping(self, node: Any, what: str, known: Iterable[str] | None) -> dict[str, Any]:
        """Return a mapping's nodes by key. A key must be known, and stand once."""
        if not isinstance(node, yaml.MappingNode):
            raise self.error(node, f"Expected lines of the form `{what}: value`.")
        nodes: dict[str, Any] = {}
        for key_node, value_node in node.value:
            key = self.checked(key_node, what, known)
            if key in nodes:
                raise self.error(key_node, f"{key} is given twice. Remove one.")
            nodes[key] = value_node
        return nodes

    def top(self, keys: Iterable[str], version: str) -> dict[str, Any]:
        """Return the file's outermost nodes by key, once its version is known to be `version`."""
        top = self.mapping(self.root, "key", ("version", "name", *keys))
        if "version" in top and self.text(top["version"]) != version:
            raise self.error(top["version"], f"This zseval reads version {version}. Upgrade it.")
        return top
