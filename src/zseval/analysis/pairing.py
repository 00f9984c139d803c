"""Match two runs' cells, on the items that they share."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from zseval.analysis.cells import Cell, by_benchmark
from zseval.analysis.contrasts import Contrast


def _places(cell: Cell) -> dict[tuple[str, int], int]:
    """Each item's row, by its content. A repeated item pairs with the same repeat in the other."""
    seen: Counter[str] = Counter()
    places = {}
    for row, content in enumerate(cell.items["item_hash"].to_pylist()):
        places[content, seen[content]] = row
        seen[content] += 1
    return places


class Overlap(NamedTuple):
    their_name: str
    rows: list[int]
    their_rows: list[int]


def shared_items(first: Sequence[Cell], second: Sequence[Cell]) -> dict[str, Overlap]:
    """For each of the first's benchmarks, its match in the second, whatever that one's name."""
    their_places = {name: _places(cells[0]) for name, cells in by_benchmark(second).items()}
    pairs = {}
    for benchmark, own in by_benchmark(first).items():
        places = _places(own[0])
        overlaps = {name: places.keys() & other.keys() for name, other in their_places.items()}
        largest = max(overlaps, key=lambda name: len(overlaps[name]))
        match = benchmark if overlaps.get(benchmark) else largest
        if shared := sorted(overlaps[match], key=places.__getitem__):
            pairs[benchmark] = Overlap(
                match, [places[i] for i in shared], [their_places[match][i] for i in shared]
            )
    return pairs


class Pair(NamedTuple):
    """One cell of each run, cut to the same items in the same order."""

    base: Cell
    other: Cell

    @property
    def contrast(self) -> Contrast:
        return Contrast.between(self.other, self.base, "model", self.base.model)


def paired_cells(base: Sequence[Cell], other: Sequence[Cell]) -> list[Pair]:
    overlaps = shared_items(base, other)
    counterparts = {(cell.benchmark, cell.grid_name): cell for cell in other}
    pairs = []
    for cell in (cell for cell in base if cell.benchmark in overlaps):
        match, rows, their_rows = overlaps[cell.benchmark]
        if theirs := counterparts.get((match, cell.grid_name)):
            pairs.append(Pair(cell.on(rows), theirs.on(their_rows)))
    return pairs
