"""A metric is an accuracy only if it is one in every run that is shown with it.

A wrecked model can get an F1 of 0 on every item, and must still be tested against its base's F1.
"""

from collections.abc import Collection, Iterable
from dataclasses import replace

import msgspec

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
    changed = msgspec.structs.replace
    benchmarks = []
    for benchmark in record.info.plan.benchmarks:
        task = benchmark.lm_eval
        if task:
            metrics = [
                changed(metric, aggregation="mean")
                if metric.aggregation == RIGHT_OR_WRONG and (benchmark.name, metric.name) in keys
                else metric
                for metric in task.metrics
            ]
            task = changed(task, metrics=metrics)
        benchmarks.append(changed(benchmark, lm_eval=task))
    if benchmarks == record.info.plan.benchmarks:
        return record
    plan = changed(record.info.plan, benchmarks=benchmarks)
    return replace(record, info=changed(record.info, plan=plan))
