"""What Python users call. It joins the layers below, and gives them the paper's study."""

from zseval.api.comparing import compare
from zseval.api.evaluation import evaluate
from zseval.api.run import Run, load_run

__all__ = ["Run", "compare", "evaluate", "load_run"]
