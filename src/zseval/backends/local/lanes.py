"""Run a path batch by batch, and on a CPU two batches at a time.

Cores that share a batch wait for the slowest of them after every operation, and for Python between
operations. Two lanes, each with half of the cores, fill each other's gaps.
"""

import copy
from bisect import bisect
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import contextmanager, nullcontext
from itertools import accumulate, chain
from typing import Any, NamedTuple, Self

import torch
from torch.nn.modules.module import register_module_forward_pre_hook

from zseval.backends.local.head import float32_head
from zseval.backends.local.kernels import Kernels
from zseval.backends.local.paths.path import Computed, ScoringPath
from zseval.models.architectures import attention_by, is_transformers_model, setting
from zseval.scoring.sharing import Reading, added_tokens

_MOST_REPEATED = 0.02  # of the tokens: the prefix that the second lane computes again


@contextmanager
def as_defined(model: Any) -> Iterator[None]:
    """Some of transformers' attention functions drop a cap on the scores without a word."""
    is_capped = is_transformers_model(model) and setting(model.config, "attn_logit_softcapping")
    with torch.no_grad(), attention_by(model, "eager") if is_capped else nullcontext():
        yield


class Lane(NamedTuple):
    path: ScoringPath
    kernels: Kernels | None

    def score(self, entries: Sequence[Reading], budget: int) -> Iterator[Computed]:
        model, batches = self.path.model, None
        while True:
            # Entered per batch, so that the caller never runs with the model patched.
            kernels = self.kernels.installed() if self.kernels else nullcontext()
            with as_defined(model), float32_head(model), kernels:
                batches = batches or self.path.score(entries, budget)
                computed = next(batches, None)
            if computed is None:
                return
            yield computed

    def twin(self) -> Self:
        """A batch patches its model, so a lane needs modules of its own. The weights are shared."""
        weights = chain(self.path.model.parameters(), self.path.model.buffers())
        return copy.deepcopy(self, {id(weight): weight for weight in weights})


def halves(entries: Sequence[Reading], budget: int) -> list[Sequence[Reading]]:
    """Sorted entries in two parts of like cost, or in one where that would not pay."""
    spent = list(accumulate(added_tokens(entries)))
    cut = min(bisect(spent, spent[-1] / 2) + 1, len(entries) - 1)
    repeated = next(added_tokens(entries[cut : cut + 1])) - (spent[cut] - spent[cut - 1])
    pays = cut and spent[-1] > budget and repeated <= _MOST_REPEATED * spent[-1]
    return [entries[:cut], entries[cut:]] if pays else [entries]


def side_by_side(streams: Sequence[Iterator[Computed]]) -> Iterator[Computed]:
    """Batches as they finish. A lane that ends leaves its cores to the other, even in mid-batch."""
    cores, lanes = torch.get_num_threads(), len(streams)

    def take_cores(*_: Any) -> None:
        if torch.get_num_threads() != cores // lanes:
            torch.set_num_threads(cores // lanes)

    def step(stream: Iterator[Computed]) -> Computed | None:
        take_cores()
        return next(stream, None)

    try:
        with register_module_forward_pre_hook(take_cores), ThreadPoolExecutor(lanes) as pool:
            running = {pool.submit(step, stream): stream for stream in streams}
            while running:
                finished = wait(running, return_when=FIRST_COMPLETED).done.pop()
                stream = running.pop(finished)
                if computed := finished.result():
                    running[pool.submit(step, stream)] = stream
                    yield computed
                else:
                    lanes -= 1
    finally:
        torch.set_num_threads(cores)
