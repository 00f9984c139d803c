"""Collect every request that the chosen benchmarks, formats and rules need."""

import logging
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import pyarrow as pa

from zseval.errors import InputError
from zseval.prompts.formats import DEFAULT_FORMATS, load_formats
from zseval.prompts.rules import DEFAULT_RULES, RULES, announce_left_out, applies, rule_names
from zseval.prompts.schema import ITEM_SCHEMA, REQUEST_SCHEMA, BenchmarkInfo, PlanInfo, TemplateInfo
from zseval.prompts.template import Template
from zseval.settings import TaskSettings
from zseval.tasks.benchmark import Benchmark, content_hash
from zseval.tasks.selection import load_benchmarks
from zseval.types import Record, RequestGroup

log = logging.getLogger(__name__)


class Pairing(NamedTuple):
    """One benchmark under one format."""

    benchmark: Benchmark
    format: str
    template: Template
    views: tuple[str, ...]


@dataclass(frozen=True)
class Plan:
    groups: tuple[RequestGroup, ...]
    requests: pa.Table  # one row per request of each group, in order
    items: pa.Table
    info: PlanInfo

    def prompt_rows(self) -> Iterator[Record]:
        golds = {(item["benchmark"], item["item"]): item["gold"] for item in self.items.to_pylist()}
        for batch in self.requests.drop_columns(["item_hash", "option_text"]).to_batches(4096):
            for row in batch.to_pylist():
                yield {**row, "gold": golds[row["benchmark"], row["item"]] == row["option"]}


def _listed(name: str, given: Any, default: Iterable[str]) -> list[Any]:
    if isinstance(given, str | os.PathLike):
        return [given]
    if not (listed := list(default if given is None else given)):
        raise InputError(f"The list of {name} is empty. Name one, or leave the argument out.")
    return listed


def make_plan(settings: TaskSettings, tokenize: str | None = None) -> Plan:
    chosen_rules = rule_names(_listed("rules", settings.rules, DEFAULT_RULES))
    chosen_formats = load_formats(_listed("formats", settings.formats, DEFAULT_FORMATS))
    benchmarks = load_benchmarks(settings)
    pairings = []
    for benchmark in benchmarks:
        absent = [form.name for form in chosen_formats if benchmark.kind not in form.templates]
        reason = f"{', '.join(absent)} has no wording for {benchmark.name}"
        if len(absent) == len(chosen_formats):
            raise InputError(f"{reason}, so it does not apply. Choose another -f, such as cloze.")
        if absent:
            log.info("%s, so it is left out.", reason)
        for form in chosen_formats:
            if template := form.templates.get(benchmark.kind):
                _warn_of_lost_text(benchmark, form.name, template)
                used = [RULES[rule] for rule in chosen_rules if applies(rule, template.traits)]
                # The question view gives the lengths, and lets any run be read under `sum`.
                views = dict.fromkeys(["question", *(view for rule in used for view in rule.views)])
                pairings.append(
                    Pairing(benchmark, form.name, template, tuple(views) if used else ())
                )
    announce_left_out(
        chosen_rules, {(p.benchmark.name, p.format): p.template.traits for p in pairings}
    )
    pairings = [pairing for pairing in pairings if pairing.views]
    info: PlanInfo = {
        "benchmarks": [_describe(b) for b in dict.fromkeys(p.benchmark for p in pairings)],
        "selection": {"limit": settings.limit, "sample": settings.sample, "seed": settings.seed},
        "group_by": settings.group_by,
        "templates": [_describe_pairing(pairing, tokenize) for pairing in pairings],
        "rules": chosen_rules,
    }
    return Plan(*_render(tuple(pairings), tokenize), info)


def _warn_of_lost_text(benchmark: Benchmark, name: str, template: Template) -> None:
    if "question" not in template.context.variables | template.continuation.variables:
        log.warning("%s never shows the question of %s. Use {{ question }}.", name, benchmark.name)
    elif template.drops_context and any(item.context for _, item in benchmark.items):
        message = "%s leaves out the context of %s's items. Use {{ context }} in its `question`."
        log.warning(message, name, benchmark.name)


def _describe(benchmark: Benchmark) -> BenchmarkInfo:
    return {
        "name": benchmark.name,
        "kind": benchmark.kind,
        "source": benchmark.source,
        "origin": benchmark.origin,
        "split": benchmark.split,
        "sha256": dict(benchmark.hashes),
        "items": len(benchmark.items),
    }


def _describe_pairing(pairing: Pairing, tokenize: str | None) -> TemplateInfo:
    own = pairing.template.tokenize
    return {
        "benchmark": pairing.benchmark.name,
        "format": pairing.format,
        "tokenize": tokenize or own,
        "traits": pairing.template.traits,
        **pairing.template.strings,  # type: ignore[typeddict-item]
        "tokenize_overridden": tokenize not in (None, own),
    }


def _table(rows: list[tuple[Any, ...]], schema: pa.Schema) -> pa.Table:
    return pa.table([list(column) for column in zip(*rows, strict=True)], schema=schema)


@lru_cache(maxsize=2)  # a training loop asks for the same requests again and again
def _render(
    pairings: tuple[Pairing, ...], tokenize: str | None
) -> tuple[tuple[RequestGroup, ...], pa.Table, pa.Table]:
    groups, requests = [], []
    items: dict[str, pa.Table] = {}
    for benchmark, name, template, views in pairings:
        if benchmark.name not in items:
            described = [
                (
                    benchmark.name,
                    n,
                    content_hash(i),
                    i.id,
                    i.group,
                    i.context,
                    i.question,
                    i.options,
                    i.gold,
                )
                for n, i in benchmark.items
            ]
            items[benchmark.name] = _table(described, ITEM_SCHEMA)
        hashes = items[benchmark.name]["item_hash"].to_pylist()
        rows = []
        for (number, item), item_hash in zip(benchmark.items, hashes, strict=True):
            question, options = template.prepare(item)
            for view, variant, asked in template.prompts(question, options, item.asks_for, views):
                groups.append(RequestGroup(asked, tokenize or template.tokenize))
                shared = (benchmark.name, number, item_hash, name, view, variant)
                rows += [(*shared, at, options[at], *request) for at, request in enumerate(asked)]
        requests.append(_table(rows, REQUEST_SCHEMA))
    return tuple(groups), pa.concat_tables(requests), pa.concat_tables(items.values())
