"""What scoring hands on: each request's score, and how the scores were made."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from typing_extensions import Self

from zseval.models.info import ModelInfo
from zseval.scoring.backend import Work, WorkerInfo
from zseval.scoring.encode.lm_eval_tokens import UnlikeLmEval
from zseval.scoring.identity import Identity
from zseval.scoring.scored_windows import ScoredWindow
from zseval.types import Score


class RequestCounts(msgspec.Struct, frozen=True, kw_only=True):
    requests: int  # each window of a text is one
    distinct: int
    cached: int = 0
    truncated: int
    truncated_in: list[str] = []  # the benchmarks of those requests, which older runs do not name
    split_at_join: int = 0
    # Requests whose ids, from tokenizer.json, are not those that transformers and lm-eval give.
    rebuilt_ids: int = 0
    unlike_lm_eval: UnlikeLmEval | None = None  # in a run that has tasks of lm-eval's
    by_path: dict[str, int] = {}  # those that were computed, by the engine's path


class TokenCounts(msgspec.Struct, frozen=True, kw_only=True):
    """The tokens of the requests that the cache lacked."""

    asked: int
    distinct: int  # what the requests share is counted once
    computed: int | None  # a server does not say


class Checked(msgspec.Struct, frozen=True, kw_only=True):
    """The requests that were scored again, each in a plain pass of its own."""

    requests: int
    largest_gap: float  # in nats
    too_large: int = 0  # requests that were due to be checked, and whose plain pass had no room

    @classmethod
    def of(cls, work: Work) -> Self | None:
        """Give None if nothing was computed."""
        if work.paths.total() == 0:
            return None
        return cls(
            requests=work.checked, largest_gap=work.largest_gap, too_large=work.too_large_to_check
        )


class Timings(msgspec.Struct, frozen=True):
    scoring_seconds: float


class UnreadableOptions(msgspec.Struct, frozen=True):
    """The items of one benchmark in which different options get the same tokens."""

    benchmark: str
    items: list[int]
    characters: str  # those in which such options differ


class UnscoredBytes(msgspec.Struct, frozen=True):
    """A benchmark that has no figure per byte or word, since the tokenizer loses too much of it."""

    benchmark: str
    share: float | None  # of the bytes that were to be scored; None if they cannot be counted
    characters: str  # the commonest of those that it drops or does not know


class ScoringInfo(msgspec.Struct, frozen=True, kw_only=True):
    """The part of run.json that says how the scores were made."""

    model: ModelInfo
    identity: Identity
    counts: RequestCounts
    timings: Timings
    engine: str | None = None  # the path that scored most requests
    start_token: bool | None = None  # whether one was added
    tokens: TokenCounts | None = None
    kernels: list[str] = []
    workers: list[WorkerInfo] = []
    checked: Checked | None = None
    unreadable_options: list[UnreadableOptions] = []
    unscored_bytes: list[UnscoredBytes] = []
    # For each text whose windows `--limit` and `--sample` count: how many it has in all.
    window_counts: dict[str, int] = {}


class Scored(NamedTuple):
    scores: Sequence[Score]  # in the order of the requests
    info: ScoringInfo
    windows: Sequence[ScoredWindow] = ()  # of the requests that are texts
    scored_bytes: Sequence[int | None] = ()  # of each request, if the tokens decide what is scored
