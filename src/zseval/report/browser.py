"""The data behind the report's item browser."""

import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from zseval.analysis.cells import Cell, by_benchmark, rows_where
from zseval.analysis.pairing import shared_items
from zseval.analysis.summary import Analysis
from zseval.report.wording import cell_name
from zseval.types import Record

MAX_BROWSED_RUNS = 4  # of more, the first and the last
_DECIMALS = 4
_PROMPT_COLUMNS = (
    "item",
    "format",
    "view",
    "variant",
    "lead",
    "context",
    "continuation",
    "logprob",
)


def _browsed(analysis: Analysis) -> list[Cell]:
    """Of the variants, only one that is best."""
    best = {(own["benchmark"], own["format"], own["rule"]) for own in analysis.best}
    return [
        c for c in analysis.cells if not c.is_variant or (c.benchmark, c.format, c.rule) in best
    ]


def _requests(analysis: Analysis, cells: Sequence[Cell]) -> dict[int, list[tuple[Any, ...]]]:
    scores = rows_where(analysis.record.scores, "benchmark", cells[0].benchmark)
    scores = scores.filter(pc.is_in(scores["format"], pa.array({cell.format for cell in cells})))
    by_item = defaultdict(list)
    for batch in scores.select(_PROMPT_COLUMNS).to_batches(4096):
        for item, *view, lead, context, text, logprob in zip(
            *batch.to_pydict().values(), strict=True
        ):
            by_item[item].append(
                (", ".join(filter(None, view)), sys.intern(lead), context, text, logprob)
            )
    return by_item


def _item(
    item: Record, requests: Sequence[tuple[Any, ...]], place: Callable[[str], int]
) -> list[Any]:
    """Its texts are placed together, where compression finds them in each other."""
    texts = [*map(place, (item["context"], item["question"])), list(map(place, item["options"]))]
    views = [
        [*map(place, shared), [(place(text), round(logprob, 3)) for *_, text, logprob in own]]
        for shared, own in groupby(requests, lambda request: request[:3])
    ]
    return [item["item"], item["id"], *texts, item["gold"], views]


def _outcomes(cell: Cell) -> Record:
    return {
        "name": cell.name,
        "predictions": cell.predictions.tolist(),
        # The options that truly tie for the top, which rounding could not tell.
        "ties": {
            int(row): np.flatnonzero(cell.results[row] == np.nanmax(cell.results[row])).tolist()
            for row in np.flatnonzero(cell.tied)
        },
        "results": np.nan_to_num(cell.results).round(_DECIMALS).tolist(),
    }


def browser_data(analyses: Sequence[Analysis]) -> Record:
    """Texts are places in one table of strings, since views, formats and models repeat them."""
    strings: dict[str, int] = {}

    def place(text: str) -> int:
        return strings.setdefault(text, len(strings))

    if len(analyses) > MAX_BROWSED_RUNS:
        analyses = [analyses[0], analyses[-1]]
    sets = []
    for analysis in analyses:
        names = {
            own.their_name: name
            for name, own in shared_items(analyses[0].cells, analysis.cells).items()
        }
        for benchmark, cells in by_benchmark(_browsed(analysis)).items():
            requests = _requests(analysis, cells)
            items = [_item(own, requests[own["item"]], place) for own in cells[0].items.to_pylist()]
            sets.append(
                {
                    "model": analysis.label,
                    "benchmark": benchmark
                    if analysis is analyses[0]
                    else names.get(benchmark, benchmark),
                    "items": items,
                    "cells": list(map(_outcomes, cells)),
                }
            )
    first = analyses[0]
    best = next(
        (
            cell_name(b)
            for b, h in zip(first.best, first.headlines, strict=True)
            if cell_name(b) != cell_name(h)
        ),
        None,
    )
    return {"strings": list(strings), "sets": sets, "best": best}
