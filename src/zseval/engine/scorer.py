"""The local Scorer: tokenise, read the cache, hand the misses to an engine, commit each batch."""

import math
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Protocol

from tqdm import tqdm

from zseval.core import Record, RequestGroup, Score
from zseval.engine.cache import ScoreCache
from zseval.engine.packing import TokenRequest, token_costs
from zseval.engine.tokenising import RequestEncoder


class Engine(Protocol):
    def score(self, requests: Sequence[TokenRequest]) -> Iterator[list[Score]]:
        """Yield the scores of each batch as it finishes."""

    def describe(self) -> Record: ...


class LocalScorer:
    def __init__(
        self, encoder: RequestEncoder, engine: Engine, cache: ScoreCache | None, progress: bool
    ) -> None:
        self.encoder = encoder
        self.engine = engine
        self.cache = cache
        self.progress = progress
        self._counts: Record = {}

    def score(self, groups: Sequence[RequestGroup]) -> Iterator[Score]:
        # Equal requests are scored once, so twin options tie exactly.
        askers: dict[TokenRequest, list[int]] = defaultdict(list)
        for index, request in enumerate(self.encoder.encode(groups)):
            askers[request].append(index)
        distinct = list(askers)
        cached = self.cache.read(distinct) if self.cache else []
        hits = {score.index for score in cached}
        misses = [request for index, request in enumerate(distinct) if index not in hits]
        self._counts = {**self.encoder.counts, "distinct": len(distinct), "cached": len(cached)}
        for requests, scores in ((distinct, cached), (misses, self._compute(misses))):
            for index, logprob, tokens, greedy in scores:
                for asker in askers[requests[index]]:
                    yield Score(asker, logprob, tokens, greedy)

    def _compute(self, requests: list[TokenRequest]) -> Iterator[Score]:
        if not requests:
            return
        batches = self.engine.score(requests)
        # A count of requests would misjudge the time left: they differ a hundredfold in cost.
        costs = [math.ceil(cost) for cost in token_costs(requests)]
        with tqdm(
            total=sum(costs),
            desc=f"Scoring {len(requests):,} requests",
            bar_format="{desc} {percentage:3.0f}% {bar:20} {elapsed} gone, {remaining} left",
            smoothing=0,
            miniters=0,
            mininterval=0.2 if sys.stderr.isatty() else 30,
            maxinterval=60,
            disable=not self.progress,
        ) as bar:
            for scores in batches:
                if self.cache:
                    self.cache.write(requests, scores)
                bar.update(sum(costs[score.index] for score in scores))
                yield from scores

    def describe(self) -> Record:
        tokenizer = self.encoder.tokenizer
        return {
            **self.engine.describe(),
            "tokenizer": tokenizer.name_or_path or None,
            "chat_template": tokenizer.chat_template,
            "counts": self._counts,
        }
