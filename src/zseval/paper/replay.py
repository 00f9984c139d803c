"""Replay the paper's conditions for T5: its tokenizer file, its batches, and no padding mask.

Without a mask, padding is part of the context. So each context gets the padding of its batch, and
is then scored as usual. These scores depend on their batch mates, so they are wrong as
measurements. They never enter the cache, and only `reproduce --as-published` imports this module.
"""

import time
from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from zseval.backends.local.backend import LocalBackend
from zseval.evaluation import Evaluator
from zseval.grouping import grouped
from zseval.models.source import ModelSource
from zseval.models.stored import StoredModel
from zseval.plans.plan import Plan
from zseval.recording import Recorder
from zseval.scoring.backend import until_checks_pass
from zseval.scoring.identity import Identity
from zseval.scoring.prefixes import token_costs
from zseval.scoring.progress import Progress
from zseval.scoring.scored import Checked, RequestCounts, Scored, ScoringInfo, Timings
from zseval.types import Score, TokenRequest

BATCH_SIZE = 10
PAD_TOKEN = 0
# The author also scores each option after this context. Those scores go unused, but fill batches.
FILLER_CONTEXT = (25,)


class _Row(NamedTuple):
    benchmark: str
    format: str
    item: int
    request: TokenRequest


class _ReplayingRecorder(Recorder):
    """Scores encoder-decoder models as the paper did. Causal ones need no replay."""

    def replays(self, source: StoredModel) -> bool:
        return source.is_encoder_decoder

    def score_stored(self, source: StoredModel, plan: Plan) -> Scored:
        if not self.replays(source):
            return super().score_stored(source, plan)
        assert isinstance(source, ModelSource), "only transformers runs encoder-decoder models"
        return _replay(source, plan)


class ReplayingEvaluator(Evaluator):
    _recorder_class = _ReplayingRecorder


def _authors_queue(rows: Sequence[_Row]) -> list[TokenRequest]:
    """List one format's distinct requests item by item, each item's followed by its fillers."""
    queue: list[TokenRequest] = []
    for item_rows in grouped(rows, lambda row: row.item).values():
        requests = [row.request for row in item_rows]
        queue += requests
        queue += [TokenRequest(FILLER_CONTEXT, request.continuation) for request in requests]
    return list(dict.fromkeys(queue))


def _padded_as_in_batches(rows: Sequence[_Row]) -> list[TokenRequest]:
    """Pad each context of one benchmark to the width of the first batch that held its request."""
    padded: dict[TokenRequest, TokenRequest] = {}
    for format_rows in grouped(rows, lambda row: row.format).values():
        queue = [request for request in _authors_queue(format_rows) if request not in padded]
        for start in range(0, len(queue), BATCH_SIZE):
            batch = queue[start : start + BATCH_SIZE]
            width = max(len(request.context) for request in batch)
            for request in batch:
                padding = (PAD_TOKEN,) * (width - len(request.context))
                padded[request] = request._replace(context=request.context + padding)
    return [padded[row.request] for row in rows]


def _encoded_rows(source: ModelSource, plan: Plan) -> list[_Row]:
    """Encode with the checkpoint's own tokenizer.json, which makes a token of a final space."""
    file = hf_hub_download(source.name, "tokenizer.json", **source.base.hub_arguments)
    tokenizer = Tokenizer.from_file(file)
    rows = []
    for row in plan.requests.to_pylist():
        context = tuple(tokenizer.encode(row["context"]).ids)
        continuation = tuple(tokenizer.encode(row["continuation"]).ids)
        request = TokenRequest(context, continuation)
        rows.append(_Row(row["benchmark"], row["format"], row["item"], request))
    return rows


def _scores_by_request(
    backend: LocalBackend, requests: Sequence[TokenRequest]
) -> dict[TokenRequest, Score]:
    costs = token_costs(requests, is_encoder_decoder=True)
    score_of: dict[TokenRequest, Score] = {}
    with closing(Progress(True, hides_short_runs=False)) as progress:
        progress.add_part(len(requests), sum(costs), 1.0)
        for scores in backend.score(requests):
            score_of |= {requests[score.index]: score for score in scores}
            progress.advance(sum(costs[score.index] for score in scores))
    return score_of


def _replay(source: ModelSource, plan: Plan) -> Scored:
    started = time.perf_counter()
    requests = []
    for rows in grouped(_encoded_rows(source, plan), lambda row: row.benchmark).values():
        requests += _padded_as_in_batches(rows)
    with closing(LocalBackend.stored(source)) as backend:
        distinct_requests = list(dict.fromkeys(requests))
        score_of = until_checks_pass(lambda: _scores_by_request(backend, distinct_requests))
    scores = [score_of[request]._replace(index=index) for index, request in enumerate(requests)]
    paths = backend.work.paths
    info = ScoringInfo(
        model=backend.info,
        identity=Identity.of(source.settings, "float32", replay=True),
        counts=RequestCounts(
            requests=len(scores), distinct=len(score_of), truncated=0, by_path=dict(paths)
        ),
        timings=Timings(round(time.perf_counter() - started, 3)),
        engine=max(paths, key=lambda path: paths[path]),
        kernels=sorted(backend.work.kernels),
        checked=Checked.of(backend.work),
    )
    return Scored(scores, info)
