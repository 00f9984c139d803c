"""The Scorer: tokenise, read the cache, send the misses to a back end, commit each batch."""

import copy
import logging
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import msgspec
from tqdm import tqdm

from zseval.errors import ZsevalError
from zseval.scoring.backend import Backend, HasSharedClock, MayLackGreedy, Work
from zseval.scoring.cache import ScoreCache
from zseval.scoring.encoder import RequestEncoder
from zseval.scoring.identity import ChatInfo, Identity
from zseval.scoring.prefixes import token_costs
from zseval.scoring.scored import RequestCounts, Scored, ScoringInfo, Timings, TokenCounts
from zseval.scoring.windows import merge_windows
from zseval.settings import ModelSettings
from zseval.types import RequestGroup, Score, TokenRequest

log = logging.getLogger(__name__)

LONG_RUN_TOKENS = 20_000
_NO_TOKENS = Score(0, logprob=0.0, tokens=0, greedy=True)  # CORE can leave an option none to score


@dataclass
class Tally:
    """What has been scored so far. Rounds share one, so each scores only what is new."""

    cache: ScoreCache | None
    earlier_work: Work  # of the back end, which is none of this tally's
    is_of_rounds: bool
    score_of: dict[TokenRequest, Score] = field(default_factory=dict)
    cached: int = 0
    asked_tokens: int = 0
    distinct_tokens: int = 0
    seconds: float = 0.0


class Scorer:
    def __init__(self, backend: Backend, encoder: RequestEncoder, settings: ModelSettings) -> None:
        self.backend = backend
        self.encoder = encoder
        self._settings = settings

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
        distinct = _distinct(self.encoder.encode(groups).requests)
        _, missing = _cached_and_missing(distinct, tally)
        return sum(token_costs(missing, self.backend.info.is_encoder_decoder))

    def warm_up(self, groups: Sequence[RequestGroup], tally: Tally) -> None:
        """Have the back end load and probe its model, before the tally has any of its work."""
        context, continuation = _distinct(self.encoder.encode(groups).requests)[0]
        list(self.backend.score([TokenRequest(context[:1], continuation[:1])]))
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
        encoded = self.encoder.encode(groups)

        distinct = _distinct(encoded.requests)
        cached, missing = _cached_and_missing(distinct, tally)
        score_of = tally.score_of
        score_of |= cached
        tally.cached += len(cached)
        if cached and progress and not tally.is_of_rounds:
            share = "All" if not missing else f"{len(cached):,} of the"
            log.info("%s %s scores come from the cache.", share, f"{len(distinct):,}")

        # A count of requests would misjudge the time left: they differ a hundredfold in cost.
        costs = token_costs(missing, self.backend.info.is_encoder_decoder)
        is_short_round = tally.is_of_rounds and sum(costs) < LONG_RUN_TOKENS
        for score in self._compute(missing, costs, tally.cache, progress and not is_short_round):
            score_of[missing[score.index]] = score
        if lost := len(distinct) - len(score_of):
            raise ZsevalError(f"{lost} requests got no score. Please report this fault.")
        scores = []
        for index, request in enumerate(encoded.requests):
            _, logprob, tokens, greedy = score_of[request] if request.continuation else _NO_TOKENS
            scores.append(Score(index, logprob, tokens, greedy))

        work = self.backend.work.since(tally.earlier_work)
        tally.asked_tokens += self._asked_tokens(missing)
        tally.distinct_tokens += sum(costs)
        tally.seconds += time.perf_counter() - started
        counts = RequestCounts(
            requests=len(scores),
            distinct=len(distinct),
            cached=tally.cached,
            truncated=encoded.truncated,
            split_at_join=encoded.split_at_join,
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
        )
        scores, windows = merge_windows(scores, encoded.windows_at)
        return Scored(scores, info, windows, encoded.scored_bytes)

    def _asked_tokens(self, requests: Sequence[TokenRequest]) -> int:
        asked = sum(request.input_length for request in requests)
        if self.backend.info.is_encoder_decoder:
            asked += len(requests)  # the decoder starts each continuation from a token of its own
        return asked

    def _compute(
        self,
        requests: list[TokenRequest],
        costs: list[int],
        cache: ScoreCache | None,
        progress: bool,
    ) -> Iterator[Score]:
        """Have the back end score the requests, and commit each batch as it arrives."""
        if not requests:
            return
        if progress and sum(costs) >= LONG_RUN_TOKENS:
            log.info("%s", f"This needs {sum(costs):,} tokens, counting what prompts share once.")
        batches = self.backend.score(requests)
        with tqdm(
            total=sum(costs),
            desc=f"Scoring {len(requests):,} requests",
            bar_format="{desc} {percentage:3.0f}% {bar:20} {elapsed} gone, {remaining} left",
            smoothing=0,
            miniters=0,
            mininterval=0.2 if sys.stderr.isatty() else 30,
            maxinterval=60,
            disable=not progress,
        ) as bar:
            for scores in batches:
                if cache:
                    cache.write(requests, scores)
                bar.update(sum(costs[score.index] for score in scores))
                yield from scores


def _distinct(requests: Sequence[TokenRequest]) -> list[TokenRequest]:
    """List what there is to score. Equal requests are scored once, so that they tie exactly."""
    return [request for request in dict.fromkeys(requests) if request.continuation]


def _cached_and_missing(
    requests: Sequence[TokenRequest], tally: Tally
) -> tuple[dict[TokenRequest, Score], list[TokenRequest]]:
    """Split the requests that the tally lacks into those that the cache has, and the rest."""
    new = [request for request in requests if request not in tally.score_of]
    found = tally.cache.read(new) if tally.cache else []
    cached = {new[score.index]: score for score in found}
    return cached, [request for request in new if request not in cached]
