"""Zero-shot commonsense evaluation of language models, with paired tests."""

from zseval.api import evaluate
from zseval.core import InputError, ZsevalError
from zseval.run import Run, load_run

__all__ = ["InputError", "Run", "ZsevalError", "evaluate", "load_run"]
