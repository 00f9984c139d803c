"""What Python users call. It joins the layers below."""

from zseval.api.differences import compare
from zseval.api.evaluation import evaluate
from zseval.api.run import Run, load_run

__all__ = ["Run", "compare", "evaluate", "load_run"]
