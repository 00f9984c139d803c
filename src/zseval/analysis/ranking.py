"""Which of several models is best, and which are not clearly behind it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

from zseval.analysis.cells import Cell
from zseval.analysis.comparing import headline_mean
from zseval.analysis.contrasts import UNCLEAR, Contrast, judged
from zseval.analysis.pairing import paired_cells
from zseval.analysis.summary import Analysis
from zseval.types import MEAN


class Standing(NamedTuple):
    best: set[str]  # several, if they tie
    near: set[str]


def _standing(
    accuracies: Mapping[str, float], contrasts: Mapping[tuple[str, str], Contrast]
) -> Standing:
    """Holm's correction runs over all the pairs, since the best was picked from them."""
    best = {name for name, value in accuracies.items() if value == max(accuracies.values())}
    leads = set()  # each a model, and one that it clearly beats
    for pair, tested in zip(contrasts, judged(list(contrasts.values())), strict=True):
        if tested["verdict"] != UNCLEAR:
            leads.add(pair if tested["verdict"] == "hurts" else pair[::-1])
    near = {name for name in accuracies if any((top, name) not in leads for top in best)}
    return Standing(best, near - best)


def headline_key(cell: Cell) -> tuple[str, str, str, int]:
    return cell.benchmark, cell.format, cell.rule, cell.shots


def standings(analyses: Sequence[Analysis]) -> dict[object, Standing]:
    """By `headline_key`, and under MEAN among the models that have every headline."""
    accuracies: dict[object, dict[str, float]] = defaultdict(dict)
    for cell in (cell for analysis in analyses for cell in analysis.headline_cells):
        accuracies[headline_key(cell)][cell.model] = cell.accuracy
    count = len(accuracies)
    accuracies[MEAN] = {
        a.label: a.headline_mean["accuracy"] for a in analyses if len(a.headlines) == count
    }
    contrasts: dict[object, dict[tuple[str, str], Contrast]] = defaultdict(dict)
    for first, second in combinations(analyses, 2):
        pairs = [
            p
            for p in paired_cells(first.headline_cells, second.headline_cells)
            if headline_key(p.base) == headline_key(p.other)
        ]
        for pair in pairs:
            contrasts[headline_key(pair.base)][first.label, second.label] = pair.contrast
        if len(pairs) == count:
            contrasts[MEAN][first.label, second.label] = headline_mean(pairs)
    return {key: _standing(own, contrasts[key]) for key, own in accuracies.items() if len(own) > 1}
