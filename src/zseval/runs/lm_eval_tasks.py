"""Items and scores from the samples that lm-eval logged for one task."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from zseval.files import sha256
from zseval.scoring.sharing import common_prefix
from zseval.tasks.benchmark import USER_KIND, content_hash
from zseval.tasks.catalog import CATALOG, CatalogEntry
from zseval.types import BLANK, Item, Record, Request


class UnreadableTaskError(Exception):
    """Why, as a phrase."""


class LoggedItem(NamedTuple):
    item: Item
    content: str  # its hash
    requests: list[Request]
    choices: list[str]  # what acc_norm divides by
    logprobs: list[float]
    greedy: list[bool]


class LoggedTask(NamedTuple):
    benchmark: str
    kind: str
    metrics: list[str]
    items: list[LoggedItem]


def _logged(task: str, sample: Record, config: Record) -> LoggedItem:
    """As far as the log alone tells, and with no gold yet."""
    requests = [Request(own["arg_0"], own["arg_1"]) for own in sample["arguments"].values()]
    count = len(requests) // (1 + ("acc_mutual_info" in sample))  # which asks everything twice
    requests, answers = requests[:count], sample["filtered_resps"][:count]
    contexts = [context for context, _ in requests]
    shared = min(contexts)[: common_prefix(min(contexts), max(contexts))]
    if len(set(contexts)) > 1:  # as in WinoGrande, where the options are the contexts
        shared = shared[: len(shared.rpartition(" ")[0])]
        options, question = (
            [text[len(shared) :] for text in contexts],
            f"{shared} {BLANK}{requests[0].continuation}",
        )
        choices = [text.rpartition("\n\n")[2] for text in contexts]
    else:
        delimiter = config.get("target_delimiter", " ")
        options = choices = [text.removeprefix(delimiter) for _, text in requests]
        question = shared
    own_part = question.rpartition("\n\n")[2] if config.get("num_fewshot") else question
    item = Item(own_part, tuple(options), -1, id=str(sample["doc_id"]))
    content = sha256(f"{task} {sample['doc_hash']}".encode())[:16]
    return LoggedItem(
        item,
        content,
        requests,
        choices,
        [float(a) for a, _ in answers],
        [str(g) == "True" for _, g in answers],
    )


def _prediction(logged: LoggedItem, metric: str) -> int:
    lengths = [max(1, len(text)) if metric == "acc_norm" else 1 for text in logged.choices]
    return int(np.argmax(np.divide(logged.logprobs, lengths)))


def _by_number(logged: LoggedItem, sample: Record) -> int:
    return int(sample["target"]) if str(sample["target"]).isdecimal() else -1


def _by_text(logged: LoggedItem, sample: Record) -> int:
    return logged.choices.index(sample["target"]) if sample["target"] in logged.choices else -1


def _by_outcome(logged: LoggedItem, sample: Record) -> int:
    """Of two options, the logged accuracy tells which was right."""
    is_known = len(logged.choices) == 2 and "acc" in sample
    return _prediction(logged, "acc") ^ (not sample["acc"]) if is_known else -1


def _gives_its_figures(
    items: Sequence[LoggedItem], samples: Sequence[Record], metrics: Sequence[str]
) -> bool:
    return all(
        0 <= own.item.gold < len(own.choices) == len(own.item.options)
        and all((_prediction(own, m) == own.item.gold) == sample[m] for m in metrics)
        for own, sample in zip(items, samples, strict=True)
    )


def _rebuilt(entry: CatalogEntry, logged: LoggedItem, sample: Record) -> LoggedItem:
    item = entry.read_row(sample["doc"])
    return logged._replace(item=item, content=content_hash(item))


def read_task(task: str, samples: Sequence[Record], config: Record) -> LoggedTask:
    """No reading is taken unless it gives each item the figures that lm-eval gave it."""
    if (kind := config.get("output_type")) != "multiple_choice":
        raise UnreadableTaskError(f"it is a {kind} task")
    if not (metrics := [metric for metric in ("acc", "acc_norm") if metric in samples[0]]):
        raise UnreadableTaskError("it has neither acc nor acc_norm")
    pairs = [(_logged(task, sample, config), sample) for sample in samples]
    for name, entry in CATALOG.items():
        group = samples[0]["doc"].get(entry.columns.get("group"))
        if task in (entry.lm_eval, f"{entry.lm_eval}_{group}"):
            with suppress(KeyError, TypeError, ValueError):  # a task of that name on other columns
                items = [_rebuilt(entry, *pair) for pair in pairs]
                if _gives_its_figures(items, samples, metrics):
                    return LoggedTask(name, name, metrics, items)
    for gold_of in (_by_number, _by_text, _by_outcome):
        items = [
            own._replace(item=replace(own.item, gold=gold_of(own, sample))) for own, sample in pairs
        ]
        if _gives_its_figures(items, samples, metrics):
            return LoggedTask(task, USER_KIND, metrics, items)
    raise UnreadableTaskError("its log does not name one right option for each item")
