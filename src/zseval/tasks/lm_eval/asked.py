"""What a benchmark of lm-eval's has besides its items."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from zseval.errors import ZsevalError
from zseval.tasks.lm_eval.loading import calling_lm_eval
from zseval.tasks.lm_eval.metrics import LmEvalInfo, WeightedValue, item_value
from zseval.tasks.lm_eval.questions import Question, Result


@dataclass(frozen=True)
class AskedByLmEval:
    info: LmEvalInfo
    shots: int
    rules: Sequence[str]  # that give metrics of the task's
    needs_greedy: bool
    # Both go by the item's position in the whole set.
    questions: Mapping[int, Question]
    item_hashes: Mapping[int, str]

    def values(self, position: int, results: Sequence[Result]) -> dict[str, WeightedValue]:
        """Call the task's own code on an item's scores, and give each metric's value."""
        question = self.questions[position]
        place = f"document {question.doc_id} of {question.task.task_name}"
        fix = "Check the task and the model; cached scores are kept."
        with calling_lm_eval(f"The task's own code failed on {place}", fix):
            # A rule that the user added may have asked more than lm-eval does.
            given = question.judge(results[: len(question.requests)])
            values = {
                metric.name: item_value(metric.aggregation, given[metric.name])
                for metric in self.info.metrics
                if metric.name in given
            }
        for name, (value, _) in values.items():
            if not math.isfinite(value):
                raise ZsevalError(f"The task's own code gives {name} = {value} on {place}. {fix}")
        return values
