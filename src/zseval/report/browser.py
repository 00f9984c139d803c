"""The data behind the report's item browser."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby

import numpy as np

from zseval.analysis.cells import by_benchmark, rows_where
from zseval.analysis.summary import Analysis
from zseval.types import Record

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


def browser_data(analyses: Sequence[Analysis]) -> Record:
    """Prompts refer to a table of strings, since views, formats and models repeat them."""
    strings: dict[str, int] = {}

    def place(text: str) -> int:
        return strings.setdefault(text, len(strings))

    sets = []
    for analysis in analyses:
        for benchmark, cells in by_benchmark(analysis.cells).items():
            scores = rows_where(analysis.record.scores, "benchmark", benchmark)
            rows = zip(*(scores[column].to_pylist() for column in _PROMPT_COLUMNS), strict=True)
            prompts = defaultdict(list)
            for (item, *view, lead, context), group in groupby(rows, key=lambda row: row[:6]):
                options = [(place(text), round(logprob, 3)) for *_, text, logprob in group]
                prompts[item].append(
                    (place(", ".join(filter(None, view))), place(lead), place(context), options)
                )
            items = (
                cells[0]
                .items.select(["item", "context", "question", "options", "gold"])
                .to_pylist()
            )
            outcomes = [
                {
                    "name": cell.name,
                    "predictions": cell.predictions.tolist(),
                    "results": np.nan_to_num(cell.results).round(3).tolist(),
                }
                for cell in cells
            ]
            for item in items:
                item["prompts"] = prompts[item["item"]]
            sets.append(
                {"model": analysis.label, "benchmark": benchmark, "items": items, "cells": outcomes}
            )
    changes = [
        {
            "cause": effect.cause,
            "before": min(signs, key=signs.__getitem__),
            "after": max(signs, key=signs.__getitem__),
        }
        for analysis in analyses[:1]
        for effect in analysis.study.effects
        for signs in effect.sums
        if effect.cause
    ]
    return {"strings": list(strings), "sets": sets, "changes": changes}
