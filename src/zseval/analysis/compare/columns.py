"""Line runs up side by side. A column is a benchmark on the items that all of its runs share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from zseval.analysis.run.analysis import Analysis
from zseval.grouping import grouped
from zseval.kinds.cell import Cell, Method
from zseval.kinds.measure import Measure


@dataclass(frozen=True, eq=False)
class Column:
    # By the run's label, then by method. All have the same items in the same order.
    cells: Mapping[str, Mapping[Method, Cell]]
    headline: Method  # the first that all of its runs have
    full_sizes: Mapping[str, int]  # each run's number of items before the cut

    @property
    def first(self) -> Cell:
        """Give the first run's headline, which names the column."""
        return self.headline_of(next(iter(self.cells)))

    @property
    def is_cut(self) -> bool:
        return any(size > self.headline_of(label).size for label, size in self.full_sizes.items())

    def holds(self, *labels: str) -> bool:
        return all(label in self.cells for label in labels)

    def headline_of(self, label: str) -> Cell:
        return self.cells[label][self.headline]

    @property
    def headlines(self) -> list[Cell]:
        return [self.headline_of(label) for label in self.cells]

    def is_comparable_in(self, measure: Measure) -> bool:
        """Whether all of its runs have the measure. Figures per token also need one tokenizer."""
        if measure.counts_tokens:
            return all(self.first.pairs_with(cell, measure) for cell in self.headlines)
        return all(measure in cell.measures for cell in self.headlines)


class Spot(NamedTuple):
    """Where each run of a column has one cell."""

    column: Column
    method: Method

    def cell_of(self, label: str) -> Cell:
        return self.column.cells[label][self.method]


def headline_spots(columns: Sequence[Column]) -> tuple[Spot, ...]:
    return tuple(Spot(column, column.headline) for column in columns)


class OpenColumn:
    """A column while runs are still joining it."""

    def __init__(self, cells: list[Cell]) -> None:
        self.name = cells[0].benchmark.name
        self.members = {cells[0].model: cells}
        self._has_accuracy = cells[0].has_accuracy
        self._first = cells[0]
        self._items = list(cells[0].rows_by_item)
        self._methods = [cell.method for cell in cells if not cell.is_variant]

    def overlap(self, cells: list[Cell]) -> int:
        """Count the items that would be left if this benchmark joined. With 0 it cannot."""
        has_shared_method = any(cell.method in self._methods for cell in cells)
        is_judged_alike = cells[0].has_accuracy == self._has_accuracy
        if cells[0].model in self.members or not has_shared_method or not is_judged_alike:
            return 0
        if self._has_the_same_items(cells[0]):
            return len(self._items)
        return len(cells[0].rows_by_item.keys() & self._items)

    def share_held_by(self, cells: list[Cell]) -> float:
        """Give the share of its items, or of a text's windows, that this benchmark would leave."""
        overlap = self.overlap(cells)
        if overlap == 0:
            return 0.0
        first = self._first.in_line_with([member[0] for member in self.members.values()])
        share_of_parts = first.in_line_with(cells[:1]).size / first.size
        return share_of_parts * overlap / len(self)

    def __len__(self) -> int:
        return len(self._items)

    def join(self, cells: list[Cell]) -> None:
        self.members[cells[0].model] = cells
        if not self._has_the_same_items(cells[0]):
            self._items = [item for item in self._items if item in cells[0].rows_by_item]
        methods = {cell.method for cell in cells}
        self._methods = [method for method in self._methods if method in methods]

    def close(self) -> Column:
        cut = {label: self._cut(cells) for label, cells in self.members.items()}
        headlines = [cells[self._methods[0]] for cells in cut.values()]
        for cells in cut.values():
            cells |= {method: cell.in_line_with(headlines) for method, cell in cells.items()}
        full_sizes = {label: cells[0].size for label, cells in self.members.items()}
        return Column(cut, self._methods[0], full_sizes)

    def _has_the_same_items(self, cell: Cell) -> bool:
        """Whether a cell has just the column's items, in order, so that it needs no index."""
        is_as_long = len(cell) == len(self._items)
        return is_as_long and cell.items["item_hash"].equals(self._first.items["item_hash"])

    def _cut(self, cells: list[Cell]) -> dict[Method, Cell]:
        if not self._has_the_same_items(cells[0]):
            rows = [cells[0].rows_by_item[item] for item in self._items]
            items = cells[0].items.take(rows)
            cells = [cell.cut_to(rows, items) for cell in cells]
        return {cell.method: cell for cell in cells}


def with_accuracy(columns: Sequence[Column]) -> list[Column]:
    return [column for column in columns if column.first.has_accuracy]


def in_mean_of(measure: Measure, columns: Sequence[Column]) -> list[Column]:
    return [column for column in columns if column.first.counts_in_mean_of(measure)]


def by_benchmark(cells: Sequence[Cell]) -> list[list[Cell]]:
    return list(grouped(cells, lambda cell: cell.benchmark.name).values())


def line_up(analyses: Sequence[Analysis]) -> list[Column]:
    return [column.close() for column in open_columns([run.cells for run in analyses])]


def loss_columns(analyses: Sequence[Analysis]) -> list[Column]:
    """Give a column for each of the trainer's own figures, with whichever runs have it."""
    cells = [cell for analysis in analyses for cell in analysis.losses]
    return [
        Column(
            cells={cell.model: {cell.method: cell} for cell in namesakes},
            headline=namesakes[0].method,
            full_sizes={cell.model: cell.size for cell in namesakes},
        )
        for namesakes in by_benchmark(cells)
    ]


def open_columns(cells_by_run: Sequence[Sequence[Cell]]) -> list[OpenColumn]:
    """Put each run's benchmarks into columns.

    A benchmark joins a column of its own name, or else the one with most of its items. It gets a
    column of its own if it shares under half of the smaller one's items, or no format and rule.
    """
    columns: list[OpenColumn] = []
    for cells_of_run in cells_by_run:
        unplaced = []
        for cells in by_benchmark(cells_of_run):
            namesakes = [column for column in columns if column.name == cells[0].benchmark.name]
            if not _join_closest(cells, namesakes):
                unplaced.append(cells)
        for cells in unplaced:
            if not _join_closest(cells, columns):
                columns.append(OpenColumn(cells))
    return columns


def _join_closest(cells: list[Cell], columns: Sequence[OpenColumn]) -> bool:
    """Join the column that leaves most items, and say whether there was one."""
    overlaps = {}
    for column in columns:
        overlap = column.overlap(cells)
        if 2 * overlap >= min(len(column), len(cells[0])):
            overlaps[column] = overlap
    if overlaps:
        max(overlaps, key=overlaps.__getitem__).join(cells)
    return bool(overlaps)
