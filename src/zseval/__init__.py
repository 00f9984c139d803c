"""Fast evaluation of language models by their log-probabilities, with paired tests."""

import importlib
from typing import TYPE_CHECKING, Any

from zseval.errors import CheckFailedError, InputError, ZsevalError
from zseval.models.generators import generators_restored

if TYPE_CHECKING:
    from zseval.evaluation import Evaluator, evaluate
    from zseval.results.compare import compare
    from zseval.results.run import Run, load_run

__all__ = [
    "CheckFailedError",
    "Evaluator",
    "InputError",
    "Run",
    "ZsevalError",
    "compare",
    "evaluate",
    "load_run",
]

_MODULE_OF = {
    "Evaluator": "zseval.evaluation",
    "evaluate": "zseval.evaluation",
    "compare": "zseval.results.compare",
    "Run": "zseval.results.run",
    "load_run": "zseval.results.run",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that the command handles Ctrl-C from its first moment.
    if name in _MODULE_OF:
        with generators_restored():
            return getattr(importlib.import_module(_MODULE_OF[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
