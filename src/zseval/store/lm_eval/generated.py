"""Read a task whose answers the model wrote, with each metric under each of its filters."""

import json
import math
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np

from zseval.grouping import grouped
from zseval.kinds.answered import Reply
from zseval.store.lm_eval.logged import LoggedItem, LoggedTask, UnreadableTaskError
from zseval.store.lm_eval.metrics import logged_results
from zseval.store.lm_eval.prompts import PromptLayout
from zseval.tasks.lm_eval.metrics import RIGHT_OR_WRONG, LmEvalInfo, TaskMetric, WeightedValue
from zseval.tasks.lm_eval.pairing import document_key
from zseval.types import GENERATED, Item, Record, Request

_NO_FILTER = "none"


def _text(logged: object) -> str:
    """Give a response as text. lm-eval wraps it in lists, for the requests and their repeats."""
    while isinstance(logged, list) and len(logged) == 1:
        logged = logged[0]
    return logged if isinstance(logged, str) else json.dumps(logged, ensure_ascii=False)


def _value(result: object) -> WeightedValue:
    """A list, such as one verdict for each instruction, weighs as much as it is long."""
    parts: list[Any] = result if isinstance(result, list) else [result]
    if not all(isinstance(part, int | float) for part in parts):
        raise TypeError("it is no number")
    return WeightedValue(fmean(parts) if parts else 0.0, float(len(parts)))


def _values_behind(figure: object, results: Sequence[object]) -> list[WeightedValue] | None:
    """Give the items' values, if lm-eval's figure is their weighted mean."""
    try:
        values = list(map(_value, results))
        mean = np.average([value for value, _ in values], weights=[weight for _, weight in values])
    except (TypeError, ValueError):
        return None
    is_the_figure = isinstance(figure, int | float) and math.isclose(mean, figure, abs_tol=1e-9)
    return values if is_the_figure else None


def _described(name: str, values: Sequence[WeightedValue], higher_is_better: bool) -> TaskMetric:
    is_right_or_wrong = all(value in (0, 1) and weight == 1 for value, weight in values)
    aggregation = RIGHT_OR_WRONG if is_right_or_wrong and higher_is_better else "mean"
    return TaskMetric(name, aggregation, higher_is_better)


def _item(task: str, sample: Record, layout: PromptLayout) -> LoggedItem:
    prompt = _text([request["arg_0"] for request in sample["arguments"].values()])
    question = layout.question_in(prompt, sample["doc"])
    target = _text(sample["target"])
    return LoggedItem(
        item=Item(question, (target,), 0, id=str(sample["doc_id"])),
        item_hash=document_key(task, sample["doc_hash"]),
        requests=[Request(prompt, "")],
        choices=[target],
        logprobs=[],
        greedy=[],
        sample=sample,
    )


def _by_filter(samples: Sequence[Record], config: Record) -> dict[str, list[Record]]:
    """Group the samples, in the order in which the task names its filters."""
    found = grouped(samples, lambda sample: str(sample.get("filter", _NO_FILTER)))
    declared = [entry["name"] for entry in config.get("filter_list", ()) if entry["name"] in found]
    return {name: found[name] for name in (*declared, *found)}


def read_generated(
    task: str, samples: Sequence[Record], config: Record, results: Record
) -> LoggedTask:
    """Read samples that are in the order of their items. The first metric is the main figure."""
    by_filter = _by_filter(samples, config)
    first_samples = next(iter(by_filter.values()))
    declared = [entry["metric"] for entry in config.get("metric_list", ())]
    directions = results.get("higher_is_better", {}).get(task, {})
    metrics = []
    left_out = []
    names = []
    values: list[dict[str, WeightedValue]] = [{} for _ in first_samples]
    replies: list[dict[str, Reply]] = [{} for _ in first_samples]
    for filter_name, filtered in by_filter.items():
        if len(filtered) != len(first_samples):
            raise ValueError(f"the filters of {task} have different items")
        logged = [logged_results(sample, config) for sample in filtered]
        for metric in dict.fromkeys([*declared, *logged[0]]):
            name = metric if filter_name == _NO_FILTER else f"{metric},{filter_name}"
            names.append(name)
            figure = results["results"][task].get(f"{metric},{filter_name}")
            found = _values_behind(figure, [of_item.get(metric) for of_item in logged])
            if found is None:
                left_out.append(name)
                continue
            metrics.append(_described(name, found, directions.get(metric) is not False))
            for row, sample in enumerate(filtered):
                values[row][name] = found[row]
                replies[row][name] = Reply(_text(sample["resps"]), _text(sample["filtered_resps"]))
    if not metrics:
        raise UnreadableTaskError("none of its metrics can be rebuilt from the items' values")

    layout = PromptLayout.of_task(results, config)
    items = [
        _item(task, sample, layout)._replace(values=values[row], replies=replies[row])
        for row, sample in enumerate(first_samples)
    ]
    # The requests' own settings include those of --gen_kwargs.
    first_request = next(iter(first_samples[0]["arguments"].values()))
    generation = json.dumps([first_request["arg_1"], config.get("repeats", 1)], sort_keys=True)
    info = LmEvalInfo(
        name=task,
        metrics=metrics,
        left_out=left_out,
        lacks_its_main_metric=names[0] in left_out,
        generation=generation,
    )
    shots = config.get("num_fewshot") or 0
    formats = tuple(metric.name for metric in metrics)
    return LoggedTask(info, None, GENERATED, ["sum"], items, shots, formats=formats)
