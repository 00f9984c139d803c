"""A metric is an accuracy only if it is one in every run that is shown with it.

A wrecked model can get an F1 of 0 on every item, and must still be tested against its base's F1.
"""

from collections.abc import Collection, Iterable
from dataclasses import replace

import msgspec

from zseval.prompts.schema import BenchmarkInfo
from zseval.store.record import RunRecord
from zseval.tasks.lm_eval.metrics import RIGHT_OR_WRONG

MetricKey = tuple[str, str]  # the names of its benchmark and of the metric


def plain_means(records: Iterable[RunRecord]) -> set[MetricKey]:
    """Find the metrics that are no accuracy in some run."""
    return {
        (benchmark.name, metric.name)
        for record in records
        for benchmark in record.info.plan.benchmarks
        for metric in (benchmark.lm_eval.metrics if benchmark.lm_eval else ())
        if metric.aggregation == "mean"
    }


def with_plain_means(record: RunRecord, keys: Collection[MetricKey]) -> RunRecord:
    """Make those of a run's accuracies that `keys` names into plain means."""
    plan = record.info.plan
    benchmarks = [_benchmark_with_plain_means(benchmark, keys) for benchmark in plan.benchmarks]
    if benchmarks == plan.benchmarks:
        return record
    plan = msgspec.structs.replace(plan, benchmarks=benchmarks)
    return replace(record, info=msgspec.structs.replace(record.info, plan=plan))


def _benchmark_with_plain_means(
    benchmark: BenchmarkInfo, keys: Collection[MetricKey]
) -> BenchmarkInfo:
    if benchmark.lm_eval is None:
        return benchmark
    metrics = []
    for metric in benchmark.lm_eval.metrics:
        if metric.aggregation == RIGHT_OR_WRONG and (benchmark.name, metric.name) in keys:
            metrics.append(msgspec.structs.replace(metric, aggregation="mean"))
        else:
            metrics.append(metric)
    task = msgspec.structs.replace(benchmark.lm_eval, metrics=metrics)
    return msgspec.structs.replace(benchmark, lm_eval=task)
