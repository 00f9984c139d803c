"""The values that a task's own code gave its items, as lm-eval logged them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from zseval.tasks.lm_eval.metrics import (
    AGGREGATIONS,
    TaskMetric,
    WeightedValue,
    described,
    item_value,
)
from zseval.types import Record

# What lm-eval takes for a metric that names no aggregation. For all others it is the mean.
_USUAL_AGGREGATIONS = {
    "perplexity": "perplexity",
    "word_perplexity": "weighted_perplexity",
    "byte_perplexity": "weighted_perplexity",
    "bits_per_byte": "bits_per_byte",
    "brier_score": "brier_score",
}


class LoggedMetrics(NamedTuple):
    metrics: list[TaskMetric]
    left_out: list[str]
    values: list[dict[str, WeightedValue]]  # of each sample, by metric


def logged_results(sample: Record, config: Record) -> dict[str, object]:
    """Give one sample's result in each metric. Older logs name the metrics only in the task."""
    declared = [entry["metric"] for entry in config.get("metric_list", ())]
    return {name: sample[name] for name in sample.get("metrics", declared) if name in sample}


def _values_of(aggregation: str, results: dict[int, object]) -> dict[int, WeightedValue] | None:
    if aggregation not in AGGREGATIONS:
        return None
    try:
        values = {row: item_value(aggregation, result) for row, result in results.items()}
    except (TypeError, ValueError, IndexError, ZeroDivisionError):
        return None
    return values if all(math.isfinite(value) for value, _ in values.values()) else None


def logged_metrics(samples: Sequence[Record], config: Record, directions: Record) -> LoggedMetrics:
    """Read each metric that can be rebuilt. `directions` is the task's `higher_is_better`."""
    declared = {
        entry["metric"]: entry.get("aggregation") for entry in config.get("metric_list", ())
    }
    results_by_metric: dict[str, dict[int, object]] = {name: {} for name in declared}
    for row, sample in enumerate(samples):
        for name, result in logged_results(sample, config).items():
            results_by_metric.setdefault(name, {})[row] = result

    found = LoggedMetrics([], [], [{} for _ in samples])
    for name, results in results_by_metric.items():
        if not results:
            continue
        aggregation = declared.get(name) or _USUAL_AGGREGATIONS.get(name, "mean")
        values = _values_of(aggregation, results)
        if values is None:
            found.left_out.append(name)
            continue
        found.metrics.append(described(name, aggregation, directions))
        for row, value in values.items():
            found.values[row][name] = value
    return found
