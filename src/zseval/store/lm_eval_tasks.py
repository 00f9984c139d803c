"""Items and scores from the samples that lm-eval logged for one task."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from zseval.errors import InputError
from zseval.files import sha256
from zseval.scoring.prefixes import common_prefix
from zseval.store.lm_eval_prompts import PromptLayout
from zseval.tasks.benchmark import USER_KIND, content_hash
from zseval.tasks.catalog import CATALOG, CatalogEntry
from zseval.types import BLANK, Item, Record, Request

log = logging.getLogger(__name__)

_UNKNOWN_ANSWER = -1


class UnreadableTaskError(Exception):
    """A task has to be skipped. The message is a phrase that says why."""


class LoggedItem(NamedTuple):
    item: Item
    item_hash: str
    requests: list[Request]
    choices: list[str]  # the texts whose lengths acc_norm divides by
    logprobs: list[float]
    greedy: list[bool]
    sample: Record  # the item's line of the log


class LoggedTask(NamedTuple):
    benchmark: str
    kind: str  # the benchmark's name in the catalog, or USER_KIND
    metrics: list[str]
    items: list[LoggedItem]
    shots: int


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


def _as_blank(texts: Sequence[str], ending: str) -> tuple[str, list[str]]:
    """Turn texts that differ in their last words into a sentence with a blank, and its options.

    "Al thanked Bo as Al" and "Al thanked Bo as Bo", with the ending " won.", become
    "Al thanked Bo as _ won." with the options " Al" and " Bo".
    """
    shared_length = min(common_prefix(texts[0], text) for text in texts)
    shared_words = texts[0][:shared_length].rpartition(" ")[0]
    options = [text.removeprefix(shared_words) for text in texts]
    return f"{shared_words} {BLANK}{ending}", options


def _read_sample(task: str, sample: Record, config: Record, layout: PromptLayout) -> LoggedItem:
    """Read one line of the log. The item's right answer is found later."""
    requests = [Request(pair["arg_0"], pair["arg_1"]) for pair in sample["arguments"].values()]
    if "acc_mutual_info" in sample:  # which scores each option again, without the question
        requests = requests[: len(requests) // 2]
    responses = sample["filtered_resps"][: len(requests)]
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
        question, options = _as_blank(questions, requests[0].continuation)
        choices = [text.rpartition("\n\n")[2] for text in questions]
    else:
        delimiter = config.get("target_delimiter", " ")
        question = questions[0]
        options = [request.continuation.removeprefix(delimiter) for request in requests]
        choices = options
    item = Item(question, tuple(options), _UNKNOWN_ANSWER, id=str(sample["doc_id"]))
    item_hash = sha256(f"{task} {sample['doc_hash']}".encode())[:16]
    return LoggedItem(item, item_hash, requests, choices, logprobs, greedy, sample)


def _prediction(logged: LoggedItem, metric: str) -> int:
    """The option that lm-eval picks under this metric."""
    if metric == "acc":
        return int(np.argmax(logged.logprobs))
    lengths = [max(1, len(text)) for text in logged.choices]
    return int(np.argmax(np.divide(logged.logprobs, lengths)))


def _answer_by_number(logged: LoggedItem) -> int:
    target = str(logged.sample["target"])
    return int(target) if target.isdecimal() else _UNKNOWN_ANSWER


def _answer_by_text(logged: LoggedItem) -> int:
    target = logged.sample["target"]
    return logged.choices.index(target) if target in logged.choices else _UNKNOWN_ANSWER


def _answer_by_outcome(logged: LoggedItem) -> int:
    """Of two options, the right one follows from the prediction and whether it was right."""
    if len(logged.choices) != 2 or "acc" not in logged.sample:
        return _UNKNOWN_ANSWER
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


def _as_catalog_items(entry: CatalogEntry, items: Sequence[LoggedItem]) -> list[LoggedItem] | None:
    """Read the rows again with the benchmark's reader, so that they pair with zseval's runs."""
    rebuilt = []
    for logged in items:
        try:
            item = entry.read_row(logged.sample["doc"])
        except (KeyError, TypeError, ValueError):  # a task of the same name, with other columns
            return None
        rebuilt.append(logged._replace(item=item, item_hash=content_hash(item)))
    return rebuilt


def read_task(task: str, samples: Sequence[Record], config: Record, results: Record) -> LoggedTask:
    """Read one task's samples, given its configuration and the whole results file.

    Tasks name their right answers in several ways. A way is accepted only if it gives every item
    the results that lm-eval gave it.
    """
    output_type = config.get("output_type")
    if output_type != "multiple_choice":
        raise UnreadableTaskError(f"it is a {output_type} task")
    metrics = [metric for metric in ("acc", "acc_norm") if metric in samples[0]]
    if not metrics:
        raise UnreadableTaskError("it has neither acc nor acc_norm")
    shots = config.get("num_fewshot") or 0
    layout = PromptLayout.of_task(results, config)
    samples = _samples_of_one_filter(task, samples)
    unanswered = [_read_sample(task, sample, config, layout) for sample in samples]

    for name, entry in CATALOG.items():
        group = samples[0]["doc"].get(entry.columns.get("group"))  # as in mmlu_anatomy
        if task in (entry.lm_eval, f"{entry.lm_eval}_{group}"):
            items = _as_catalog_items(entry, unanswered)
            if items and all(_matches_log(logged, metrics) for logged in items):
                return LoggedTask(name, name, metrics, items, shots)

    for find_answer in (_answer_by_number, _answer_by_text, _answer_by_outcome):
        items = [
            logged._replace(item=replace(logged.item, gold=find_answer(logged)))
            for logged in unanswered
        ]
        if all(_matches_log(logged, metrics) for logged in items):
            return LoggedTask(task, USER_KIND, metrics, items, shots)
    raise UnreadableTaskError("its log does not name one right option for each item")
