"""The data behind the page's item browser, which sets two sides against each other, item by item.

A side is one run under one method on each benchmark. The items are those of the report's columns,
so the browser counts exactly what the tables count.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple
from urllib.parse import urlencode

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from zseval.analysis.cells import Cell, Method
from zseval.analysis.columns import Column, line_up
from zseval.analysis.grid import rows_where
from zseval.analysis.run_analysis import Analysis
from zseval.names import unique_names
from zseval.prompts.rules import RULES
from zseval.report.document import Report
from zseval.report.vocabulary import benchmark_title, method_title
from zseval.types import Record

MAX_BROWSED_RUNS = 4  # of more, the page holds only the first and the last
_DECIMALS = 4
_ROWS_AT_A_TIME = 4096  # each row repeats its prompt's examples, which can be long
# In CORE each item has examples of its own, which would add over 100 MB to the page.
_MOST_LEAD_BYTES = 500_000  # of one benchmark
_LEAD_LEFT_OUT = "[The examples are left out of this page. `zseval prompts` prints them.] "
_VIEW_TITLES = {
    "question": "with the question",
    "domain": "without the question",
    "empty": "with no prompt",
    "filler": "with an empty question",
    "rotation": "with the options in another order",
}


class _Side(NamedTuple):
    id: str  # in the page's address
    model: str
    title: str  # of its method
    cells: dict[str, Cell]  # by the key of their benchmark

    def shares_items_with(self, other: "_Side") -> bool:
        return any(key in other.cells for key in self.cells)


class _Texts:
    """Stores each text once and gives its index, since prompts and options repeat."""

    def __init__(self) -> None:
        self.indices: dict[str, int] = {}

    def index(self, text: str) -> int:
        return self.indices.setdefault(text, len(self.indices))


class ItemBrowser:
    def __init__(self, report: Report) -> None:
        comparison = report.comparison
        runs = comparison.analyses if comparison else report.analyses
        columns = comparison.columns if comparison else line_up(runs)
        self.leaves_runs_out = len(runs) > MAX_BROWSED_RUNS
        self.runs = [runs[0], runs[-1]] if self.leaves_runs_out else list(runs)
        # Runs that share no item of a benchmark have a column each, under the same name.
        keys = unique_names(column.first.benchmark.name for column in columns)
        self._columns = dict(zip(keys, columns, strict=True))
        self._sides = [side for run in self.runs for side in _sides_of(run, self._columns)]

    @property
    def has_items(self) -> bool:
        """Whether there is anything to browse. A text has no answers."""
        return any(side.cells for side in self._sides)

    @property
    def has_targets(self) -> bool:
        return any(not column.first.has_options for column in self._columns.values())

    def address(self, state: Mapping[str, str]) -> str | None:
        """Give the address of an `Entry.items`, or None if the page lacks one of its runs."""
        sides = {side.id: side for side in self._sides}
        if state["base"] not in sides or state["other"] not in sides:
            return None
        query = dict(state)
        for key, cell in sides[state["base"]].cells.items():
            if cell.benchmark.name == state.get("benchmark"):
                query["benchmark"] = key
        return f"#items?{urlencode(query)}"

    def data(self) -> Record:
        """Give all that browser.js reads."""
        texts = _Texts()
        benchmarks = [
            self._benchmark_record(key, texts)
            for key in self._columns
            if any(key in side.cells for side in self._sides)
        ]
        return {
            "texts": list(texts.indices),
            "benchmarks": benchmarks,
            "sides": [_side_record(side) for side in self._sides],
            "usualOther": self._usual_other(),
            "viewTitles": _VIEW_TITLES,
        }

    def _usual_other(self) -> str:
        """Choose what the first side is set against: another model, or else its next method."""
        first, *later = self._sides
        if len(self.runs) > 1:
            later = [side for side in later if side.model != first.model]
        return next((side.id for side in later if side.shares_items_with(first)), "")

    def _benchmark_record(self, key: str, texts: _Texts) -> Record:
        column = self._columns[key]
        items = [_item_record(item, texts) for item in column.first.items.to_pylist()]
        runs = []
        for run in self.runs:
            sides = [side for side in self._sides if side.model == run.label and key in side.cells]
            cells = list(dict.fromkeys(side.cells[key] for side in sides))
            if cells:
                methods = {str(cell.method): _method_record(cell) for cell in cells}
                prompts = _prompts_of_each_item(run, cells, texts)
                runs.append({"model": run.label, "methods": methods, "prompts": prompts})
        benchmark = column.first.benchmark
        return {
            "key": key,
            "title": benchmark_title(benchmark) if key == benchmark.name else key,
            "grouping": benchmark.group_by or "group",
            "items": items,
            "runs": runs,
        }


def _best_side_id(label: str) -> str:
    return f"{label}|best"


def _sides_of(run: Analysis, columns: Mapping[str, Column]) -> list[_Side]:
    """Give a run's main methods, then its best on each benchmark, then each method by itself."""
    label = run.label
    best_methods = {best.cell.benchmark.name: best.cell.method for best in run.best}
    main_cells = {}
    best_cells = {}
    cells_by_method: dict[Method, dict[str, Cell]] = defaultdict(dict)
    for key, column in columns.items():
        if not column.holds(label):
            continue
        main_cells[key] = column.headline_of(label)
        best_cells[key] = column.cells[label][best_methods[main_cells[key].benchmark.name]]
        for method, cell in column.cells[label].items():
            if not cell.is_variant:
                cells_by_method[method][key] = cell

    candidates = [
        (label, main_cells, "each benchmark's main method"),
        (_best_side_id(label), best_cells, "each benchmark's best method"),
        *((f"{label}|{method}", cells, str(method)) for method, cells in cells_by_method.items()),
    ]
    sides: list[_Side] = []
    for side_id, cells, title_if_mixed in candidates:
        if all(cells != side.cells for side in sides):
            titles = {method_title(cell) for cell in cells.values()}
            title = titles.pop() if len(titles) == 1 else title_if_mixed
            sides.append(_Side(side_id, label, title, cells))
    return sides


def _side_record(side: _Side) -> Record:
    # These are pairs, as a user's benchmark may be named like a property of JavaScript's objects.
    methods = [(key, str(cell.method)) for key, cell in side.cells.items()]
    is_best = side.id == _best_side_id(side.model)
    return {
        "id": side.id,
        "model": side.model,
        "title": side.title,
        "isBest": is_best,
        "methods": methods,
    }


def _item_record(item: Record, texts: _Texts) -> Record:
    return {
        "number": item["item"],
        "id": item["id"],
        "group": item["group"],
        "passage": texts.index(item["context"]),
        "question": texts.index(item["question"]),
        "options": [texts.index(option) for option in item["options"]],
        "answer": item["gold"],
    }


def _method_record(cell: Cell) -> Record:
    # Rounded scores could not tell which options truly tie for the top.
    tied_options = {
        int(row): np.flatnonzero(cell.is_top[row]).tolist() for row in np.flatnonzero(cell.is_tied)
    }
    return {
        "title": method_title(cell),
        "format": cell.method.format,
        "views": RULES[cell.method.rule].views,
        "predictions": cell.predictions.tolist(),
        "tiedOptions": tied_options,
        "scores": _shown_scores(cell),
    }


def _shown_scores(cell: Cell) -> list[list[float | None]]:
    """Round the results. None stands for minus infinity, which JSON lacks."""
    rounded = np.nan_to_num(cell.results, neginf=0.0).round(_DECIMALS).astype(object)
    rounded[np.isneginf(cell.results)] = None
    scores: list[list[float | None]] = rounded.tolist()
    return scores


def _prompts_of_each_item(
    run: Analysis, cells: Sequence[Cell], texts: _Texts
) -> list[list[Record]]:
    """Give each item's prompts under these cells' formats, with the continuations' scores."""
    formats = pa.array({cell.method.format for cell in cells})
    item_numbers = cells[0].items["item"].combine_chunks()
    scores = rows_where(run.record.scores, "benchmark", cells[0].benchmark.name)
    scores = scores.filter(pc.is_in(scores["format"], formats))
    scores = scores.filter(pc.is_in(scores["item"], item_numbers))
    # An item's prompts hold the same words, and compress well only if they stand together.
    scores = scores.take(pc.sort_indices(scores["item"]))
    names = ["item", "format", "view", "lead", "context", "continuation", "logprob"]

    lead_bytes = pc.sum(pc.binary_length(pc.unique(scores["lead"]).dictionary_decode())).as_py()
    shows_leads = lead_bytes <= _MOST_LEAD_BYTES

    prompts_by_item: dict[int, dict[tuple[object, ...], Record]] = defaultdict(dict)
    for batch in scores.select([*names, "variant"]).to_batches(_ROWS_AT_A_TIME):
        for row in batch.to_pylist():
            lead = texts.index(row["lead"] if shows_leads else _LEAD_LEFT_OUT)
            context = texts.index(row["context"])
            prompts = prompts_by_item[row["item"]]
            key = (row["format"], row["view"], row["variant"], lead, context)
            if key not in prompts:
                prompts[key] = {
                    "format": row["format"],
                    "view": row["view"],
                    "lead": lead,
                    "context": context,
                    "continuations": [],
                    "logprobs": [],
                }
            logprob = round(row["logprob"], 3) if math.isfinite(row["logprob"]) else None
            prompts[key]["continuations"].append(texts.index(row["continuation"]))
            prompts[key]["logprobs"].append(logprob)
    return [list(prompts_by_item[number].values()) for number in item_numbers.to_pylist()]
