"""Line runs up side by side. A column is a benchmark on the items that all of its runs share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from zseval.analysis.cells import Cell, Method
from zseval.analysis.changes import CellPair
from zseval.analysis.measures import Measure
from zseval.analysis.run_analysis import Analysis
from zseval.grouping import grouped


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
        return max(self.full_sizes.values()) > len(self.first)

    def is_comparable_in(self, measure: Measure) -> bool:
        """Whether its runs' figures may stand side by side. Those per token need one tokenizer."""
        if not measure.counts_tokens:
            return True
        return all(self.first.pairs_with(self.headline_of(label), measure) for label in self.cells)

    def has_a_curve_in(self, measure: Measure) -> bool:
        is_in_every_run = all(measure in self.headline_of(label).measures for label in self.cells)
        return is_in_every_run and self.is_comparable_in(measure)

    def holds(self, *labels: str) -> bool:
        return all(label in self.cells for label in labels)

    def headline_of(self, label: str) -> Cell:
        return self.cells[label][self.headline]

    def pairs(self, base: str, other: str) -> list[CellPair]:
        """Pair the cells that both runs have, in the base's order."""
        others = self.cells[other]
        return [
            CellPair(cell, others[method])
            for method, cell in self.cells[base].items()
            if method in others
        ]


class _OpenColumn:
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

    def join(self, cells: list[Cell]) -> None:
        self.members[cells[0].model] = cells
        if not self._has_the_same_items(cells[0]):
            self._items = [item for item in self._items if item in cells[0].rows_by_item]
        methods = {cell.method for cell in cells}
        self._methods = [method for method in self._methods if method in methods]

    def close(self) -> Column:
        cut = {label: self._cut(cells) for label, cells in self.members.items()}
        full_sizes = {label: len(cells[0]) for label, cells in self.members.items()}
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


def line_up(analyses: Sequence[Analysis]) -> list[Column]:
    """Give the columns that have an accuracy."""
    return with_accuracy(line_up_all(analyses))


def with_accuracy(columns: Sequence[Column]) -> list[Column]:
    return [column for column in columns if column.first.has_accuracy]


def line_up_all(analyses: Sequence[Analysis]) -> list[Column]:
    """Put each run's benchmarks into columns.

    A benchmark joins a column of its own name, or else the one with most of its items. If it shares
    no item, or no format and rule, with any of them, it gets a column of its own.
    """
    columns: list[_OpenColumn] = []
    for analysis in analyses:
        unplaced = []
        for name, cells in grouped(analysis.all_cells, lambda cell: cell.benchmark.name).items():
            if not _join_closest(cells, [column for column in columns if column.name == name]):
                unplaced.append(cells)
        for cells in unplaced:
            if not _join_closest(cells, columns):
                columns.append(_OpenColumn(cells))
    return [column.close() for column in columns]


def _join_closest(cells: list[Cell], columns: Sequence[_OpenColumn]) -> bool:
    """Join the column that leaves most items, and say whether there was one."""
    overlaps = [column.overlap(cells) for column in columns]
    if not any(overlaps):
        return False
    columns[overlaps.index(max(overlaps))].join(cells)
    return True
