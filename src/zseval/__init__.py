"""Zero-shot commonsense evaluation of language models, with paired tests."""

from zseval.api import evaluate
from zseval.core import ZsevalError
from zseval.run import Run, load_run

__all__ = ["Run", "ZsevalError", "evaluate", "load_run"]
