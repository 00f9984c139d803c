"""A run's figures as the `model-index` block of a model card on the Hugging Face Hub."""

import math
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from zseval.analysis.compare.columns import line_up
from zseval.analysis.run.analysis import Analysis
from zseval.analysis.summaries import summaries_of
from zseval.errors import InputError
from zseval.grouping import grouped
from zseval.kinds.cell import Cell
from zseval.kinds.measure import Measure
from zseval.names import in_words, slug
from zseval.prompts.schema import BenchmarkInfo
from zseval.report.phrases import items_of
from zseval.report.vocabulary import format_title, method_with_shots
from zseval.tasks.catalog import CATALOG

MODEL_INDEX = "model-index"  # its name for --only


class _Dataset(NamedTuple):
    id: str
    config: str | None = None
    split: str | None = None


# The benchmarks that come as their authors' files, with the split that lm-eval takes of each.
_HUB_COPIES = {
    "csqa": _Dataset("tau/commonsense_qa", None, "validation"),
    "copa": _Dataset("aps/super_glue", "copa", "validation"),
    "obqa": _Dataset("allenai/openbookqa", "main", "test"),
    "piqa": _Dataset("ybisk/piqa", None, "validation"),
    "siqa": _Dataset("allenai/social_i_qa", None, "validation"),
}


def model_index(analyses: Sequence[Analysis]) -> bytes:
    """Write the YAML that goes between the two `---` lines at the top of a model's README.md."""
    from huggingface_hub import EvalResult, ModelCardData  # slow to import

    if len(analyses) > 1:
        raise InputError("A model card is one model's. Name one run's folder.")
    (analysis,) = analyses
    results = []
    shown_cells = [cell for cell in analysis.cells if not cell.is_variant]
    for dataset, cells in grouped(shown_cells, lambda cell: _dataset(cell.benchmark)).items():
        # The Hub has one entry for a data set, which two benchmarks may read in different ways.
        titles = list(dict.fromkeys(_title(cell) for cell in cells))
        for cell, measure in _figures(cells):
            metric = _metric_fields(cell, measure)
            if len(titles) > 1:
                metric["metric_name"] += f" on {_title(cell)}"
            results.append(EvalResult(**_dataset_fields(dataset, in_words(titles)), **metric))
    results += [EvalResult(**fields) for fields in _summary_fields(analysis)]
    card = ModelCardData(model_name=analysis.label, eval_results=results)
    return f"{card.to_yaml()}\n".encode()


def _summary_fields(analysis: Analysis) -> Iterator[dict[str, Any]]:
    """Give the summaries that have a measure of their own, such as CORE."""
    for summary in summaries_of(line_up([analysis])):
        cells = summary.cells
        described = f"{summary.scope.removeprefix('on ')}, {items_of(cells)}"
        for measure in summary.own_measures if summary.is_told else ():
            is_partial = measure.key(cells) != measure.name
            yield _dataset_fields(_Dataset(summary.measure.name), described) | {
                "metric_type": measure.key(cells),
                "metric_name": f"partial {measure.title}" if is_partial else measure.title,
                "metric_value": round(measure.of(cells), measure.decimals),
            }


def _figures(cells: Sequence[Cell]) -> Iterator[tuple[Cell, Measure]]:
    """Give each result under each measure. A measure that no rule moves comes once per format."""
    seen = set()
    for cell in cells:
        for measure in cell.measures:
            key = (cell.benchmark.name, _method(cell, measure), measure.name)
            # A text without spaces can have a word perplexity that no number holds.
            if key not in seen and math.isfinite(measure.of([cell])):
                seen.add(key)
                yield cell, measure


def _method(cell: Cell, measure: Measure) -> str:
    return str(cell.method) if measure.depends_on_rule else cell.method.format


def _dataset(benchmark: BenchmarkInfo) -> _Dataset:
    """Name a benchmark as the Hub does. A sample or a user's file must not pass for a real one."""
    entry = CATALOG.get(benchmark.kind)
    if entry and benchmark.source in ("published", "lm-eval") and not benchmark.altered:
        if entry.scored:
            file = PurePosixPath(entry.scored.file)  # as in ARC-Easy/test-00000-of-00001.parquet
            config = None if file.parent.name in ("data", "") else file.parent.name
            # LAMBADA's one file is not named for its split.
            split = file.stem.partition("-")[0] if file.suffix == ".parquet" else "test"
            return _Dataset(entry.scored.repository, config, split)
        if copy := _HUB_COPIES.get(benchmark.kind):
            is_lm_evals_split = benchmark.split == "harness" or benchmark.source == "lm-eval"
            return copy if is_lm_evals_split else copy._replace(split=benchmark.split)
    return _Dataset(slug(benchmark.name))


def _title(cell: Cell) -> str:
    benchmark = cell.benchmark
    size = max(benchmark.items, cell.size)  # a file's repeated rows count, and a text's windows
    if size == (benchmark.sample or benchmark.limit):
        return f"{benchmark.title} ({size:,} of its {cell.item_noun}s)"
    return benchmark.title


def _dataset_fields(dataset: _Dataset, name: str) -> dict[str, Any]:
    return {
        "task_type": "text-generation",
        "task_name": "Text Generation",
        "dataset_type": dataset.id,
        "dataset_name": name,
        "dataset_config": dataset.config,
        "dataset_split": dataset.split,
    }


def _metric_fields(cell: Cell, measure: Measure) -> dict[str, Any]:
    method = method_with_shots([cell])
    if not measure.depends_on_rule:
        method = format_title(cell.method.format)
    arguments = {"num_few_shot": cell.benchmark.shots, "items": len(cell)}
    if cell.window:
        arguments["window"] = cell.window
        method = f"windows of {cell.window:,} tokens"
    return {
        "metric_type": measure.name,
        "metric_name": f"{measure.title} ({method})",
        "metric_config": _method(cell, measure),
        "metric_value": round(float(measure.of([cell])), measure.decimals + 1),
        "metric_args": arguments,
    }
