"""Two runs against each other, on the items that they share."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from zseval.analysis.cells import Cell, by_benchmark
from zseval.analysis.contrasts import Comparisons, Contrast, with_means
from zseval.analysis.records import grouped
from zseval.analysis.summary import Analysis
from zseval.errors import InputError
from zseval.runs.schema import RunInfo
from zseval.types import Record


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


def between_models(first: Sequence[Cell], second: Sequence[Cell]) -> Comparisons:
    """The second model minus the first."""
    if not (pairs := shared_items(first, second)):
        raise InputError("The two runs share no items. Run both with the same -b and --split.")
    counterparts = {(cell.benchmark, cell.grid_name): cell for cell in second}
    contrasts = []
    for cell in (cell for cell in first if cell.benchmark in pairs):
        match, rows, their_rows = pairs[cell.benchmark]
        if other := counterparts.get((match, cell.grid_name)):
            contrasts.append(
                Contrast.between(other.on(their_rows), cell.on(rows), "model", cell.model)
            )
    if not contrasts:
        raise InputError("The two runs share no format and rule. Run both with the same -f and -r.")
    return with_means(contrasts)


def setting_differences(first: Analysis, second: Analysis) -> list[str]:
    """What besides the model could explain a difference between two runs."""

    def settings(info: RunInfo) -> Record:
        chat = info["chat"] and [info["chat"]["system"]]
        return {
            "dtype": info["dtype"],
            "--chat or --system": chat,
            "--bos or --no-bos": info["bos"],
            "--as-published": info["replay"],
        }

    ours, theirs = settings(first.info), settings(second.info)
    differences = [name for name in ours if ours[name] != theirs[name]]
    their_templates = grouped(second.info["templates"], "benchmark", "format")
    pairs = shared_items(first.cells, second.cells)
    shots = [{cell.benchmark: cell.shots for cell in run.cells} for run in (first, second)]
    if any(shots[0][name] != shots[1][overlap.their_name] for name, overlap in pairs.items()):
        differences.append("--shots")
    for template in first.info["templates"]:
        match = pairs[template["benchmark"]][0] if template["benchmark"] in pairs else ""
        for other in their_templates.get((match, template["format"]), []):
            if other != {**template, "benchmark": match}:
                differences.append(f"the wording or tokenisation of {template['format']}")
    return list(dict.fromkeys(differences))
