"""Runs whose scores a test chooses, so that analysis and reports need no model."""

import random
import re
from dataclasses import replace
from functools import cache
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from zseval.analysis.changes import Result, ResultPair, judge_family
from zseval.analysis.compare.systems import System
from zseval.analysis.records.runs import runs_json
from zseval.analysis.run.analysis import Analysis, analyse
from zseval.files import sha256
from zseval.kinds.cell import Method
from zseval.kinds.choice import ChoiceCell
from zseval.kinds.text import TextCell
from zseval.models.info import ModelInfo
from zseval.plans.plan import make_plan
from zseval.prompts.schema import BenchmarkInfo
from zseval.prompts.suites import tasks_of
from zseval.scoring.identity import Identity
from zseval.scoring.scored import RequestCounts, Scored, ScoringInfo, Timings
from zseval.settings import TaskSettings
from zseval.store.record import build_record
from zseval.store.run_files import write_record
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
    return record_of(plan, scores, label, step, parameters)


def record_of(plan, scores, label, step=None, parameters=1000):
    info = ScoringInfo(
        model=model_info(parameters=parameters),
        identity=Identity(dtype="float32", chat=None, replay=False),
        counts=RequestCounts(requests=len(scores), distinct=len(scores), truncated=0),
        timings=Timings(0.0),
        engine="plain",
    )
    return build_record(plan, Scored(scores, info), label, step)


def published(facts_by_name, logprob=None, as_harness=False, **settings):
    """A run whose 12 scripted questions in each set pass for the built-in benchmarks named."""
    sets = {
        f"_{name}": questions(range(99 * n, 99 * n + 12)) for n, name in enumerate(facts_by_name)
    }
    run = record(sets, logprob, "cloze" if as_harness else None, **settings)
    plan, changed = run.info.plan, msgspec.structs.replace
    plan.benchmarks[:] = [
        changed(benchmark, name=name, kind=name, source="published", **facts)
        for benchmark, (name, facts) in zip(plan.benchmarks, facts_by_name.items(), strict=True)
    ]
    plan.templates[:] = [
        changed(t, benchmark=t.benchmark[1:], format=t.format.replace("cloze", "harness"))
        for t in plan.templates
    ]

    def edited(table, column, old, new):
        values = pc.replace_substring(table[column], old, new)
        return table.set_column(table.column_names.index(column), column, values)

    scores = edited(edited(run.scores, "benchmark", "_", ""), "format", "cloze", "harness")
    return replace(run, items=edited(run.items, "benchmark", "_", ""), scores=scores)


def with_settings(record, **settings):
    """The same scores, as if these settings had given them."""
    identity = msgspec.structs.replace(record.info.identity, **settings)
    return replace(record, info=msgspec.structs.replace(record.info, identity=identity))


def model_info(**facts):
    usual = {"id": "scripted", "family": "scripted", "dtype": "float32", "device": "cpu"}
    return ModelInfo(**{**usual, "parameters": 1000, "tokenizer": None, **facts})


def analysed(*arguments, **settings):
    return Analysis(record(*arguments, **settings))


def printed(*arguments, **settings):
    """What `run --json` would print."""
    return runs_json([analysed(*arguments, **settings)])


def questions(numbers):
    return [
        {"question": f"Question {n}?", "choices": ["right", "wrong"], "answer": "A"}
        for n in numbers
    ]


def benchmarks(*given, **settings):
    _, tasks = tasks_of(TaskSettings(*given, **settings))
    return [load_benchmark(task.source, task.settings) for task in tasks]


def cell(correct, format="cloze", rule="sum", model="m", benchmark="b", **facts):
    """Two options, the first of which is right."""
    correct = np.asarray(correct, float)
    results = np.stack([correct, 1 - correct], axis=1)
    usual = {"logprobs": results, "option_lengths": results, "bits_per_byte": np.ones(len(correct))}
    return ChoiceCell(
        model=model,
        benchmark=_benchmark(benchmark, len(correct)),
        method=Method(format, rule),
        items=_items(len(correct)),
        results=results,
        **usual | facts,
    )


@cache
def _benchmark(name, items):
    facts = {"shots": 0, "limit": None, "sample": None, "rules": ["sum"], "origin": "a test"}
    return BenchmarkInfo(name=name, kind="file", source="records", items=items, **facts)


@cache
def _items(count):
    return pa.table(
        {"gold": [0] * count, "item_hash": [sha256(str(n).encode())[:16] for n in range(count)]}
    )


def right_on(numbers, margin=1.0, floor=-2.0):
    """For `questions`: prefers the gold option on those numbers, and the other elsewhere."""

    def logprob(context, text):
        number = int(re.findall(r"Question (\d+)", f"Question 0 {context}")[-1])
        is_preferred = ("right" in text) == (number in numbers)
        return floor if is_preferred else floor - margin

    return logprob


def saved(name, right, n=100, sets=("quiz",), shots=None, **scores):
    """Store a run in the folder `name`, which gets these numbers right in each of its sets."""
    starts = {benchmark: 1000 * index for index, benchmark in enumerate(sets)}
    benchmarks = {benchmark: questions(range(at, at + n)) for benchmark, at in starts.items()}
    logprob = right_on({start + number for number in right for start in starts.values()}, **scores)
    write_record(record(benchmarks, logprob, "cloze", "sum", name, shots=shots), Path(name))
    return name


def simulated(label, eases, generator):
    """A stand-in for a run's analysis: `eases` is (benchmarks, items), and the noise its own."""
    cells = []
    for index, ease in enumerate(eases):
        margin = ease + generator.normal(size=len(ease))
        logprobs = np.stack([margin, np.zeros(len(margin))], axis=1)
        made = cell(margin > 0, model=label, benchmark=str(index), is_headline=True)
        bits = np.exp(-margin / 3)
        cells.append(replace(made, results=logprobs, logprobs=logprobs, bits_per_byte=bits))
    return StandIn(label, _any_record(), cells)


class StandIn:
    """As much of a run's analysis as a comparison reads."""

    def __init__(self, label, record, cells):
        self.label = label
        self.record = record
        self.info = record.info
        self.cells = self.headlines = cells
        self.losses = self.earlier_steps = ()


def systems(records):
    return [System.of(analysis) for analysis in analyse(records)]


def change(measure, base, other):
    """The tested change between two lists of cells."""
    (tested,) = judge_family([ResultPair(Result.of(measure, base), Result.of(measure, other))])
    return tested


@cache
def _any_record():
    return record(questions([0]), formats="cloze", rules="sum")


def text_cell(nats, tokens, sizes, words, documents, model="m"):
    """A text whose windows have these totals. `documents` gives each window's document."""
    count = len(set(documents))
    windows = {"item": pa.array(documents, pa.int32()), "logprob": -nats, "tokens": tokens}
    windows |= {"bytes": sizes, "words": words, "tokens_hash": ["same"] * len(nats)}
    return TextCell(
        model=model,
        benchmark=_benchmark("text", count),
        method=Method("harness", "sum"),
        items=pa.table({"item": pa.array(range(count), pa.int32())}),
        stored_windows=pa.table(windows),
        is_scored_whole=False,
        window=512,
    )
