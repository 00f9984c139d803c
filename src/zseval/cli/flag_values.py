"""Gather the values of a command's flags into the settings that it takes."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from functools import wraps
from inspect import Parameter
from typing import Any, NamedTuple

from zseval.cli.flags import FLAGS
from zseval.cli.report_flags import JUDGING_FLAGS
from zseval.errors import InputError
from zseval.settings import ROLES_OF_SEVERAL_COLUMNS, gather


def _parse_columns(pairs: list[str] | None) -> dict[str, list[str]] | None:
    """Return the column names by role. A repeated `options=` or `wrong=` adds columns."""
    columns: dict[str, list[str]] = {}
    for pair in pairs or ():
        role, _, name = pair.partition("=")
        if not name or (role in columns and role not in ROLES_OF_SEVERAL_COLUMNS):
            raise InputError(
                f"--column takes ROLE=NAME once per role, such as question=Prompt, not {pair!r}."
            )
        columns.setdefault(role, []).append(name)
    return columns or None


class _Conversion(NamedTuple):
    """How a flag's value becomes its setting, where the two differ."""

    convert: Callable[[Any], Any]
    flag_default: Any


_CONVERSIONS = {
    "columns": _Conversion(_parse_columns, None),
    "cache": _Conversion(lambda no_cache: not no_cache, False),
}


def _flags_of(settings_class: type) -> list[Parameter]:
    """Give a parameter for each field of the class that has a flag, in the order of FLAGS."""
    defaults = {field.name: field.default for field in fields(settings_class)}
    parameters = []
    for name, flag in (FLAGS | JUDGING_FLAGS).items():
        if name in defaults:
            default = _CONVERSIONS[name].flag_default if name in _CONVERSIONS else defaults[name]
            parameters.append(
                Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=flag)
            )
    return parameters


def _converted(flag_values: Mapping[str, Any]) -> dict[str, Any]:
    values = dict(flag_values)
    for name, conversion in _CONVERSIONS.items():
        if name in values:
            values[name] = conversion.convert(values[name])
    return values


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command a flag for each field of the settings that it takes.

    Typer makes flags from a function's signature. For `prompts(task: TaskSettings)` it is shown
    the signature `(suite, benchmarks, formats, ...)`, whose values are gathered into `task` again.
    """
    flag_parameters = []
    settings_classes: dict[str, Any] = {}
    parameters = inspect.signature(command).parameters
    for name, parameter in parameters.items():
        if is_dataclass(parameter.annotation):
            settings_classes[name] = parameter.annotation
            flag_parameters += _flags_of(settings_classes[name])
        else:
            flag_parameters.append(parameter.replace(kind=Parameter.KEYWORD_ONLY))

    @wraps(command, assigned=("__name__", "__doc__"))
    def call_with_settings(**flag_values: Any) -> None:
        values = _converted(flag_values)
        arguments = {}
        for name in parameters:
            if name in settings_classes:
                arguments[name] = gather(settings_classes[name], values)
            else:
                arguments[name] = values[name]
        command(**arguments)

    call_with_settings.__signature__ = inspect.Signature(flag_parameters)  # type: ignore[attr-defined]
    call_with_settings.__annotations__ = {flag.name: flag.annotation for flag in flag_parameters}
    return call_with_settings
