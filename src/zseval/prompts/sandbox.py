"""The strict Jinja sandbox in which every template string runs."""

import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import wraps
from typing import Any

import jinja2
from jinja2 import meta, nodes
from jinja2.exceptions import SecurityError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from zseval.errors import InputError, check_name, first_line
from zseval.types import LETTERS

MOST_STEPS = 20_000  # turns of loops and calls, in one rendering
LARGEST_VALUE = 1_000_000  # characters, entries, or a number that could be a width
_MULTIPLYING = {"replace", "join", "indent", "wordwrap", "expandtabs", "translate"}
_WIDE_FIELD = re.compile(r"[%{:][^%{}]{0,20}?(\d{7}|\*)")
_steps: ContextVar[Iterator[int]] = ContextVar("steps")


def _size(value: Any) -> float:
    """Estimate the memory that a value takes, or that a number could ask for as a width."""
    if isinstance(value, list | tuple):
        total: float = len(value)
        for part in value:
            total += _size(part)
            if total > LARGEST_VALUE:
                break
        return total
    if isinstance(value, int | float):
        return abs(value)
    return len(value) if isinstance(value, Sized) else 1


def _check_size(size: float) -> None:
    if size > LARGEST_VALUE:
        raise SecurityError(f"a value over the limit of {LARGEST_VALUE:,} could exhaust the memory")


def _step(value: Any) -> Any:
    """Count one step of the current rendering, check its value, and pass that on."""
    if next(_steps.get(itertools.count())) > MOST_STEPS:
        raise SecurityError(f"it takes over {MOST_STEPS:,} steps, which is the limit")
    _check_size(_size(value))
    return value


def _turns(values: Iterable[Any]) -> list[Any]:
    """Count a step for each turn of a loop."""
    return [_step(value) for value in values]


def _check_call(name: str, arguments: Sequence[Any]) -> None:
    """Check a call before it is made, since its result may be too large to make."""
    sizes = sorted(map(_size, arguments))
    if name in _MULTIPLYING:  # the result can be as large as the two largest arguments' product
        _check_size(math.prod(sizes[-2:]))
    else:
        _check_size(max(sizes, default=0))
    is_formatting = name in ("format", "%") and arguments and isinstance(arguments[0], str)
    if is_formatting and _WIDE_FIELD.search(arguments[0]):  # such as "%150000000s"
        _check_size(math.inf)


def _limited(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a filter so that each call of it is checked and counted."""

    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        _check_call(name, [*arguments, *keywords.values()])
        return _step(function(*arguments, **keywords))

    return call


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**", "%"})

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        _check_call(operator, [left])
        if operator == "*":
            _check_size(_size(left) * _size(right))
        elif operator == "**":
            _check_size(math.inf)
        return super().call_binop(context, operator, left, right)

    def call(self, context: Any, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        owner = getattr(getattr(function, "__wrapped__", function), "__self__", "")
        # Keywords that start with an underscore are Jinja's, and not the template's.
        keyword_values = [value for key, value in keywords.items() if not key.startswith("_")]
        _check_call(getattr(function, "__name__", ""), [owner, *arguments, *keyword_values])
        return _step(super().call(context, function, *arguments, **keywords))


def _metered(tree: nodes.Template) -> nodes.Template:
    """Count each turn of a loop, and check each value that is kept."""

    def filtered(name: str, node: nodes.Node) -> nodes.Expr:
        return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)

    for loop in list(tree.find_all(nodes.For)):
        loop.iter = filtered("_turns", loop.iter)
    for assignment in list(tree.find_all(nodes.Assign)):
        assignment.node = filtered("_step", assignment.node)
    return tree.set_environment(_SANDBOX)  # type: ignore[return-value]


def _lettered(options: Iterable[str]) -> list[str]:
    return [f"{letter}. {option}" for letter, option in zip(LETTERS, options, strict=False)]


def _printable(value: Any) -> Any:
    """Refuse to print a value that would show only as a memory address."""
    if callable(value) and not isinstance(value, jinja2.Undefined):
        raise TypeError("a method is printed instead of called; add ()")
    if hasattr(value, "__next__"):
        raise TypeError("a filter's lazy result is printed; add | list or | join")
    return value


_SANDBOX = _Sandbox(
    undefined=jinja2.StrictUndefined,
    optimized=False,
    keep_trailing_newline=True,
    finalize=_printable,
)
_SANDBOX.filters["lettered"] = _lettered
# A prompt must be the same on every run.
del _SANDBOX.filters["random"]
_SANDBOX.filters = {name: _limited(name, function) for name, function in _SANDBOX.filters.items()}
_SANDBOX.filters |= {"_step": _step, "_turns": _turns}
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
            _steps.set(itertools.count())
            parts = []
            length = 0
            for part in self._compiled.root_render_func(context):
                length += len(part)
                _check_size(length)
                parts.append(part)
            return "".join(parts)
        except Exception as error:  # a template can raise whatever Python can
            raise InputError(f"{self.place}: {first_line(error)}. Mend the template.") from error


def compile_snippet(source: str, file: str, line: int, is_block: bool, known: set[str]) -> Snippet:
    """Compile a string that starts on `line` of a file, and may use the `known` variables."""

    def place(inner_line: int) -> str:
        # Only in a `|` block are the string's lines the file's lines.
        return f"{file}, line {line + inner_line if is_block else line}"

    try:
        tree = _SANDBOX.parse(source)
        used = meta.find_undeclared_variables(tree)
        _steps.set(itertools.count())  # constants are worked out now
        compiled = _SANDBOX.from_string(_metered(_SANDBOX.parse(source)))
    except jinja2.TemplateSyntaxError as error:
        raise InputError(f"{place(error.lineno)}: {error.message}") from error
    for node in tree.find_all(jinja2.nodes.Name):
        if node.name in used:
            try:
                check_name("variable", node.name, sorted(known))
            except InputError as error:
                raise InputError(f"{place(node.lineno)}: {error}") from error
    return Snippet(source, place(1), frozenset(used), compiled)
