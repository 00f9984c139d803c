"""Runs whose scores a test chooses, so that analysis and reports need no model."""

import random
import re
from dataclasses import replace
from functools import cache

import msgspec
import numpy as np
import pyarrow as pa

from zseval.analysis.cells import Cell
from zseval.analysis.summary import Analysis
from zseval.files import sha256
from zseval.models.info import ModelInfo
from zseval.paper.study import STUDY
from zseval.prompts.plan import make_plan
from zseval.prompts.suites import tasks_of
from zseval.scoring.identity import Identity
from zseval.scoring.scored import RequestCounts, Scored, ScoringInfo, Timings
from zseval.settings import TaskSettings
from zseval.store.record import build_record
from zseval.tasks.selection import load_benchmark
from zseval.types import Score


def noise(seed):
    return lambda context, text: -10 * random.Random(f"{seed}{context}{text}").random()


def record(
    benchmarks="sample",
    logprob=None,
    formats=None,
    rules=None,
    label="model",
    step=None,
    parameters=1000,
    **task,
):
    plan, logprob = make_plan(TaskSettings(benchmarks, formats, rules, **task)), logprob or noise(0)
    requests = [request for group in plan.groups for request in group.requests]
    scores = [
        Score(at, logprob(*r), len(r.continuation.split()), False) for at, r in enumerate(requests)
    ]
    info = ScoringInfo(
        model=model_info(parameters=parameters),
        identity=Identity(dtype="float32", chat=None, replay=False),
        counts=RequestCounts(requests=len(scores), distinct=len(scores), truncated=0),
        timings=Timings(0.0),
        engine="plain",
    )
    return build_record(plan, Scored(scores, info), label, step)


def with_settings(record, **settings):
    """The same scores, as if these settings had given them."""
    identity = msgspec.structs.replace(record.info.identity, **settings)
    return replace(record, info=msgspec.structs.replace(record.info, identity=identity))


def model_info(**facts):
    usual = {"id": "scripted", "family": "scripted", "dtype": "float32", "device": "cpu"}
    return ModelInfo(**{**usual, "parameters": 1000, "tokenizer": None, **facts})


def analysed(*arguments, **settings):
    return Analysis(record(*arguments, **settings), STUDY)


def questions(numbers):
    return [
        {"question": f"Question {n}?", "choices": ["right", "wrong"], "answer": "A"}
        for n in numbers
    ]


def benchmarks(*given, **settings):
    _, tasks = tasks_of(TaskSettings(*given, **settings))
    return [load_benchmark(task.source, task.settings) for task in tasks]


def cell(correct, format="cloze", rule="sum", model="m", benchmark="b", **facts):
    """Two options, the first of which is gold."""
    correct = np.asarray(correct, float)
    results = np.stack([correct, 1 - correct], axis=1)
    usual = {"role": None, "step": None, "shots": 0, "is_headline": False, "family": None}
    usual |= {
        "logprobs": results,
        "option_lengths": results,
        "bits_per_byte": np.ones(len(correct)),
    }
    return Cell(
        model=model,
        benchmark=benchmark,
        format=format,
        rule=rule,
        items=_items(len(correct)),
        results=results,
        **usual | facts,
    )


@cache
def _items(count):
    return pa.table(
        {"gold": [0] * count, "item_hash": [sha256(str(n).encode())[:16] for n in range(count)]}
    )


def right_on(numbers, margin=1.0, floor=-2.0):
    """For `questions`: prefers the gold option on those numbers, and the other elsewhere."""

    def logprob(context, text):
        number = int(re.findall(r"Question (\d+)", f"Question 0 {context}")[-1])
        return floor - margin * (("right" in text) != (number in numbers))

    return logprob
