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

from zseval.analysis.compare.columns import Column, with_accuracy
from zseval.analysis.compare.systems import runs_of
from zseval.analysis.run.analysis import Analysis
from zseval.kinds.answered import AnsweredCell
from zseval.kinds.cell import Cell, Method
from zseval.kinds.generated import GeneratedCell
from zseval.kinds.target import TargetCell
from zseval.names import unique_names
from zseval.prompts.places import place_of
from zseval.prompts.rules import RULES
from zseval.prompts.schema import BenchmarkInfo, rows_where
from zseval.report.document import Report, Side
from zseval.report.vocabulary import method_title
from zseval.types import Record

MAX_BROWSED_SYSTEMS = 4  # of more, the page holds only the two that the answer compares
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
        self._asked_sides = report.sides
        systems = comparison.systems
        if len(systems) > MAX_BROWSED_SYSTEMS:
            labels = {side.label for side in report.sides or ()}
            compared = [system for system in systems if not labels.isdisjoint(system.labels)]
            systems = compared or [systems[0], systems[-1]]
        self.runs = runs_of(systems)
        left_out = [run for run in comparison.every_run if run not in self.runs]
        self.leaves_runs_out = bool(left_out)
        self.other_folder = next((run.record.folder for run in left_out), None)
        columns = with_accuracy(comparison.columns)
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
        return any(isinstance(column.first, TargetCell) for column in self._columns.values())

    @property
    def has_replies(self) -> bool:
        return any(isinstance(column.first, GeneratedCell) for column in self._columns.values())

    def address(self, state: Mapping[str, str]) -> str | None:
        """Give the address of an `Entry.items`, or None if the page lacks one of its runs."""
        if "hash" in state:
            return self._address_of_item(state["benchmark"], state["hash"])
        sides = {side.id: side for side in self._sides}
        if state["base"] not in sides or state["other"] not in sides:
            return None
        query = dict(state)
        for key, cell in sides[state["base"]].cells.items():
            if cell.benchmark.name == state.get("benchmark"):
                query["benchmark"] = key
        return f"#items?{urlencode(query)}"

    def _address_of_item(self, benchmark: str, item_hash: str) -> str | None:
        """Find an item by its content, since a repeated row is shown only once."""
        for key, column in self._columns.items():
            row = column.first.rows_by_item.get((item_hash, 0))
            if column.first.benchmark.name == benchmark and row is not None:
                number = column.first.items["item"][row].as_py()
                return f"#items?{urlencode({'benchmark': key, 'item': number})}"
        return None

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
            "usualSides": self._usual_sides(),
            "viewTitles": _VIEW_TITLES,
        }

    def _usual_sides(self) -> dict[str, str]:
        """Open on what the answer compares, or else set the first side against the next."""
        if self._asked_sides:
            base, other = (self._side_id(side) for side in self._asked_sides)
            if base and other:
                return {"base": base, "other": other}
        first, *later = self._sides
        if len(self.runs) > 1:
            later = [side for side in later if side.model != first.model]
        other = next((side.id for side in later if side.shares_items_with(first)), "")
        return {"base": first.id, "other": other}

    def _side_id(self, asked: Side) -> str | None:
        for side in self._sides:
            methods = {cell.method for cell in side.cells.values()}
            if side.model == asked.label and (asked.method is None or methods == {asked.method}):
                return side.id
        return None

    def _benchmark_record(self, key: str, texts: _Texts) -> Record:
        column = self._columns[key]
        items = [
            _item_record(item, column.first.benchmark, texts)
            for item in column.first.items.to_pylist()
        ]
        runs = []
        for run in self.runs:
            sides = [side for side in self._sides if side.model == run.label and key in side.cells]
            cells = list(dict.fromkeys(side.cells[key] for side in sides))
            if cells:
                methods = {str(cell.method): _method_record(cell, texts) for cell in cells}
                prompts = _prompts_of_each_item(run, cells, texts)
                runs.append({"model": run.label, "methods": methods, "prompts": prompts})
        benchmark = column.first.benchmark
        return {
            "key": key,
            "title": benchmark.title if key == benchmark.name else key,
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
            if cell.has_accuracy and not cell.is_variant:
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


def _item_record(item: Record, benchmark: BenchmarkInfo, texts: _Texts) -> Record:
    place = place_of(item["item"], benchmark.places)
    return {
        "place": f"{place.unit} {place.number}" if place else f"item {item['item']}",
        "number": item["item"],
        "id": item["id"],
        "group": item["group"],
        "passage": texts.index(item["context"]),
        "question": texts.index(item["question"]),
        "options": [texts.index(option) for option in item["options"]],
        "answer": item["gold"],
    }


def _method_record(cell: Cell, texts: _Texts) -> Record:
    assert isinstance(cell, AnsweredCell)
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
        "replies": [list(map(texts.index, reply)) for reply in cell.replies],
    }


def _shown_scores(cell: AnsweredCell) -> list[list[float | None]]:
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
            if row["logprob"] is None:  # the model wrote its answer, and nothing was scored
                continue
            logprob = round(row["logprob"], 3) if math.isfinite(row["logprob"]) else None
            prompts[key]["continuations"].append(texts.index(row["continuation"]))
            prompts[key]["logprobs"].append(logprob)
    return [list(prompts_by_item[number].values()) for number in item_numbers.to_pylist()]
