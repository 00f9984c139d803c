"""Run two batches at a time on a CPU.

Cores that share a batch wait for the slowest of them after every operation, and for Python between
operations. Two lanes, each with half of the cores, fill each other's gaps.
"""

import copy
from bisect import bisect
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from itertools import accumulate, chain
from typing import Any

import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_pre_hook

from zseval.backends.local.cpu.kernels import Kernels, is_untouched
from zseval.backends.local.cpu.process import is_tuned
from zseval.backends.local.paths.path import Computed, ScoringPath
from zseval.scoring.prefixes import TokenSequence, added_tokens

_MOST_REPEATED = 0.02  # of the tokens: the prefix that the second lane computes again


def are_possible(model: nn.Module) -> bool:
    """Say whether lanes may be used. They set torch's threads, so the process must be ours."""
    return (
        is_tuned()
        and torch.get_num_threads() % 2 == 0
        and all(weight.is_cpu for weight in model.parameters())
        and all(is_untouched(module) for module in model.modules())
    )


def copy_for_lane(path: ScoringPath, kernels: Kernels) -> tuple[ScoringPath, Kernels]:
    """Copy the model's modules, which a batch patches, but not its weights."""
    weights = chain(path.model.parameters(), path.model.buffers())
    already_copied = {id(weight): weight for weight in weights}
    return copy.deepcopy((path, kernels), already_copied)


def halves(sequences: Sequence[TokenSequence], budget: int) -> list[Sequence[TokenSequence]]:
    """Cut sorted sequences into two parts of like cost, or keep one where two would not pay."""
    costs = list(added_tokens(sequences))
    total = sum(costs)
    if len(sequences) == 1 or total <= budget:
        return [sequences]
    middle = bisect(list(accumulate(costs)), total / 2)
    cut = min(middle + 1, len(sequences) - 1)
    # The second lane must compute all of its first sequence, even what the first lane has computed.
    repeated = sequences[cut].length - costs[cut]
    if repeated > _MOST_REPEATED * total:
        return [sequences]
    return [sequences[:cut], sequences[cut:]]


def side_by_side(streams: Sequence[Iterator[Computed]]) -> Iterator[Computed]:
    """Run each stream in a thread, and yield the batches as they finish.

    A lane that ends leaves its cores to the other, which takes them at its next module.
    """
    cores = torch.get_num_threads()
    busy_lanes = len(streams)

    def take_cores(*_: Any) -> None:
        share = cores // busy_lanes
        if torch.get_num_threads() != share:
            torch.set_num_threads(share)

    def next_batch(stream: Iterator[Computed]) -> Computed | None:
        take_cores()
        return next(stream, None)

    try:
        with register_module_forward_pre_hook(take_cores), ThreadPoolExecutor(len(streams)) as pool:
            running = {pool.submit(next_batch, stream): stream for stream in streams}
            while running:
                finished = wait(running, return_when=FIRST_COMPLETED).done.pop()
                stream = running.pop(finished)
                if computed := finished.result():
                    running[pool.submit(next_batch, stream)] = stream
                    yield computed
                else:
                    busy_lanes -= 1
    finally:
        torch.set_num_threads(cores)
