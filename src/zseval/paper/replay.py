"""Replay the paper's conditions for T5: its tokenizer file, its batches, and no padding mask.

These scores depend on their batch mates, so they are wrong as measurements. They never enter the
cache, and only `reproduce --as-published` imports this module.
"""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from tqdm import tqdm

from zseval.backends.local.batches import padded
from zseval.backends.local.cpu.kernels import Kernels
from zseval.evaluation import Evaluator
from zseval.grouping import grouped
from zseval.models.loader import choose_device, load_model
from zseval.models.source import ModelSource
from zseval.prompts.plan import Plan
from zseval.scoring.identity import Identity
from zseval.scoring.scored import RequestCounts, Scored, ScoringInfo, Timings
from zseval.types import Score, TokenRequest

BATCH_SIZE = 10
# The author also scores each option after this context. Those scores go unused, but fill batches.
FILLER_CONTEXT = (25,)

Answers = dict[TokenRequest, tuple[float, bool]]  # the log-probability, and whether it is greedy


class _Row(NamedTuple):
    benchmark: str
    format: str
    item: int
    request: TokenRequest


class ReplayingEvaluator(Evaluator):
    """Scores encoder-decoder models as the paper did. Causal ones need no replay."""

    def replays(self, source: ModelSource) -> bool:
        return bool(source.config.is_encoder_decoder)

    def score_stored(self, source: ModelSource, plan: Plan) -> Scored:
        return _replay(source, plan) if self.replays(source) else super().score_stored(source, plan)


def _authors_batches(rows: Sequence[_Row], queued: set[TokenRequest]) -> list[list[TokenRequest]]:
    """Batch one format's requests item by item, without those that an earlier format `queued`."""
    queue: list[TokenRequest] = []
    for item_rows in grouped(rows, lambda row: row.item).values():
        requests = [row.request for row in item_rows]
        queue += requests
        queue += [TokenRequest(FILLER_CONTEXT, continuation) for _, continuation in requests]
    queue = [request for request in dict.fromkeys(queue) if request not in queued]
    return [queue[start : start + BATCH_SIZE] for start in range(0, len(queue), BATCH_SIZE)]


@torch.no_grad()
def _score_batch(model: Any, batch: list[TokenRequest]) -> Answers:
    """Batch mates matter only by the width that they pad to, so fillers need not be computed."""
    requests = [request for request in batch if request.context != FILLER_CONTEXT]
    if not requests:
        return {}
    width = max(len(context) for context, _ in batch)
    contexts = list(dict.fromkeys(context for context, _ in requests))
    inputs = torch.as_tensor(padded(contexts, width), device=model.device)
    encoded = model.get_encoder()(input_ids=inputs).last_hidden_state
    context_rows = [contexts.index(context) for context, _ in requests]
    continuations = [continuation for _, continuation in requests]
    labels = torch.as_tensor(padded(continuations), device=model.device)
    logits = model(encoder_outputs=(encoded[context_rows],), labels=labels, use_cache=False).logits
    logprobs = logits.log_softmax(-1).gather(2, labels[..., None])[..., 0]
    is_most_likely = logits.argmax(-1) == labels
    answers = {}
    for row, request in enumerate(requests):
        length = len(request.continuation)
        is_greedy = bool(is_most_likely[row, :length].all())
        answers[request] = (logprobs[row, :length].sum().item(), is_greedy)
    return answers


def _score_benchmark(model: Any, rows: Sequence[_Row]) -> Answers:
    """Take the requests in the author's order, which is the plan's: by format, then by item."""
    answers: Answers = {}
    queued: set[TokenRequest] = set()
    for format, format_rows in grouped(rows, lambda row: row.format).items():
        title = f"Replaying {rows[0].benchmark}, {format}"
        for batch in tqdm(_authors_batches(format_rows, queued), title, mininterval=5):
            queued.update(batch)
            answers.update(_score_batch(model, batch))
    return answers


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


def _replay(source: ModelSource, plan: Plan) -> Scored:
    started = time.perf_counter()
    device = choose_device(source.settings.device)
    model = load_model(source, device, "float32")
    kernels = Kernels(model, head=None)
    scores: list[Score] = []
    distinct = 0
    for rows in grouped(_encoded_rows(source, plan), lambda row: row.benchmark).values():
        with kernels.installed():
            answers = _score_benchmark(model, rows)
        distinct += len(answers)
        for row in rows:
            logprob, is_greedy = answers[row.request]
            scores.append(Score(len(scores), logprob, len(row.request.continuation), is_greedy))
    counts = RequestCounts(
        requests=len(scores), distinct=distinct, truncated=0, by_path={"padded": distinct}
    )
    info = ScoringInfo(
        model=source.info(device),
        identity=Identity.of(source.settings, "float32", replay=True),
        counts=counts,
        timings=Timings(round(time.perf_counter() - started, 3)),
        engine="padded",
        kernels=sorted(kernels.names),
    )
    return Scored(scores, info)
