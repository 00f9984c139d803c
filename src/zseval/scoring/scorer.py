"""The Scorer: tokenise, read the cache, send the misses to a back end, commit each batch."""

import copy
import logging
import sys
import time
from collections.abc import Iterator, Sequence

import msgspec
from tqdm import tqdm

from zseval.errors import ZsevalError
from zseval.scoring.backend import Backend, MayLackGreedy, Work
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
        )
        return msgspec.structs.replace(identity, chat=chat)

    def _open_cache(self) -> ScoreCache | None:
        model = self.backend.info
        if not self._settings.cache or not model.cache_key:
            return None
        return ScoreCache(model.id, {**self._identity.in_words(), **model.cache_key})

    def score(self, groups: Sequence[RequestGroup], progress: bool = True) -> Scored:
        """Score each request of each group. The counts are of this call alone."""
        started = time.perf_counter()
        earlier_work = copy.deepcopy(self.backend.work)
        if isinstance(self.backend, MayLackGreedy) and any(group.needs_greedy for group in groups):
            self.backend.require_greedy()
        encoded = self.encoder.encode(groups)

        # Equal requests are scored once, so that equal options tie exactly.
        distinct = [request for request in dict.fromkeys(encoded.requests) if request.continuation]
        cache = self._open_cache()
        cached = cache.read(distinct) if cache else []
        score_of = {distinct[score.index]: score for score in cached}
        missing = [request for request in distinct if request not in score_of]

        if cached and progress:
            share = "All" if not missing else f"{len(cached):,} of the"
            log.info("%s %s scores come from the cache.", share, f"{len(distinct):,}")

        # A count of requests would misjudge the time left: they differ a hundredfold in cost.
        costs = token_costs(missing, self.backend.info.is_encoder_decoder)
        for score in self._compute(missing, costs, cache, progress):
            score_of[missing[score.index]] = score
        if lost := len(distinct) - len(score_of):
            raise ZsevalError(f"{lost} requests got no score. Please report this fault.")
        scores = []
        for index, request in enumerate(encoded.requests):
            _, logprob, tokens, greedy = score_of[request] if request.continuation else _NO_TOKENS
            scores.append(Score(index, logprob, tokens, greedy))

        work = self.backend.work.since(earlier_work)
        counts = RequestCounts(
            requests=len(scores),
            distinct=len(distinct),
            cached=len(cached),
            truncated=encoded.truncated,
            split_at_join=encoded.split_at_join,
            by_path=dict(work.paths),
        )
        info = ScoringInfo(
            model=self.backend.info,
            identity=self._identity,
            counts=counts,
            timings=Timings(round(time.perf_counter() - started, 3)),
            engine=max(work.paths, key=lambda path: work.paths[path], default=None),
            start_token=self.encoder.adds_start_token(groups),
            tokens=self._token_counts(missing, costs, work),
            kernels=sorted(work.kernels),
            workers=work.workers,
        )
        scores, windows = merge_windows(scores, encoded.windows_at)
        return Scored(scores, info, windows, encoded.scored_bytes)

    def _token_counts(
        self, requests: Sequence[TokenRequest], costs: Sequence[int], work: Work
    ) -> TokenCounts:
        model = self.backend.info
        asked = sum(request.input_length for request in requests)
        if model.is_encoder_decoder:
            asked += len(requests)  # the decoder starts each continuation from a token of its own
        computed = None if model.server else work.tokens
        return TokenCounts(asked=asked, distinct=sum(costs), computed=computed)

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
