"""The strict Jinja sandbox in which every template string runs."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import jinja2
from jinja2 import meta
from jinja2.exceptions import SecurityError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from zseval.errors import InputError, check_name, first_line
from zseval.types import LETTERS

_LARGEST_PRODUCT = 100_000


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**"})

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        sizes = [abs(x) if isinstance(x, int | float) else len(x) for x in (left, right)]
        if operator == "**" or sizes[0] * sizes[1] > _LARGEST_PRODUCT:
            raise SecurityError(f"the result of {operator} could exhaust the memory")
        return super().call_binop(context, operator, left, right)


def _lettered(options: Iterable[str]) -> list[str]:
    return [f"{letter}. {option}" for letter, option in zip(LETTERS, options, strict=False)]


def _printable(value: Any) -> Any:
    if callable(value) and not isinstance(value, jinja2.Undefined):
        raise TypeError("a method is printed instead of called; add ()")
    if hasattr(value, "__next__"):
        raise TypeError("a filter's lazy result is printed; add | list or | join")
    return value


_SANDBOX = _Sandbox(
    undefined=jinja2.StrictUndefined, keep_trailing_newline=True, finalize=_printable
)
_SANDBOX.filters["lettered"] = _lettered
# A prompt must be the same on every run.
del _SANDBOX.filters["random"]
_SANDBOX.globals = {"range": _SANDBOX.globals["range"]}


@dataclass(frozen=True)
class Snippet:
    """One template string, checked and compiled."""

    source: str
    place: str  # its file and line, for errors
    variables: frozenset[str]
    _compiled: jinja2.Template = field(compare=False)

    def render(self, values: dict[str, Any]) -> str:
        try:
            # Sharing the values skips a copy that would take most of the rendering time.
            context = self._compiled.new_context({**_SANDBOX.globals, **values}, shared=True)
            return "".join(self._compiled.root_render_func(context))
        except Exception as error:  # a template can raise whatever Python can
            raise InputError(f"{self.place}: {first_line(error)}. Mend the template.") from error


def compile_snippet(source: str, file: str, line: int, is_block: bool, known: set[str]) -> Snippet:
    """`line` is where the string starts. Only in a `|` block are its lines the file's lines."""

    def place(inner_line: int) -> str:
        return f"{file}, line {line + inner_line if is_block else line}"

    try:
        tree = _SANDBOX.parse(source)
        used = meta.find_undeclared_variables(tree)
        compiled = _SANDBOX.from_string(source)
    except jinja2.TemplateSyntaxError as error:
        raise InputError(f"{place(error.lineno)}: {error.message}") from error
    for node in tree.find_all(jinja2.nodes.Name):
        if node.name in used:
            try:
                check_name("variable", node.name, sorted(known))
            except InputError as error:
                raise InputError(f"{place(node.lineno)}: {error}") from error
    return Snippet(source, place(1), frozenset(used), compiled)
