"""A task's own metrics, as a value and a weight for each item.

A metric can be tested only if its figure is a weighted mean of the items' values, or e to that
mean. F1, a correlation and a median are not.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec
import numpy as np

RULE_OF_METRIC = {
    "acc": "sum",
    "acc_norm": "per-char",
    "acc_bytes": "per-byte",
    "acc_mutual_info": "pmi-empty",
}
# These go by lm-eval's names for its aggregations.
PLAIN_MEANS = ("mean", "nanmean", "brier_score")
_EXPONENTIALS = ("perplexity", "weighted_perplexity")
RIGHT_OR_WRONG = "accuracy"  # ours, for a mean of generated answers whose values are all 0 or 1
AGGREGATIONS = (*PLAIN_MEANS, *_EXPONENTIALS, "bits_per_byte")


class TaskMetric(msgspec.Struct, frozen=True):
    name: str
    aggregation: str
    higher_is_better: bool

    @property
    def is_exponential(self) -> bool:
        return self.aggregation in _EXPONENTIALS


class LmEvalInfo(msgspec.Struct, frozen=True, kw_only=True):
    """What a run stores about a task or a group of lm-eval's."""

    name: str
    metrics: list[TaskMetric] = []  # those whose values the task's own code gave
    left_out: list[str] = []  # metrics that cannot be rebuilt from the items' values
    lacks_its_main_metric: bool = False  # since its first is among those
    is_group: bool = False
    weight_by_size: bool = True  # or else each subtask weighs the same
    skipped: list[str] = []  # subtasks
    continues_reply: bool = False  # under --chat, the task writes the start of the reply
    generation: str | None = None  # the settings under which its answers were written, as JSON
    code_sha256: str | None = None  # of the functions that gave the values


class WeightedValue(NamedTuple):
    value: float
    weight: float


def item_value(aggregation: str, result: Any) -> WeightedValue:
    """Turn what a task's `process_results` gave one item into its part of the figure."""
    if aggregation == "brier_score":
        gold, probabilities = result
        errors = np.asarray(probabilities) - np.eye(len(probabilities))[gold]
        return WeightedValue(float((errors**2).sum()), 1.0)
    if aggregation in ("weighted_perplexity", "bits_per_byte"):
        logprob, count = map(float, result)
        nats_in_a_unit = math.log(2) if aggregation == "bits_per_byte" else 1.0
        return WeightedValue(-logprob / nats_in_a_unit / count, count)
    if aggregation == "perplexity":
        return WeightedValue(-float(result), 1.0)
    if aggregation == "nanmean" and math.isnan(result):
        return WeightedValue(0.0, 0.0)
    return WeightedValue(float(result), 1.0)


def aggregation_of(task: Any, metric: str) -> str | None:
    """Name the task's way of aggregating a metric, or return None if it cannot be rebuilt."""
    from lm_eval.api.registry import get_aggregation

    function = task.aggregation().get(metric)
    if function is None:  # lm-eval takes the mean of a metric that the task does not declare
        return "mean"
    return next((name for name in AGGREGATIONS if get_aggregation(name) is function), None)


def averaged_metrics(task: Any) -> list[str]:
    """Name the task's metrics that are plain means, which alone a group can pool."""
    return [name for name in task.aggregation() if aggregation_of(task, name) in PLAIN_MEANS]


def described(name: str, aggregation: str, directions: Mapping[str, bool | None]) -> TaskMetric:
    """Describe a metric. `directions` is the task's `higher_is_better`, which may lack it."""
    higher_is_better = directions.get(name)
    if higher_is_better is None:
        higher_is_better = aggregation in ("mean", "nanmean")
    return TaskMetric(name, aggregation, bool(higher_is_better))
