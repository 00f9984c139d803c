"""The seam: token requests go in, and batches of scores come out."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NotRequired, Protocol, TypedDict, runtime_checkable

from zseval.models.info import ModelInfo
from zseval.types import Score, TokenRequest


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

    def since(self, earlier: "Work") -> "Work":
        """Give the work that was done after `earlier`, which is a copy of this record."""
        workers = [worker.copy() for worker in self.workers]
        for worker, before in zip(workers, earlier.workers, strict=False):
            worker["requests"] -= before["requests"]
        tokens = self.tokens - earlier.tokens
        return Work(self.paths - earlier.paths, tokens, set(self.kernels), workers)


class Backend(Protocol):
    info: ModelInfo
    work: Work

    def score(self, requests: Sequence[TokenRequest]) -> Iterator[list[Score]]:
        """Yield each batch as it finishes, in any order. A score's index is its request's."""

    def close(self) -> None:
        """Free the model, so that a sweep holds one at a time."""


@runtime_checkable
class HasSharedClock(Protocol):
    """A back end that runs in several processes, which must all decide alike when to stop."""

    def clock(self) -> float:
        """Give the same time, in seconds, in every process."""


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
