"""The seam: token requests go in, and batches of scores come out.

Only the model for lm-eval, which is given token ids, and the paper's replay go around it.
"""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol, TypeVar, runtime_checkable

from typing_extensions import NotRequired, TypedDict

from zseval.errors import ZsevalError
from zseval.models.info import ModelInfo
from zseval.scoring.encode.encoder import RequestEncoder
from zseval.types import RequestGroup, Score, TokenRequest

log = logging.getLogger(__name__)

Result = TypeVar("Result")


class WorkerInfo(TypedDict):
    device: str
    weights: str
    requests: int
    tokens: NotRequired[int]  # that a rank computed


@dataclass
class Work:
    """What a back end has done so far."""

    paths: Counter[str] = field(default_factory=Counter)  # requests, by how they were computed
    tokens: int = 0  # that went through the model
    kernels: set[str] = field(default_factory=set)
    workers: list[WorkerInfo] = field(default_factory=list)
    # The requests that were held against a plain pass, and those for which that had no room.
    checked: int = 0
    largest_gap: float = 0.0
    too_large_to_check: int = 0

    def add(self, other: "Work") -> None:
        """Count another process's work as part of this."""
        self.paths += other.paths
        self.tokens += other.tokens
        self.kernels |= other.kernels
        self.checked += other.checked
        self.largest_gap = max(self.largest_gap, other.largest_gap)
        self.too_large_to_check += other.too_large_to_check

    def clear(self) -> None:
        """Forget all work, since its scores are dropped or have been counted elsewhere."""
        idle_workers = [worker | {"requests": 0} for worker in self.workers]
        vars(self).update(vars(Work(workers=idle_workers)))

    def since(self, earlier: "Work") -> "Work":
        """Give the work that was done after `earlier`, which is a copy of this record."""
        workers = [worker.copy() for worker in self.workers]
        for worker, before in zip(workers, earlier.workers, strict=False):
            worker["requests"] -= before["requests"]
        return Work(
            paths=self.paths - earlier.paths,
            tokens=self.tokens - earlier.tokens,
            kernels=set(self.kernels),
            workers=workers,
            checked=self.checked - earlier.checked,
            largest_gap=self.largest_gap,
            too_large_to_check=self.too_large_to_check - earlier.too_large_to_check,
        )


class FailedSelfCheckError(ZsevalError):
    """A fast path differs from a plain pass, so none of the back end's scores so far may be kept.

    The back end has cleared its work. When it is asked again, it takes another path.
    """

    def __init__(self, path: str, fault: str) -> None:
        super().__init__(path, fault)
        self.path = path
        self.fault = fault

    def __str__(self) -> str:
        return (
            f"Dropping this run's scores so far, and starting again on a slower path: {self.fault}."
        )


def until_checks_pass(
    score: Callable[[], Result], drop: Callable[[], None] = lambda: None
) -> Result:
    """Call `score` again after each failed self-check. `drop` undoes what it had stored."""
    while True:
        try:
            return score()
        except FailedSelfCheckError as failure:
            drop()
            log.warning("%s", failure)


class Backend(Protocol):
    info: ModelInfo
    work: Work

    def score(self, requests: Sequence[TokenRequest]) -> Iterator[list[Score]]:
        """Yield each batch as it finishes, in any order. A score's index is its request's.

        It may raise `FailedSelfCheckError` at any time, so call it within `until_checks_pass`.
        """

    def close(self) -> None:
        """Free the model, so that a sweep holds one at a time."""


@runtime_checkable
class HasSharedClock(Protocol):
    """A back end that runs in several processes, which must all decide alike when to stop."""

    def clock(self) -> float:
        """Give the same time, in seconds, in every process."""


@runtime_checkable
class SharesEncoding(Protocol):
    """A back end that runs in several processes, each of which needs all of the tokens."""

    def encode_together(self, encoder: RequestEncoder, groups: Sequence[RequestGroup]) -> None:
        """Leave the groups encoded in every process."""


@runtime_checkable
class MayWorkInBackground(Protocol):
    """A back end whose device may be computing the next batch while it yields one."""

    def works_in_background(self) -> bool:
        """Say whether it does, so that the time between two batches is free for other work."""

    def score_without_waiting(
        self, requests: Sequence[TokenRequest], has_other_work: Callable[[], bool]
    ) -> Iterator[list[Score]]:
        """Score, but while `has_other_work()`, yield an empty batch in place of any wait."""


@runtime_checkable
class MayLackGreedy(Protocol):
    """A back end that may be unable to tell whether a token was the most probable one."""

    def require_greedy(self) -> None:
        """Raise an error unless `Score.greedy` can be trusted."""
