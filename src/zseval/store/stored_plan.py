"""Rebuild a run's plan from its record alone, so that another model can be asked the same."""

import copy
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pyarrow.compute as pc

from zseval.errors import InputError
from zseval.kinds import kind_named
from zseval.plans.plan import Plan
from zseval.prompts.schema import REQUEST_SCHEMA, BenchmarkInfo
from zseval.store.record import RunRecord, lead_key
from zseval.tasks.benchmark import LM_EVAL, Benchmark
from zseval.types import Item, Lead, Request, RequestGroup


def stored_plan(record: RunRecord, is_chat: bool) -> Plan:
    """Give the plan that was scored. `is_chat` says whether it is to be sent as a chat now."""
    _require_prompts(record)
    _refuse_what_needs_lm_eval(record, is_chat)
    requests = record.scores.select(REQUEST_SCHEMA.names)
    groups = tuple(_groups(record, is_chat))
    benchmarks = tuple(_benchmark(record, info) for info in record.info.plan.benchmarks)
    return Plan(groups, requests, record.items, copy.deepcopy(record.info.plan), benchmarks)


def _require_prompts(record: RunRecord) -> None:
    fix = "Score that model again with `zseval run`, and name the new run."
    for name in ("context", "continuation", "lead"):
        if name not in record.scores.column_names or record.scores[name].null_count > 0:
            raise InputError(
                f"The run of {record.info.label} lacks its prompts, so no other model can be "
                f"asked the same. {fix}"
            )
    if record.info.identity.chat and record.info.engine == "lm-eval":
        raise InputError(
            f"The log of {record.info.label} lacks its prompts: it has them only as its own chat "
            f"template wrote them. {fix}"
        )


def _refuse_what_needs_lm_eval(record: RunRecord, is_chat: bool) -> None:
    fix = "Score this model with the same -b, and give both runs to `zseval compare`."
    for benchmark in record.info.plan.benchmarks:
        if benchmark.lm_eval is None:
            continue
        if benchmark.lm_eval.metrics:
            raise InputError(
                f"{benchmark.name} is judged by the task's own code, which the run of "
                f"{record.info.label} does not hold. {fix}"
            )
        if is_chat:
            raise InputError(
                f"The run of {record.info.label} lacks its prompts as a chat, since lm-eval lays "
                f"out the messages of {benchmark.name}. {fix}"
            )


def _groups(record: RunRecord, is_chat: bool) -> Iterator[RequestGroup]:
    plan = record.info.plan
    tokenisations = {(entry.benchmark, entry.format): entry.tokenize for entry in plan.templates}
    benchmarks = {benchmark.name: benchmark for benchmark in plan.benchmarks}
    contexts = record.scores["context"].to_pylist()
    continuations = record.scores["continuation"].to_pylist()
    starts = np.flatnonzero(record.scores["option"].to_numpy() == 0).tolist()
    first_rows = record.scores.select(["benchmark", "format", "lead"]).take(starts)
    rows = (row for batch in first_rows.to_batches(4096) for row in batch.to_pylist())

    leads: dict[str, Lead] = {}  # by their text, which most items share
    for row, (start, end) in zip(rows, pairwise([*starts, len(contexts)]), strict=True):
        benchmark = benchmarks[row["benchmark"]]
        if row["lead"] not in leads:
            has_turns = is_chat and benchmark.shots > 0 and row["lead"] != ""
            leads[row["lead"]] = _as_turns(record, row["lead"]) if has_turns else Lead(row["lead"])
        yield RequestGroup(
            requests=tuple(map(Request, contexts[start:end], continuations[start:end])),
            tokenize=tokenisations[benchmark.name, row["format"]],
            lead=leads[row["lead"]],
            needs_greedy=kind_named(benchmark.item_kind).needs_greedy,
            is_lm_evals=benchmark.source == LM_EVAL,
            benchmark=benchmark.name,
        )


def _as_turns(record: RunRecord, text: str) -> Lead:
    """Cut a lead's text into its preamble and examples, which a chat sends as messages."""
    lengths = record.info.lead_lengths.get(lead_key(text))
    if lengths is None:
        raise InputError(
            f"The run of {record.info.label} lacks its prompts as a chat: it has the examples only "
            "as one text. Score that model again with --chat, and name the new run."
        )
    return Lead.from_text(text, lengths)


def _benchmark(record: RunRecord, info: BenchmarkInfo) -> Benchmark:
    """Give the benchmark's items again, as far as a run stores them."""
    items = []
    for row in record.items.filter(pc.field("benchmark") == info.name).to_pylist():
        item = Item(row["question"], tuple(row["options"]), row["gold"], row["context"])
        items.append((row["item"], item))
    return Benchmark(name=info.name, source=info.source, origin=info.origin, items=tuple(items))
