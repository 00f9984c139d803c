"""Render benchmarks under formats into request groups, and into the tables that a run stores."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from zseval.kinds import kind_named
from zseval.plans.lm_eval_format import LmEvalFormat
from zseval.prompts.asking import ItemWording, Pairing
from zseval.prompts.schema import ITEM_SCHEMA, REQUEST_SCHEMA
from zseval.tasks.benchmark import Benchmark
from zseval.types import Item, Lead, RequestGroup


def _table(rows: list[tuple[Any, ...]], schema: pa.Schema) -> pa.Table:
    columns = [list(column) for column in zip(*rows, strict=True)]
    return pa.table(columns, schema=schema)


def item_table(benchmark: Benchmark) -> pa.Table:
    """Return one row per item, in ITEM_SCHEMA."""
    rows = []
    for position, item in benchmark.items:
        key = (benchmark.name, position, benchmark.item_hash(position, item))
        content = (item.id, item.group, item.context, item.question, item.options, item.gold)
        rows.append(key + content)
    return _table(rows, ITEM_SCHEMA)


def _requests(
    pairing: Pairing, hashes: list[str], examples: list[tuple[Item, ...]], tokenize: str
) -> tuple[list[RequestGroup], pa.Table]:
    """Render one pairing. `hashes` and `examples` have an entry for each item."""
    benchmark = pairing.benchmark
    template = pairing.template
    if isinstance(template, LmEvalFormat):
        return _lm_evals_requests(pairing, template, hashes, tokenize)
    assert isinstance(template, ItemWording)
    # Nearly all items share their preamble and examples, so each lead is rendered once.
    leads: dict[tuple[str, tuple[Item, ...]], tuple[Lead, str]] = {}
    needs_greedy = kind_named(benchmark.item_kind).needs_greedy
    groups = []
    rows = []
    for (position, item), item_hash, solved in zip(benchmark.items, hashes, examples, strict=True):
        lead_key = (item.group, solved)
        if lead_key not in leads:
            lead = template.lead(item.group, solved)
            leads[lead_key] = (lead, lead.text)
        question, options = template.prepare(item)
        for prompt in template.prompts(question, options, item.asks_for, pairing.views):
            lead, lead_text = (Lead(), "") if prompt.view == "empty" else leads[lead_key]
            groups.append(
                RequestGroup(
                    prompt.requests, tokenize, lead, needs_greedy, benchmark=benchmark.name
                )
            )
            key = (benchmark.name, position, item_hash, pairing.format, prompt.view, prompt.variant)
            for index, (context, continuation) in enumerate(prompt.requests):
                rows.append((*key, index, options[index], context, continuation, lead_text))
    return groups, _table(rows, REQUEST_SCHEMA)


def _lm_evals_requests(
    pairing: Pairing, worded: LmEvalFormat, hashes: list[str], tokenize: str
) -> tuple[list[RequestGroup], pa.Table]:
    """Lay out the requests that lm-eval has built."""
    benchmark = pairing.benchmark
    groups = []
    rows = []
    for (position, _), item_hash in zip(benchmark.items, hashes, strict=True):
        for view, group, option_texts in worded.views(position, pairing.views, tokenize):
            groups.append(group._replace(benchmark=benchmark.name))
            key = (benchmark.name, position, item_hash, pairing.format, view, "")
            for index, request in enumerate(group.requests):
                rows.append((*key, index, option_texts[index], *request, group.lead.text))
    return groups, _table(rows, REQUEST_SCHEMA)


def _examples_of_each_item(benchmark: Benchmark) -> list[tuple[Item, ...]]:
    if benchmark.examples is None:
        return [()] * len(benchmark.items)
    return [benchmark.examples.for_item(position, item) for position, item in benchmark.items]


def render(
    pairings: Sequence[Pairing], tokenize: str | None
) -> tuple[tuple[RequestGroup, ...], pa.Table, pa.Table]:
    """Return the groups, a table of their requests in order, and a table of the items."""
    benchmarks = {pairing.benchmark.name: pairing.benchmark for pairing in pairings}
    item_tables = {name: item_table(benchmark) for name, benchmark in benchmarks.items()}
    examples = {name: _examples_of_each_item(benchmark) for name, benchmark in benchmarks.items()}
    all_groups = []
    request_tables = []
    for pairing in pairings:
        name = pairing.benchmark.name
        hashes = item_tables[name]["item_hash"].to_pylist()
        tokenisation = pairing.tokenisation(tokenize)
        groups, requests = _requests(pairing, hashes, examples[name], tokenisation)
        all_groups += groups
        request_tables.append(requests)
    return (
        tuple(all_groups),
        pa.concat_tables(request_tables).unify_dictionaries(),
        pa.concat_tables(item_tables.values()),
    )
