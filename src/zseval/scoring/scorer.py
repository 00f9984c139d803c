"""The Scorer: tokenise, read the cache, send the misses to a back end, commit each batch."""

import logging
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

from tqdm import tqdm

from zseval.errors import ZsevalError
from zseval.models.info import ModelInfo
from zseval.scoring.backend import Backend, Work
from zseval.scoring.cache import ScoreCache
from zseval.scoring.prefixes import token_costs
from zseval.scoring.tokenising import RequestEncoder
from zseval.settings import ModelSettings
from zseval.types import RequestGroup, Score, TokenRequest

log = logging.getLogger(__name__)

LONG_RUN_TOKENS = 20_000


class RequestCounts(TypedDict):
    truncated: int
    split_at_join: int
    distinct: int
    cached: int


class TokenCounts(TypedDict):
    """Of the requests that the cache lacked."""

    asked: int
    distinct: int  # what they share is counted once
    computed: int | None  # a server does not say


class ChatInfo(TypedDict):
    system: str | None
    template: str | dict[str, str] | None
    writes_space: bool  # before a reply


@dataclass(frozen=True)
class Scored:
    """Each request's score, in order, and how the scores were made."""

    scores: Sequence[Score]
    model: ModelInfo
    counts: RequestCounts
    work: Work
    seconds: float
    chat: ChatInfo | None = None
    replay: bool = False
    bos: bool | None = None
    start_token: bool | None = None
    tokens: TokenCounts | None = None


class Scorer:
    def __init__(self, backend: Backend, tokenizer: Any, settings: ModelSettings) -> None:
        self.backend = backend
        self.encoder = RequestEncoder(tokenizer, backend.info, settings)
        self._bos = settings.bos
        self._chat: ChatInfo | None = None
        if chat := self.encoder.chat:
            self._chat = ChatInfo(
                system=settings.system,
                template=tokenizer.chat_template,
                writes_space=chat.writes_space,
            )
        key = backend.info.cache_key
        self._cache = ScoreCache(backend.info.id, key) if settings.cache and key else None

    def score(self, groups: Sequence[RequestGroup], progress: bool = True) -> Scored:
        started = time.perf_counter()
        encoded = self.encoder.encode(groups)
        # Equal requests are scored once, so twin options tie exactly.
        places: dict[TokenRequest, int] = {}
        order = [places.setdefault(request, len(places)) for request in encoded.requests]
        distinct = list(places)
        found = {
            score.index: score for score in (self._cache.read(distinct) if self._cache else ())
        }
        counts = RequestCounts(
            truncated=encoded.truncated,
            split_at_join=encoded.split_at_join,
            distinct=len(distinct),
            cached=len(found),
        )
        misses = [index for index in range(len(distinct)) if index not in found]
        sent = [distinct[index] for index in misses]
        # A count of requests would misjudge the time left: they differ a hundredfold in cost.
        costs = token_costs(sent, self.backend.info.is_encoder_decoder)
        for score in self._compute(sent, costs, progress):
            found[misses[score.index]] = score
        if lost := len(distinct) - len(found):
            raise ZsevalError(f"{lost} requests got no score. Please report this fault.")
        scores = [Score(index, *found[place][1:]) for index, place in enumerate(order)]
        seconds = time.perf_counter() - started
        info, work = self.backend.info, self.backend.work
        asked = sum(request.input_length + info.is_encoder_decoder for request in sent)
        tokens = TokenCounts(
            asked=asked, distinct=sum(costs), computed=None if info.server else work.tokens
        )
        return Scored(
            scores,
            info,
            counts,
            work,
            seconds,
            self._chat,
            bos=self._bos,
            start_token=self.encoder.adds_start_token,
            tokens=tokens,
        )

    def _compute(
        self, requests: list[TokenRequest], costs: list[int], progress: bool
    ) -> Iterator[Score]:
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
                if self._cache:
                    self._cache.write(requests, scores)
                bar.update(sum(costs[score.index] for score in scores))
                yield from scores
