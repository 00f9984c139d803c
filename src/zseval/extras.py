"""The optional dependencies. zseval is a guest, so one may be there but too old."""

import importlib
from importlib import metadata
from types import ModuleType

from packaging.requirements import Requirement

from zseval.errors import InputError

DISTRIBUTION = "zero-shot-commonsense-eval"


def require_extra(extra: str, needed_by: str = "This") -> None:
    """Say how to install an extra's packages, if one is missing or is of another version."""
    for requirement in map(Requirement, metadata.requires(DISTRIBUTION) or ()):
        if not (requirement.marker and requirement.marker.evaluate({"extra": extra})):
            continue
        try:
            version = metadata.version(requirement.name)
        except metadata.PackageNotFoundError:
            found = "it is not installed"
        else:
            if requirement.specifier.contains(version, prereleases=True):
                continue
            found = f"version {version} is installed"
        raise InputError(
            f"{needed_by} needs {requirement.name}{requirement.specifier}, and {found}. "
            f"{_how_to_install(extra)}"
        )


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    require_extra(extra)
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"This needs {module}, which did not import ({error}). {_how_to_install(extra)}"
        ) from error


def _how_to_install(extra: str) -> str:
    return f"In your copy of zseval, run: pip install '.[{extra}]'"
