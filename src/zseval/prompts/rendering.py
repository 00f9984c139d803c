"""Render benchmarks under formats into request groups, and into the tables that a run stores."""

from functools import cache, lru_cache
from typing import Any, NamedTuple

import pyarrow as pa

from zseval.prompts.schema import ITEM_SCHEMA, REQUEST_SCHEMA
from zseval.prompts.template import Template
from zseval.tasks.benchmark import Benchmark, content_hash
from zseval.types import Lead, RequestGroup


class Pairing(NamedTuple):
    """One benchmark under one format."""

    benchmark: Benchmark
    format: str
    template: Template
    views: tuple[str, ...]
    family: str | None


def _table(rows: list[tuple[Any, ...]], schema: pa.Schema) -> pa.Table:
    return pa.table([list(column) for column in zip(*rows, strict=True)], schema=schema)


def item_table(benchmark: Benchmark) -> pa.Table:
    rows = [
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
    return _table(rows, ITEM_SCHEMA)


def _requests(
    pairing: Pairing, hashes: list[str], tokenize: str
) -> tuple[list[RequestGroup], pa.Table]:
    benchmark, name, template, views, _ = pairing
    lead_of, text_of = cache(template.lead), cache(lambda lead: lead.text)
    groups, rows = [], []
    for (number, item), item_hash in zip(benchmark.items, hashes, strict=True):
        question, options = template.prepare(item)
        shared = lead_of(item.group, benchmark.examples.before(item) if benchmark.examples else ())
        for view, variant, asked in template.prompts(question, options, item.asks_for, views):
            lead = Lead() if view == "empty" else shared
            groups.append(RequestGroup(asked, tokenize, lead))
            key, text = (benchmark.name, number, item_hash, name, view, variant), text_of(lead)
            rows += [(*key, at, options[at], *request, text) for at, request in enumerate(asked)]
    return groups, _table(rows, REQUEST_SCHEMA)


@lru_cache(maxsize=2)  # a training loop asks for the same requests again and again
def render(
    pairings: tuple[Pairing, ...], tokenize: str | None
) -> tuple[tuple[RequestGroup, ...], pa.Table, pa.Table]:
    """The groups, a table of their requests in order, and a table of the items."""
    benchmarks = {pairing.benchmark.name: pairing.benchmark for pairing in pairings}
    items = {name: item_table(benchmark) for name, benchmark in benchmarks.items()}
    groups, tables = [], []
    for pairing in pairings:
        hashes = items[pairing.benchmark.name]["item_hash"].to_pylist()
        own, table = _requests(pairing, hashes, tokenize or pairing.template.tokenize)
        groups += own
        tables.append(table)
    return (
        tuple(groups),
        pa.concat_tables(tables).unify_dictionaries(),
        pa.concat_tables(items.values()),
    )
