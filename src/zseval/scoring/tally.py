"""What has been scored so far, and which requests are still to be scored."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from zseval.scoring.backend import Work
from zseval.scoring.cache import ScoreCache
from zseval.scoring.encode.encoder import RequestEncoder
from zseval.types import RequestGroup, Score, TokenRequest

_GROUPS_IN_A_STEP = 128
SMALLEST_PART = 4096  # requests
_GROWTH_OF_PARTS = 1.25  # each part computes its shared prefixes anew, so they should be few


@dataclass
class Tally:
    """The scores and counts so far. Rounds share one tally, so each scores only what is new."""

    cache: ScoreCache | None
    earlier_work: Work  # what the back end had done before this tally began
    is_of_rounds: bool
    score_of: dict[TokenRequest, Score] = field(default_factory=dict)
    computed: list[TokenRequest] = field(default_factory=list)  # unlike those that were cached
    cached: int = 0
    asked_tokens: int = 0
    distinct_tokens: int = 0
    seconds: float = 0.0

    def add_computed(self, requests: Sequence[TokenRequest], scores: list[Score]) -> None:
        """Take in a batch's scores, and commit them to the cache."""
        if self.cache:
            self.cache.write(requests, scores)
        for score in scores:
            request = requests[score.index]
            self.score_of[request] = score
            self.computed.append(request)

    def drop_computed(self, work_now: Work) -> None:
        """Forget all that the back end gave, in the cache too."""
        if self.cache:
            self.cache.delete(self.computed)
        for request in self.computed:
            del self.score_of[request]
        self.computed = []
        self.asked_tokens = 0
        self.distinct_tokens = 0
        self.earlier_work = copy.deepcopy(work_now)

    def cached_and_missing(
        self, requests: Sequence[TokenRequest]
    ) -> tuple[dict[TokenRequest, Score], list[TokenRequest]]:
        """Split the requests that have no score into those that the cache has, and the rest."""
        new = [request for request in requests if request not in self.score_of]
        found = self.cache.read(new) if self.cache else []
        if not found:
            return {}, new
        cached = {new[score.index]: score for score in found}
        return cached, [request for request in new if request not in cached]


def distinct(requests: Sequence[TokenRequest]) -> list[TokenRequest]:
    """List what there is to score. Equal requests are scored once, so that they tie exactly."""
    return [request for request in dict.fromkeys(requests) if request.continuation]


class Backlog:
    """Works through groups in order: it tokenises them, reads the cache, and keeps what is left."""

    def __init__(
        self, groups: Sequence[RequestGroup], encoder: RequestEncoder, tally: Tally
    ) -> None:
        self._groups = groups
        self._encoder = encoder
        self._tally = tally
        self._groups_done = 0
        self._seen: set[TokenRequest] = set()
        self._waiting: list[TokenRequest] = []
        self._taken_count = 0

    @property
    def request_count(self) -> int:
        """The distinct requests of the groups that are prepared."""
        return len(self._seen)

    @property
    def share_taken(self) -> float:
        """A guess at the share of the missing requests that has been handed over."""
        share_prepared = self._groups_done / len(self._groups)
        return share_prepared * self._taken_count / (self._taken_count + len(self._waiting))

    def has_unprepared(self) -> bool:
        return self._groups_done < len(self._groups)

    def prepare_some(self) -> None:
        self._prepare(_GROUPS_IN_A_STEP)

    def take_all(self) -> list[TokenRequest]:
        self._prepare(len(self._groups))
        return self._take(len(self._waiting))

    def growing_parts(self) -> Iterator[list[TokenRequest]]:
        """Hand the requests over in parts, so that a device need not wait until all are prepared.

        No part depends on how much is prepared by then, or scores would round otherwise each run.
        """
        size = SMALLEST_PART
        while requests := self._take(size):
            yield requests
            size = round(size * _GROWTH_OF_PARTS)

    def _take(self, count: int) -> list[TokenRequest]:
        """Hand over the next requests: this many, or all that are left."""
        while len(self._waiting) < count and self.has_unprepared():
            self.prepare_some()
        requests = self._waiting[:count]
        del self._waiting[:count]
        self._taken_count += len(requests)
        return requests

    def _prepare(self, group_count: int) -> None:
        groups = self._groups[self._groups_done : self._groups_done + group_count]
        self._groups_done += len(groups)
        requests = distinct(self._encoder.requests_of(groups))
        unseen = [request for request in requests if request not in self._seen]
        self._seen.update(unseen)
        cached, missing = self._tally.cached_and_missing(unseen)
        self._tally.score_of |= cached
        self._tally.cached += len(cached)
        self._waiting += missing
