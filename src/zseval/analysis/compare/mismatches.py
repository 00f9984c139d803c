"""What differs between two runs besides their models, and could explain a change."""

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from zseval.analysis.compare.comparison import Comparison
from zseval.analysis.compare.pairs import Pair
from zseval.analysis.compare.systems import System
from zseval.analysis.run.analysis import Analysis
from zseval.kinds.cell import Cell, CellPair
from zseval.prompts.rules import RULES
from zseval.prompts.schema import have_same_requests

_ROWS_AT_ONCE = 4096  # each row's examples are spelt out, so a whole table could fill the memory


def pairs_of_runs(comparison: Comparison) -> list[Pair]:
    """Pair the single runs whose questions and settings ought to be the same."""
    if comparison.pairs and not comparison.has_seeds:
        return comparison.pairs
    # Every run is set against the run of the base that has the most benchmarks.
    fullest = max(comparison.systems[0].runs, key=lambda run: len(run.headlines))
    pairs = []
    for run in comparison.analyses:
        if run is not fullest:
            shared = [c for c in comparison.columns if c.holds(fullest.label, run.label)]
            pairs.append(Pair(System.of(fullest), System.of(run), shared))
    return pairs


def _prompt_hashes(analysis: Analysis, cell: Cell) -> NDArray[np.int64]:
    """Give one number for each item, which stands for all the text that the cell's rule reads."""
    views = RULES[cell.method.rule].views
    rows = analysis.record.scores.filter(
        (pc.field("benchmark") == cell.benchmark.name)
        & (pc.field("format") == cell.method.format)
        & pc.field("view").isin(views)
    )
    hash_of_item: dict[int, int] = {}
    for batch in rows.select(["item", "lead", "context", "continuation"]).to_batches(_ROWS_AT_ONCE):
        for item, lead, context, continuation in zip(*batch.to_pydict().values(), strict=True):
            hash_of_item[item] = hash((hash_of_item.get(item), lead + context, continuation))
    return np.array([hash_of_item[item] for item in cell.items["item"].to_pylist()])


def with_other_prompts(pair: Pair, cell_pairs: list[CellPair]) -> list[CellPair]:
    """Pick the cells in which some shared item has another prompt, or other examples."""
    (base,), (other,) = pair.base.runs, pair.other.runs
    if have_same_requests(base.record.scores, other.record.scores):
        return []
    return [
        cells
        for cells in cell_pairs
        if (_prompt_hashes(base, cells.base) != _prompt_hashes(other, cells.other)).any()
    ]


def are_generated_alike(cells: CellPair) -> bool:
    """Whether both had the same settings for writing their answers, if they wrote any."""
    tasks = [cell.benchmark.lm_eval for cell in cells]
    return len({task.generation if task else None for task in tasks}) == 1


def _tokenisation(analysis: Analysis, cell: Cell) -> str:
    return next(
        template.tokenize
        for template in analysis.info.plan.templates
        if (template.benchmark, template.format) == (cell.benchmark.name, cell.method.format)
    )


def mismatches(pair: Pair) -> list[str]:
    """Name what else differs, in words that follow "The runs differ in"."""
    (base_run,), (other_run,) = pair.base.runs, pair.other.runs
    settings = base_run.info.identity.differences_from(other_run.info.identity)
    found = [f"their {setting}" for setting in settings]
    shown = [cells for cells in pair.cell_pairs(pair.spots) if not cells.base.is_variant]
    for base, other in shown:
        if _tokenisation(base_run, base) != _tokenisation(other_run, other):
            found.append("their tokenisation")
        if base.benchmark.max_length != other.benchmark.max_length:
            found.append("their suites' max_length")
    if not all(map(are_generated_alike, shown)):
        found.append("their settings for generating")
    for base, other in with_other_prompts(pair, shown):
        if base.benchmark.shots != other.benchmark.shots:
            found.append("their number of examples (--shots)")
        elif base.benchmark.shots:
            found.append("the wording or the examples of their prompts")
        else:
            found.append("the wording of their prompts")
    return list(dict.fromkeys(found))


def share_an_item(first: Analysis, second: Analysis) -> bool:
    first_items, second_items = (
        {item for cell in analysis.headlines for item in cell.rows_by_item}
        for analysis in (first, second)
    )
    return not first_items.isdisjoint(second_items)
