"""Items and scores from the samples that lm-eval logged for one task."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from zseval.errors import InputError
from zseval.prompts.rules import GREEDY
from zseval.store.lm_eval.generated import read_generated
from zseval.store.lm_eval.logged import LoggedItem, LoggedTask, UnreadableTaskError
from zseval.store.lm_eval.metrics import logged_metrics, logged_results
from zseval.store.lm_eval.prompts import PromptLayout
from zseval.tasks.benchmark import content_hash
from zseval.tasks.catalog import CATALOG
from zseval.tasks.lm_eval import pairing
from zseval.tasks.lm_eval.loading import GENERATING
from zseval.tasks.lm_eval.metrics import RULE_OF_METRIC, LmEvalInfo
from zseval.tasks.lm_eval.questions import MULTIPLE_CHOICE, ROLLING_REQUEST
from zseval.types import NO_ANSWER, OWN_METRIC, TARGET, TEXT, Item, Record, Request

log = logging.getLogger(__name__)


def _samples_of_one_filter(task: str, samples: Sequence[Record]) -> list[Record]:
    """Keep one sample of each item: lm-eval logs every item once for each of a task's filters."""
    by_filter: dict[str, list[Record]] = {}
    for sample in samples:
        by_filter.setdefault(sample.get("filter", "none"), []).append(sample)
    first_name, first_samples = next(iter(by_filter.items()))
    first_scores = [sample["filtered_resps"] for sample in first_samples]
    for name, filtered in by_filter.items():
        if [sample["filtered_resps"] for sample in filtered] != first_scores:
            log.warning(
                "The filters %r and %r of %s give different scores. These results are under %r.",
                first_name,
                name,
                task,
                first_name,
            )
    return first_samples


def _requests_and_responses(sample: Record, config: Record) -> tuple[list[Request], list[Any]]:
    arguments = sample["arguments"].values()
    if config["output_type"] == ROLLING_REQUEST:  # a text has no context, and only a score
        responses = [(logprob, False) for logprob in sample["filtered_resps"]]
        return [Request("", text["arg_0"]) for text in arguments], responses
    requests = [Request(pair["arg_0"], pair["arg_1"]) for pair in arguments]
    if "acc_mutual_info" in sample:  # which scores each option again, without the question
        requests = requests[: len(requests) // 2]
    return requests, sample["filtered_resps"][: len(requests)]


def _read_sample(task: str, sample: Record, config: Record, layout: PromptLayout) -> LoggedItem:
    """Read one line of the log. The item's right answer is found later."""
    requests, responses = _requests_and_responses(sample, config)
    logprobs = [float(logprob) for logprob, _ in responses]
    greedy = [str(is_greedy) == "True" for _, is_greedy in responses]
    for logprob in logprobs:
        if not math.isfinite(logprob):
            raise InputError(
                f"item {sample['doc_id']} of {task} has a score of {logprob}, so the model did not "
                "compute properly. Run lm-eval again, with dtype=float32 or bfloat16 if it "
                "used float16."
            )

    questions = [layout.question_in(request.context, sample["doc"]) for request in requests]
    if len(set(questions)) > 1:  # as in WinoGrande, where each option ends its prompt
        question, options = pairing.as_blank(questions, requests[0].continuation)
        choices = [text.rpartition("\n\n")[2] for text in questions]
    else:
        delimiter = config.get("target_delimiter", " ")
        question = questions[0]
        options = [request.continuation.removeprefix(delimiter) for request in requests]
        choices = options
    item = Item(question, tuple(options), NO_ANSWER, id=str(sample["doc_id"]))
    item_hash = pairing.document_key(task, sample["doc_hash"])
    return LoggedItem(item, item_hash, requests, choices, logprobs, greedy, sample)


def _prediction(logged: LoggedItem, metric: str) -> int:
    """The option that lm-eval picks under this metric."""
    if metric == "acc":
        return int(np.argmax(logged.logprobs))
    with np.errstate(divide="ignore"):  # an empty option never wins
        return int(np.argmax(np.divide(logged.logprobs, [len(text) for text in logged.choices])))


def _answer_by_number(logged: LoggedItem) -> int:
    target = str(logged.sample["target"])
    return int(target) if target.isdecimal() else NO_ANSWER


def _answer_by_text(logged: LoggedItem) -> int:
    target = logged.sample["target"]
    return logged.choices.index(target) if target in logged.choices else NO_ANSWER


def _answer_by_outcome(logged: LoggedItem) -> int:
    """Of two options, the right one follows from the prediction and whether it was right."""
    if len(logged.choices) != 2 or "acc" not in logged.sample:
        return NO_ANSWER
    predicted = _prediction(logged, "acc")
    return predicted if logged.sample["acc"] else 1 - predicted


def _matches_log(logged: LoggedItem, metrics: Sequence[str]) -> bool:
    """Whether the item, as it was read, gets the results that lm-eval logged for it."""
    answer = logged.item.gold
    option_count = len(logged.item.options)
    if option_count != len(logged.choices) or not 0 <= answer < option_count:
        return False
    for metric in metrics:
        is_right = _prediction(logged, metric) == answer
        if is_right != logged.sample[metric]:
            return False
    return True


def _as_built_in(name: str, items: Sequence[LoggedItem]) -> list[LoggedItem] | None:
    """Read the rows again with the benchmark's reader, so that they pair with zseval's runs."""
    built_in = pairing.catalog_items(name, [logged.sample["doc"] for logged in items])
    if built_in is None:  # a task of the same name, with other columns
        return None
    return [
        logged._replace(item=item, item_hash=content_hash(item))
        for logged, item in zip(items, built_in, strict=True)
    ]


def _with_answer(logged: LoggedItem, answer: int) -> LoggedItem:
    return logged._replace(item=replace(logged.item, gold=answer))


def _as_multiple_choice(task: LoggedTask) -> LoggedTask | None:
    """Find each item's right answer, or return None if the log does not name exactly one.

    Tasks name their right answers in several ways. A way is accepted only if it gives every item
    the results that lm-eval gave it.
    """
    metrics = [metric for metric in ("acc", "acc_norm") if metric in task.items[0].sample]
    if not metrics:
        return None
    task = task._replace(rules=[RULE_OF_METRIC[metric] for metric in metrics])
    if name := pairing.catalog_name(task.name, task.items[0].sample["doc"]):
        built_in = _as_built_in(name, task.items)
        if built_in and all(_matches_log(logged, metrics) for logged in built_in):
            return task._replace(built_in=name, item_kind=CATALOG[name].kind, items=built_in)
    for find_answer in (_answer_by_number, _answer_by_text, _answer_by_outcome):
        items = [_with_answer(logged, find_answer(logged)) for logged in task.items]
        if all(_matches_log(logged, metrics) for logged in items):
            return task._replace(items=items)
    return None


def _paired_with_built_in(task: LoggedTask) -> LoggedTask:
    """Make a target or a text its built-in benchmark, if it is one."""
    name = pairing.catalog_name(task.name, task.items[0].sample["doc"])
    if name is None or CATALOG[name].kind != task.item_kind:
        return task
    items = _as_built_in(name, task.items)
    return task if items is None else task._replace(built_in=name, items=items)


def _as_target(task: LoggedTask) -> LoggedTask:
    items = [
        logged._replace(
            item=replace(logged.item, options=(logged.requests[0].continuation,), gold=0)
        )
        for logged in task.items
    ]
    return _paired_with_built_in(task._replace(item_kind=TARGET, rules=[GREEDY], items=items))


def _as_text(task: LoggedTask, config: Record) -> LoggedTask | None:
    """Read a rolling task as a text, or return None if its metrics are not the usual ones."""
    items = []
    for logged in task.items:
        text = pairing.counted_text(
            logged.requests[0].continuation,
            logged.sample["doc"],
            logged_results(logged.sample, config),
            logged.logprobs[0],
        )
        if text is None:
            return None
        items.append(logged._replace(item=Item(text, (), 0, id=logged.item.id)))
    return _paired_with_built_in(task._replace(item_kind=TEXT, items=items, shots=0))


def _with_own_metrics(task: LoggedTask, config: Record, results: Record) -> LoggedTask:
    directions = results.get("higher_is_better", {}).get(task.name, {})
    found = logged_metrics([logged.sample for logged in task.items], config, directions)
    if not found.metrics:
        raise UnreadableTaskError("none of its metrics can be rebuilt from the items' values")
    pairs = zip(task.items, found.values, strict=True)
    return task._replace(
        info=LmEvalInfo(name=task.name, metrics=found.metrics, left_out=found.left_out),
        item_kind=OWN_METRIC,
        items=[logged._replace(values=values) for logged, values in pairs],
    )


def read_task(name: str, samples: Sequence[Record], config: Record, results: Record) -> LoggedTask:
    """Read one task's samples, given its configuration and the whole results file."""
    output_type = config.get("output_type")
    if output_type == GENERATING:
        return read_generated(name, samples, config, results)
    if output_type not in (MULTIPLE_CHOICE, "loglikelihood", ROLLING_REQUEST):
        raise UnreadableTaskError(f"it is a {output_type} task")
    layout = PromptLayout.of_task(results, config)
    samples = _samples_of_one_filter(name, samples)
    items = [_read_sample(name, sample, config, layout) for sample in samples]
    shots = config.get("num_fewshot") or 0
    task = LoggedTask(LmEvalInfo(name=name), None, "question", ["sum"], items, shots)

    usual = None
    if output_type == ROLLING_REQUEST:
        task = task._replace(is_rolling=True)
        usual = _as_text(task, config)
    elif not config.get("process_results"):
        usual = _as_multiple_choice(task) if output_type == MULTIPLE_CHOICE else _as_target(task)
    return usual or _with_own_metrics(task, config, results)
