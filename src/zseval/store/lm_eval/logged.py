"""A task of lm-eval's and its items, as they were read from a log."""

from collections.abc import Mapping
from typing import NamedTuple

from zseval.kinds.answered import Reply
from zseval.tasks.lm_eval.metrics import LmEvalInfo, WeightedValue
from zseval.types import HARNESS, Item, Record, Request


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
    values: Mapping[str, WeightedValue] = {}  # in its task's own metrics
    replies: Mapping[str, Reply] = {}  # by metric, if the model wrote its answer


class LoggedTask(NamedTuple):
    info: LmEvalInfo
    built_in: str | None  # the benchmark of the catalog that it is, or is a part of
    item_kind: str
    rules: list[str]
    items: list[LoggedItem]
    shots: int
    is_rolling: bool = False
    formats: tuple[str, ...] = (HARNESS,)

    @property
    def name(self) -> str:
        return self.info.name

    @property
    def benchmark(self) -> str:
        return self.built_in or self.name
