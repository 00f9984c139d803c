"""Measured beside published. published.csv has the 220 accuracies of Ma 2023, arXiv:2304.06962."""

import csv
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from statistics import fmean

from zseval.analysis.records.runs import cell_record
from zseval.analysis.run.analysis import Analysis
from zseval.analysis.study.effects import EffectResult
from zseval.analysis.study.sizes import SizedModel
from zseval.errors import check_name
from zseval.kinds.cell import Cell
from zseval.prompts.strategies import STRATEGIES
from zseval.report.document import Entry, Row, Table
from zseval.report.phrases import signed
from zseval.types import Record

SMALLEST_MODELS = ("openai-community/gpt2", "google-t5/t5-small", "google/flan-t5-small")
_TITLES_OF_WORDS = {"gpt2": "GPT-2", "xl": "XL"}


@cache
def _published() -> dict[tuple[str, str], dict[str, str]]:
    """Read the paper's table: a row of the four strategies for each model and benchmark."""
    lines = Path(__file__).with_name("published.csv").read_text("utf-8").splitlines()
    return {(row["model"], row["benchmark"]): row for row in csv.DictReader(lines)}


def paper_models() -> list[str]:
    return list(dict.fromkeys(model for model, _ in _published()))


def paper_model(name: str) -> str:
    """Give the full Hub id of one of the paper's models, which may be named without its owner."""
    short_names = {model.partition("/")[2]: model for model in paper_models()}
    return short_names.get(name) or check_name("model of the paper", name, paper_models())


def model_title(name: str) -> str:
    """Write a model's or a family's name as the paper does, such as Flan-T5-XL."""
    words = name.rpartition("/")[2].split("-")
    return "-".join(_TITLES_OF_WORDS.get(word, word.capitalize()) for word in words)


def is_published(analysis: Analysis) -> bool:
    """Say whether a run is a part of the paper's table, with all four strategies."""
    for name, cells in analysis.cells_by_benchmark.items():
        benchmark = cells[0].benchmark
        is_whole = benchmark.limit is None and benchmark.sample is None
        is_the_papers = benchmark.source == "published" and benchmark.split == "dev" and is_whole
        if not is_the_papers or (analysis.info.model.id, name) not in _published():
            return False
        if tuple(cell.strategy for cell in cells) != STRATEGIES:
            return False
    return bool(analysis.accuracy_cells)


def published_gain(model: SizedModel, result: EffectResult) -> float:
    """Give the paper's figure for an effect that is one sum, as the mean over its benchmarks."""
    (signs,) = result.effect.sums
    gain = 0.0
    for strategy, sign in signs.items():
        accuracies = [published_accuracy(model.analysis, cell) for cell in result.cells(strategy)]
        gain += sign * fmean(accuracies)
    return gain


def published_accuracy(analysis: Analysis, cell: Cell) -> float:
    assert cell.strategy is not None, "`reproduce` scores only the paper's strategies"
    return float(_published()[analysis.info.model.id, cell.benchmark.name][cell.strategy.name])


def difference(measured: float, published: float) -> float:
    """Subtract at the paper's precision of one decimal, so that an exact match gives 0.0."""
    return round(round(measured, 1) - published, 1)


def results_beside_published(analysis: Analysis) -> list[Record]:
    records: list[Record] = []
    for cell in analysis.accuracy_cells:
        published = published_accuracy(analysis, cell)
        added = {"published": published, "difference": difference(cell.accuracy, published)}
        records.append(cell_record(analysis, cell) | added)
    return records


def table_beside_published(analyses: Sequence[Analysis]) -> Table:
    has_several = len(analyses) > 1
    rows: list[Row] = []
    gaps = []
    for analysis in analyses:
        for cells in analysis.cells_by_benchmark.values():
            row: Row = [model_title(analysis.info.model.id)] if has_several else []
            row.append(cells[0].benchmark.title)
            for cell in cells:
                published = published_accuracy(analysis, cell)
                gap = difference(cell.accuracy, published)
                row.append(Entry(f"{cell.accuracy:.1f}", f"{published:.1f} ({signed(gap)})"))
                gaps.append(gap)
            rows.append(row)
    labels = ["Model", "Benchmark"] if has_several else ["Benchmark"]
    header: Row = [*labels, *(Entry(strategy.title, strategy.name) for strategy in STRATEGIES)]
    title = f"{gaps.count(0)} of {len(gaps)} accuracies equal the paper's"
    if not has_several:
        title = f"{analyses[0].label}: {title}"
    note = (
        "Below each measured accuracy stand the published one and the difference. The capital "
        "letters are the paper's names."
    )
    return Table("published", title, header, rows, note, labels=len(labels))
