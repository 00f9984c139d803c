"""The Scorer: tokenise, read the cache, send the misses to a back end, commit each batch."""

import copy
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import chain

import msgspec

from zseval.errors import ZsevalError
from zseval.scoring.backend import (
    Backend,
    HasSharedClock,
    MayLackGreedy,
    MayWorkInBackground,
    SharesEncoding,
    until_checks_pass,
)
from zseval.scoring.cache import ScoreCache
from zseval.scoring.encode.encoder import RequestEncoder
from zseval.scoring.identity import ChatInfo, Identity
from zseval.scoring.kept import Kept
from zseval.scoring.prefixes import token_costs
from zseval.scoring.progress import Progress
from zseval.scoring.scored import Checked, RequestCounts, Scored, ScoringInfo, Timings, TokenCounts
from zseval.scoring.scored_windows import merge_windows
from zseval.scoring.tally import Backlog, Tally, distinct
from zseval.settings import ModelSettings
from zseval.types import RequestGroup, Score, TokenRequest

log = logging.getLogger(__name__)

_NO_TOKENS = Score(0, logprob=0.0, tokens=0, greedy=True)  # CORE can leave an option none to score


def _say_what_is_cached(cached_count: int, request_count: int) -> None:
    if cached_count > 0:
        share = "All" if cached_count == request_count else f"{cached_count:,} of the"
        log.info("%s %s scores come from the cache.", share, f"{request_count:,}")


def _started(batches: Iterator[list[Score]]) -> Iterator[list[Score]]:
    """Give the same batches. A back end does nothing until it is asked for its first."""
    first_batch = next(batches)
    return chain([first_batch], batches)


class Scorer:
    def __init__(
        self,
        backend: Backend,
        encoder: RequestEncoder,
        settings: ModelSettings,
        kept: Kept | None = None,
    ) -> None:
        self.backend = backend
        self.encoder = encoder
        self._settings = settings
        self._kept = kept or Kept()

    @property
    def _identity(self) -> Identity:
        identity = Identity.of(self._settings, self.backend.info.dtype)
        if self.encoder.chat is None:
            return identity
        chat = ChatInfo(
            system=self._settings.system,
            template=self.encoder.tokenizer.chat_template,
            writes_space=self.encoder.chat.writes_space,
            closing_whitespace=self.encoder.chat.closing_whitespace,
        )
        return msgspec.structs.replace(identity, chat=chat)

    def _open_cache(self) -> ScoreCache | None:
        model = self.backend.info
        if not self._settings.cache or not model.cache_key:
            return None
        return ScoreCache(model.id, {**self._identity.in_words(), **model.cache_key})

    def new_tally(self, is_of_rounds: bool = False) -> Tally:
        return Tally(self._open_cache(), copy.deepcopy(self.backend.work), is_of_rounds)

    def clock(self) -> float:
        """Give the time in seconds."""
        if isinstance(self.backend, HasSharedClock):
            return self.backend.clock()
        return time.perf_counter()

    def tokens_needed(self, groups: Sequence[RequestGroup], tally: Tally) -> int:
        """Count the tokens that the model would have to compute, without scoring anything."""
        _, missing = tally.cached_and_missing(distinct(self.encoder.requests_of(groups)))
        return sum(token_costs(missing, self.backend.info.is_encoder_decoder))

    def warm_up(self, groups: Sequence[RequestGroup], tally: Tally) -> None:
        """Have the back end load and probe its model, before the tally has any of its work."""
        context, continuation, _ = distinct(self.encoder.requests_of(groups))[0]
        request = TokenRequest(context[:1], continuation[:1])
        until_checks_pass(lambda: list(self.backend.score([request])))
        tally.earlier_work = copy.deepcopy(self.backend.work)

    def score(
        self, groups: Sequence[RequestGroup], progress: bool = True, tally: Tally | None = None
    ) -> Scored:
        """Score each request of each group.

        The counts are of this call alone, or with a `tally`, also of the calls on parts of these
        groups that it went through before.
        """
        started = time.perf_counter()
        tally = tally or self.new_tally()
        if isinstance(self.backend, MayLackGreedy) and any(group.needs_greedy for group in groups):
            self.backend.require_greedy()
        if isinstance(self.backend, SharesEncoding):
            self.backend.encode_together(self.encoder, groups)
        until_checks_pass(
            lambda: self._score_what_is_missing(groups, tally, progress),
            drop=lambda: tally.drop_computed(self.backend.work),
        )
        encoded = self.encoder.encode(groups)
        distinct_count = len(distinct(encoded.requests))
        score_of = tally.score_of
        if lost := distinct_count - len(score_of):
            raise ZsevalError(f"{lost} requests got no score. Please report this fault.")
        scores = []
        for index, request in enumerate(encoded.requests):
            score = score_of[request] if request.continuation else _NO_TOKENS
            scores.append(Score(index, score.logprob, score.tokens, score.greedy, score.by_token))

        work = self.backend.work.since(tally.earlier_work)
        tally.seconds += time.perf_counter() - started
        counts = RequestCounts(
            requests=len(scores),
            distinct=distinct_count,
            cached=tally.cached,
            truncated=encoded.truncated,
            truncated_in=encoded.truncated_in,
            split_at_join=encoded.split_at_join,
            rebuilt_ids=encoded.rebuilt_ids,
            unlike_lm_eval=encoded.unlike_lm_eval,
            by_path=dict(work.paths),
        )
        info = ScoringInfo(
            model=self.backend.info,
            identity=self._identity,
            counts=counts,
            timings=Timings(round(tally.seconds, 3)),
            engine=max(work.paths, key=lambda path: work.paths[path], default=None),
            start_token=self.encoder.adds_start_token(groups),
            tokens=TokenCounts(
                asked=tally.asked_tokens,
                distinct=tally.distinct_tokens,
                computed=None if self.backend.info.server else work.tokens,
            ),
            kernels=sorted(work.kernels),
            workers=work.workers,
            checked=None if self.backend.info.server else Checked.of(work),
        )
        scores, windows = merge_windows(scores, encoded, self.encoder.adapter)
        return Scored(scores, info, windows, encoded.scored_bytes)

    def _asked_tokens(self, requests: Sequence[TokenRequest]) -> int:
        asked = sum(request.input_length for request in requests)
        if self.backend.info.is_encoder_decoder:
            asked += len(requests)  # the decoder starts each continuation from a token of its own
        return asked

    def _score_what_is_missing(
        self, groups: Sequence[RequestGroup], tally: Tally, shows_progress: bool
    ) -> None:
        """Bring every request's score into the tally, and commit each batch as it arrives."""
        backlog = Backlog(groups, self.encoder, tally)
        mentions_cache = shows_progress and not tally.is_of_rounds
        progress = Progress(shows_progress, hides_short_runs=tally.is_of_rounds)
        backend = self.backend
        if isinstance(backend, MayWorkInBackground) and backend.works_in_background():
            with closing(progress):
                for requests in backlog.growing_parts():
                    batches = backend.score_without_waiting(requests, backlog.has_unprepared)
                    # Once started, the device works while the part's tokens are counted.
                    self._collect(requests, _started(batches), backlog, tally, progress)
            if mentions_cache:  # only now has all of the cache been read
                _say_what_is_cached(tally.cached, backlog.request_count)
            return

        requests = backlog.take_all()
        if mentions_cache:
            _say_what_is_cached(tally.cached, backlog.request_count)
        if requests:
            with closing(progress):
                self._collect(requests, backend.score(requests), backlog, tally, progress)

    def _collect(
        self,
        requests: list[TokenRequest],
        batches: Iterator[list[Score]],
        backlog: Backlog,
        tally: Tally,
        progress: Progress,
    ) -> None:
        costs = self._kept.result(token_costs, requests, self.backend.info.is_encoder_decoder)
        tally.asked_tokens += self._asked_tokens(requests)
        tally.distinct_tokens += sum(costs)
        progress.add_part(len(requests), sum(costs), backlog.share_taken)
        for scores in batches:
            if not scores:  # the device is still at work
                backlog.prepare_some()
                continue
            tally.add_computed(requests, scores)
            progress.advance(sum(costs[score.index] for score in scores))
