"""Runs whose scores a test chooses, so that analysis and reports need no model."""

import random

from zseval.benchmarks.selection import Selection
from zseval.core import Score
from zseval.options import ModelOptions
from zseval.plan import make_plan
from zseval.study import run_study


class ScriptedScorer:
    def __init__(self, logprob, parameters):
        self.logprob, self.parameters = logprob, parameters

    def score(self, groups):
        requests = [(group.context, text) for group in groups for text in group.continuations]
        for index, (context, text) in enumerate(requests):
            yield Score(index, self.logprob(context, text), len(text.split()), False)

    def describe(self):
        return {
            **dict.fromkeys(
                ("revision", "weights", "adapter_weights", "base", "tokenizer", "chat_template")
            ),
            **{"id": "scripted", "family": "scripted", "dequantised": False},
            **{"parameters": self.parameters, "dtype": "float32", "device": "cpu", "workers": []},
            "paths": {"plain": 1},
            "counts": dict.fromkeys(("truncated", "split_at_join", "distinct", "cached"), 0),
        }


def noise(seed):
    return lambda context, text: -10 * random.Random(f"{seed}{context}{text}").random()


def record(
    selection="sample",
    logprob=None,
    formats=None,
    rules=None,
    label="model",
    step=None,
    parameters=1000,
):
    selection = selection if isinstance(selection, Selection) else Selection(selection)
    scorer = ScriptedScorer(logprob or noise(0), parameters)
    return run_study(make_plan(selection, formats, rules), scorer, ModelOptions(), label, step)


def questions(numbers):
    return [
        {"question": f"Question {n}?", "choices": ["right", "wrong"], "answer": "A"}
        for n in numbers
    ]
