"""Fast multiple-choice evaluation of language models, with paired tests."""

import importlib
from typing import TYPE_CHECKING, Any

from zseval.errors import InputError, ZsevalError
from zseval.models.generators import generators_restored

if TYPE_CHECKING:
    from zseval.api import Run, compare, evaluate, load_run

__all__ = ["InputError", "Run", "ZsevalError", "compare", "evaluate", "load_run"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that the command handles Ctrl-C from its first moment.
    if name in __all__:
        with generators_restored():
            return getattr(importlib.import_module("zseval.api"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
