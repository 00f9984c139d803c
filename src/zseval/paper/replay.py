"""Replay the paper's conditions for T5: its tokenizer file, its batches, and no padding mask.

These scores depend on their batch mates, so they are wrong as measurements. They never enter the
cache, and only `reproduce --as-published` imports this module.
"""

import time
from itertools import groupby
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from tqdm import tqdm

from zseval.backends.local.batches import padded
from zseval.grouping import grouped
from zseval.models.loader import choose_device, load_model
from zseval.models.source import ModelSource
from zseval.prompts.plan import Plan
from zseval.scoring.identity import Identity
from zseval.scoring.scored import RequestCounts, Scored, ScoringInfo, Timings
from zseval.types import Record, Request, Score, TokenRequest

BATCH_SIZE = 10
UNCONDITIONAL_CONTEXT = (25,)  # its scores go unused, but they fill the batches

Answers = dict[TokenRequest, tuple[float, bool]]


@torch.no_grad()
def _score_batch(model: Any, batch: list[TokenRequest]) -> Answers:
    inputs, labels = (
        torch.as_tensor(padded(part), device=model.device) for part in zip(*batch, strict=True)
    )
    logits = model(input_ids=inputs, labels=labels, use_cache=False).logits
    logprobs = logits.log_softmax(-1).gather(2, labels[..., None])[..., 0]
    is_first = logits.argmax(-1) == labels
    lengths = [len(request.continuation) for request in batch]
    return {
        request: (logprobs[row, :length].sum().item(), bool(is_first[row, :length].all()))
        for row, (request, length) in enumerate(zip(batch, lengths, strict=True))
    }


def _score_benchmark(model: Any, rows: list[Record]) -> Answers:
    """The plan's order is the author's: by format, item, view and option."""
    answers: Answers = {}
    for name, own in groupby(rows, lambda row: row["format"]):
        queue: list[TokenRequest] = []
        for _, item in groupby(own, lambda row: row["item"]):
            requests = [row["request"] for row in item]
            queue += requests
            queue += [TokenRequest(UNCONDITIONAL_CONTEXT, r.continuation) for r in requests]
        queue = [request for request in dict.fromkeys(queue) if request not in answers]
        title = f"Replaying {rows[0]['benchmark']}, {name}"
        for start in tqdm(range(0, len(queue), BATCH_SIZE), title, mininterval=5):
            answers.update(_score_batch(model, queue[start : start + BATCH_SIZE]))
    return answers


def replay(source: ModelSource, plan: Plan) -> Scored:
    started = time.perf_counter()
    device = choose_device(source.settings.device)
    model = load_model(source, device, "float32")
    file = hf_hub_download(source.name, "tokenizer.json", **source.base.hub_arguments)
    encode = Tokenizer.from_file(file).encode
    rows = plan.requests.to_pylist()
    for row in rows:
        row["request"] = TokenRequest(*(tuple(encode(row[part]).ids) for part in Request._fields))
    scores: list[Score] = []
    distinct = 0
    for own in grouped(rows, lambda row: row["benchmark"]).values():
        answers = _score_benchmark(model, own)
        distinct += len(answers)
        for row in own:
            logprob, greedy = answers[row["request"]]
            scores.append(Score(len(scores), logprob, len(row["request"].continuation), greedy))
    counts = RequestCounts(
        requests=len(scores), distinct=distinct, truncated=0, by_path={"padded": distinct}
    )
    info = ScoringInfo(
        model=source.info(device),
        identity=Identity.of(source.settings, "float32", replay=True),
        counts=counts,
        timings=Timings(round(time.perf_counter() - started, 3)),
        engine="padded",
    )
    return Scored(scores, info)
