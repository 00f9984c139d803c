"""The back end that scores through a server.

A server can be restarted on other weights at any moment, with no call failing. So scoring goes in
rounds of a few seconds, and a round's scores are handed on only after the server has been found
to be the same as when we connected.
"""

import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from queue import SimpleQueue
from typing import NamedTuple

from zseval.backends.servers.checks import check_tells_top_token, checked_scores
from zseval.backends.servers.connection import RefusedError
from zseval.backends.servers.dialect import BadReplyError, Dialect
from zseval.backends.servers.identity import check_is_unchanged
from zseval.backends.servers.source import ServedSource
from zseval.scoring.backend import Work
from zseval.types import Score, TokenRequest

ROUND_SECONDS = 5.0
LONGEST_ROUND_SECONDS = 60.0
# On a slow server a round lasts this many times as long as a check, so that checks cost little.
ROUND_TO_CHECK_RATIO = 20


class _Job(NamedTuple):
    """Requests that one thread sends."""

    indices: list[int]
    requests: list[TokenRequest]
    tokens: int  # the room that they take in the server


def _make_jobs(dialect: Dialect, requests: Sequence[TokenRequest]) -> deque[_Job]:
    # Sorting puts shared prefixes side by side, for the server's prefix cache.
    order = sorted(range(len(requests)), key=requests.__getitem__)
    sorted_requests = [requests[index] for index in order]
    jobs: deque[_Job] = deque()
    for part in dialect.jobs(sorted_requests):
        members = sorted_requests[part]
        jobs.append(_Job(order[part], members, dialect.room_taken(members)))
    return jobs


def _score_job(dialect: Dialect, job: _Job) -> list[Score]:
    scores = []
    for index, tokens in zip(job.indices, checked_scores(dialect, job.requests), strict=True):
        logprob = sum(token.logprob for token in tokens)
        is_greedy = all(token.is_top for token in tokens)
        scores.append(Score(index, logprob, len(tokens), is_greedy))
    return scores


class _RunningJobs:
    """The jobs that the server is working on, each in a thread."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._jobs: list[_Job] = []
        self._outcomes: SimpleQueue[tuple[_Job, list[Score] | Exception]] = SimpleQueue()

    def __len__(self) -> int:
        return len(self._jobs)

    def has_room_for(self, job: _Job) -> bool:
        if not self._jobs:
            return True
        if len(self._jobs) >= self._dialect.max_calls_in_flight:
            return False
        limit = self._dialect.max_tokens_in_flight
        return limit is None or job.tokens + sum(other.tokens for other in self._jobs) <= limit

    def start(self, job: _Job) -> None:
        self._jobs.append(job)
        # Python waits at exit for a pool's threads, so a server that hangs would defeat Ctrl-C.
        threading.Thread(target=self._run, args=(job,), daemon=True).start()

    def _run(self, job: _Job) -> None:
        try:
            self._outcomes.put((job, _score_job(self._dialect, job)))
        except Exception as error:
            self._outcomes.put((job, error))

    def wait_for_one(self) -> list[Score]:
        """The scores of the next job to finish. If it failed, its error is raised."""
        job, outcome = self._outcomes.get()
        self._jobs.remove(job)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome


class ServerBackend:
    def __init__(self, source: ServedSource) -> None:
        self.info = source.info()
        self.work = Work()
        self._dialect = source.dialect
        self._connection = source.connection
        self._first_probe = source.probe
        self._round_seconds = ROUND_SECONDS

    def require_greedy(self) -> None:
        check_tells_top_token(self._dialect)

    def score(self, requests: Sequence[TokenRequest]) -> Iterator[list[Score]]:
        waiting = _make_jobs(self._dialect, requests)
        was_down = False
        while waiting:
            outages_before = self._connection.outages
            try:
                jobs, scores = self._score_round(waiting)
            except (RefusedError, BadReplyError):
                self._check_server(was_down=False)  # if it has changed, that is the real cause
                raise
            self._check_server(was_down or self._connection.outages != outages_before)

            was_down = self._connection.outages != outages_before
            if was_down:
                # It is the same now, but a third server may have answered in between.
                waiting.extendleft(reversed(jobs))
            else:
                self.work.paths[self._dialect.name] += len(scores)
                yield scores

    def _score_round(self, waiting: deque[_Job]) -> tuple[list[_Job], list[Score]]:
        """Take jobs from `waiting` until the round's time is up, and wait for all their scores."""
        deadline = time.monotonic() + self._round_seconds
        running = _RunningJobs(self._dialect)
        started: list[_Job] = []
        scores: list[Score] = []
        while waiting:
            while not running.has_room_for(waiting[0]):
                scores += running.wait_for_one()
            job = waiting.popleft()
            running.start(job)
            started.append(job)
            if time.monotonic() >= deadline:
                break
        while running:
            scores += running.wait_for_one()
        return started, scores

    def _check_server(self, was_down: bool) -> None:
        started = time.monotonic()
        check_is_unchanged(self._dialect, self._first_probe, was_down)
        check_seconds = time.monotonic() - started
        # A check that had to wait for a busy server must not put off the next one for long.
        wanted_seconds = min(ROUND_TO_CHECK_RATIO * check_seconds, LONGEST_ROUND_SECONDS)
        self._round_seconds = max(ROUND_SECONDS, wanted_seconds)

    def close(self) -> None:
        self._connection.close()
