"""The data behind the report's item browser."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from zseval.analysis.cells import Cell
from zseval.analysis.columns import line_up
from zseval.analysis.grid import rows_where
from zseval.analysis.run_analysis import Analysis
from zseval.names import unique_names
from zseval.report.document import Report
from zseval.report.vocabulary import method_title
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


def _browsed(analysis: Analysis, headline: Cell, cells: Iterable[Cell]) -> list[Cell]:
    """Put the headline first, and keep of the variants only one that is best."""
    best = {(best.cell.benchmark.name, best.cell.method) for best in analysis.best}
    others = [
        cell for cell in cells if not cell.is_variant or (cell.benchmark.name, cell.method) in best
    ]
    return list(dict.fromkeys([headline, *others]))


def _requests(analysis: Analysis, cells: Sequence[Cell]) -> dict[int, list[tuple[Any, ...]]]:
    scores = rows_where(analysis.record.scores, "benchmark", cells[0].benchmark.name)
    scores = scores.filter(
        pc.is_in(scores["format"], pa.array({cell.method.format for cell in cells}))
    )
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
        "name": method_title(cell),
        "predictions": cell.predictions.tolist(),
        # The options that truly tie for the top, which rounding could not tell.
        "ties": {
            int(row): np.flatnonzero(cell.is_top[row]).tolist()
            for row in np.flatnonzero(cell.is_tied)
        },
        "results": np.nan_to_num(cell.results).round(_DECIMALS).tolist(),
    }


def browser_data(report: Report) -> Record:
    """Give the items that the runs share. A text is its place in one table, since texts repeat."""
    strings: dict[str, int] = {}

    def place(text: str) -> int:
        return strings.setdefault(text, len(strings))

    analyses = report.comparison.analyses if report.comparison else report.analyses
    columns = report.comparison.columns if report.comparison else line_up(analyses)
    names = unique_names(column.first.benchmark.name for column in columns)
    if len(analyses) > MAX_BROWSED_RUNS:
        analyses = [analyses[0], analyses[-1]]
    sets = []
    for analysis in analyses:
        for name, column in zip(names, columns, strict=True):
            if not column.holds(analysis.label):
                continue
            headline = column.headline_of(analysis.label)
            cells = _browsed(analysis, headline, column.cells[analysis.label].values())
            requests = _requests(analysis, cells)
            items = [_item(row, requests[row["item"]], place) for row in headline.items.to_pylist()]
            outcomes = list(map(_outcomes, cells))
            sets.append(
                {"model": analysis.label, "benchmark": name, "items": items, "cells": outcomes}
            )
    better = [method_title(best.cell) for best in analyses[0].best if best.gain]
    return {"strings": list(strings), "sets": sets, "best": better[0] if better else None}
