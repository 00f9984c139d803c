"""Replay the paper's conditions for T5: its tokenizer file, its batches, and no padding mask.

These scores depend on their batch mates, so they are wrong as measurements. They never enter the
cache, and only `reproduce --as-published` imports this module.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby

import torch
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from tqdm import tqdm

from zseval.core import Record, RequestGroup, Score
from zseval.engine.loading import choose_device, load_model
from zseval.engine.packing import TokenRequest, padded
from zseval.engine.source import ModelSource
from zseval.plan import Plan

BATCH_SIZE = 10
UNCONDITIONAL_CONTEXT = (25,)  # its scores go unused, but they fill the batches


class ReplayScorer:
    def __init__(self, source: ModelSource, plan: Plan) -> None:
        self.source = source
        self.plan = plan
        self.device = choose_device(source.options.device)
        self.model = load_model(source, self.device, "float32")
        file = hf_hub_download(source.name, "tokenizer.json", **source.base.hub_arguments)
        self.tokenizer = Tokenizer.from_file(file)
        self._distinct = 0

    def score(self, groups: Sequence[RequestGroup]) -> Iterator[Score]:
        """The plan's order is the author's: by benchmark, format, item, view and option."""
        requests = [
            TokenRequest(
                *(tuple(self.tokenizer.encode(text).ids) for text in (group.context, option))
            )
            for group in groups
            for option in group.continuations
        ]
        places = self.plan.requests.select(["benchmark", "format", "item"]).to_pylist()
        rows = zip(places, enumerate(requests), strict=True)
        for benchmark, own_rows in groupby(rows, lambda row: row[0]["benchmark"]):
            scored: dict[TokenRequest, tuple[float, bool]] = {}
            for name, format_rows in groupby(own_rows, lambda row: row[0]["format"]):
                items = [
                    [row[1] for row in item] for _, item in groupby(format_rows, lambda row: row[0])
                ]
                queue: list[TokenRequest] = []
                for item in items:
                    queue += [request for _, request in item]
                    queue += [TokenRequest(UNCONDITIONAL_CONTEXT, r.continuation) for _, r in item]
                queue = [request for request in dict.fromkeys(queue) if request not in scored]
                starts = range(0, len(queue), BATCH_SIZE)
                for start in tqdm(starts, f"Replaying {benchmark}, {name}", mininterval=5):
                    scored.update(self._score_batch(queue[start : start + BATCH_SIZE]))
                for index, request in (pair for item in items for pair in item):
                    logprob, greedy = scored[request]
                    yield Score(index, logprob, len(request.continuation), greedy)
            self._distinct += len(scored)

    @torch.no_grad()
    def _score_batch(self, batch: list[TokenRequest]) -> dict[TokenRequest, tuple[float, bool]]:
        inputs, labels = (
            torch.as_tensor(padded(part), device=self.device) for part in zip(*batch, strict=True)
        )
        logits = self.model(input_ids=inputs, labels=labels, use_cache=False).logits
        logprobs = logits.log_softmax(-1).gather(2, labels[..., None])[..., 0]
        is_first = logits.argmax(-1) == labels
        lengths = [len(request.continuation) for request in batch]
        return {
            request: (logprobs[row, :length].sum().item(), bool(is_first[row, :length].all()))
            for row, (request, length) in enumerate(zip(batch, lengths, strict=True))
        }

    def describe(self) -> Record:
        return {
            **self.source.describe(),
            "tokenizer": self.source.name,
            "chat_template": None,
            "dtype": "float32",
            "device": self.device,
            "paths": {"padded": self._distinct},
            "replay": True,
            "workers": [],
            "counts": {"truncated": 0, "split_at_join": 0, "distinct": self._distinct, "cached": 0},
        }


@contextmanager
def replay_scorer(plan: Plan, source: ModelSource) -> Iterator[ReplayScorer]:
    scorer = ReplayScorer(source, plan)
    yield scorer
    del scorer.model  # before the next model loads
