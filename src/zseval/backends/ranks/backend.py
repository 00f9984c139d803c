"""Each rank scores a share of the requests on its copy of the model, and gets every score."""

import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from zseval.backends.local.backend import LocalBackend
from zseval.backends.ranks.group import Ranks
from zseval.backends.ranks.lockstep import FINISHED, WORKING, Lockstep
from zseval.errors import InputError
from zseval.models.sharding import is_sharded
from zseval.scoring.backend import FailedSelfCheckError, Work, WorkerInfo
from zseval.scoring.encode.encoder import RequestEncoder
from zseval.scoring.prefixes import added_tokens, longest_of, sorted_sequences
from zseval.types import RequestGroup, Score, TokenRequest

_IDLE_REQUEST = TokenRequest((0, 0), (0,))
_MOST_STRETCHES = 64  # for each rank
_MOST_REPEATED = 0.03  # of the tokens: the prefixes that are computed again after the cuts
_GROUPS_IN_COMMON = 64
_VALUES_PER_WEIGHT = 8  # that are compared between the ranks


def shares(
    requests: Sequence[TokenRequest], count: int, is_encoder_decoder: bool
) -> list[list[int]]:
    """Cut the requests' indices into `count` parts of like cost.

    The sorted requests are cut into stretches, so only the prefix at a cut is computed twice. Those
    are dealt out in turn. Tokens differ in their cost, and so each part gets some of every kind.
    """
    decoder_start = 0 if is_encoder_decoder else None  # any token would give the same order
    sequences = sorted_sequences(requests, range(len(requests)), decoder_start)
    costs = list(added_tokens(sequences))
    total = sum(costs)
    affordable_cuts = int(_MOST_REPEATED * total / longest_of(sequences).length)
    stretch_count = count * min(max(affordable_cuts // count, 1), _MOST_STRETCHES)
    parts: list[list[int]] = [[] for _ in range(count)]
    stretch = cost_so_far = 0
    for sequence, cost in zip(sequences, costs, strict=True):
        if cost > 0:  # otherwise it needs only what the request before it computes
            stretch = cost_so_far * stretch_count // total
        parts[stretch % count].append(sequence.request_index)
        cost_so_far += cost
    return parts


def _hash_of(requests: Sequence[TokenRequest]) -> int:
    """A hash of whole numbers is the same in every process."""
    return hash(tuple((request.context, request.continuation) for request in requests))


def _sample_of_weights(model: nn.Module) -> NDArray[np.float32]:
    values = [torch.zeros(0, device="cpu")]
    for weight in model.parameters():
        # A quantised or offloaded weight has no values that can be read so.
        if type(weight) is nn.Parameter and not weight.is_meta:
            values.append(weight.detach().flatten()[:_VALUES_PER_WEIGHT].float().cpu())
    return torch.cat(values).numpy()


class RanksBackend:
    """Every rank must make one, and call it with the same requests."""

    def __init__(self, local: LocalBackend, model: nn.Module, ranks: Ranks) -> None:
        self.info = local.info
        self.work = Work()
        self._local = local
        self._model = model
        self._ranks = ranks
        self._is_sharded = is_sharded(model)
        self._lockstep = Lockstep(ranks)

    def in_step(self) -> AbstractContextManager[None]:
        """Give the context in which to score. Its hooks go even if scoring stops midway."""
        return self._lockstep.through_each_pass(self._model) if self._is_sharded else nullcontext()

    def score(self, requests: Sequence[TokenRequest]) -> Iterator[list[Score]]:
        self._check_ranks_agree(requests)
        kept = self._local.runner.history.kept
        all_shares = kept.result(shares, requests, self._ranks.count, self.info.is_encoder_decoder)
        share = all_shares[self._ranks.rank]
        # A rank with no share must still make the probe's passes, as the others do.
        requests_of_rank = [requests[index] for index in share] or [_IDLE_REQUEST]
        failure = None
        try:
            for scores in self._local.score(requests_of_rank):
                if share:
                    self._lockstep.send(
                        [score._replace(index=share[score.index]) for score in scores]
                    )
                if not self._is_sharded:  # a sharded model's hooks meet the others in each pass
                    self._lockstep.meet(WORKING)
                yield self._lockstep.take_received()
        except FailedSelfCheckError as error:
            failure = error  # the others hear of it when they have finished

        while self._lockstep.meet(FINISHED):
            if self._is_sharded:  # the others need this rank's weights for their next pass
                list(self._local.runner.score_plainly([_IDLE_REQUEST]))
            yield self._lockstep.take_received()
        last_scores = self._lockstep.take_received()
        self.info = self._local.info
        self._add_up(self._local.work if share else Work())
        self._decide_together(failure)
        yield last_scores

    def _decide_together(self, failure: FailedSelfCheckError | None) -> None:
        """Rule a path out on every rank if one has, and start again if any rank has used it."""
        faults = self._local.runner.history.faults
        failures = []
        for faults_of_rank, failure_of_rank in self._ranks.exchange((faults, failure)):
            faults |= faults_of_rank
            if failure_of_rank:
                failures.append(failure_of_rank)
        for path in self.work.paths:
            if path in faults:
                failures.append(FailedSelfCheckError(path, faults[path]))
        if failures:
            self._local.work.clear()
            self.work = Work()
            raise failures[0]

    def encode_together(self, encoder: RequestEncoder, groups: Sequence[RequestGroup]) -> None:
        """Have each rank encode a share of the new groups, and give every rank all of them."""
        new_groups = encoder.unknown(groups)
        # A rank's tokens will stand for all, so each also encodes a few that all must agree on.
        in_common = new_groups[:: max(1, len(new_groups) // _GROUPS_IN_COMMON)]
        texts = zlib.crc32(repr([group.requests for group in new_groups]).encode())
        self._check_same((texts, _hash_of(encoder.requests_of(in_common))))
        if new_groups := encoder.unknown(groups):
            rank, count = self._ranks.rank, self._ranks.count
            own_share = encoder.encoded_apart(new_groups[rank::count])
            for other_rank, encoded in enumerate(self._ranks.exchange(own_share)):
                encoder.take_over(new_groups[other_rank::count], encoded)

    def clock(self) -> float:
        """Give the first rank's time."""
        return self._ranks.exchange(time.perf_counter())[0]

    def _check_ranks_agree(self, requests: Sequence[TokenRequest]) -> None:
        """Refuse to make one Run of several ranks' different questions, or different models."""
        self._check_same(_hash_of(requests))
        if self._is_sharded:
            return
        first, *others = self._ranks.exchange(_sample_of_weights(self._model))
        for other in others:
            # Copies may drift apart by rounding, where each rank runs its own optimizer.
            if first.shape != other.shape or not np.allclose(first, other, 1e-2, 1e-4, True):
                raise InputError(
                    "The ranks hold different weights, so their scores would not be one model's. "
                    "Wrap the model in DistributedDataParallel, or drop distributed=True."
                )

    def _check_same(self, of_the_questions: object) -> None:
        if len(set(self._ranks.exchange(of_the_questions))) > 1:
            raise InputError(
                "The ranks have different questions or tokens. With distributed=True, give every "
                "rank the same keywords, seed= included, and the same tokenizer."
            )

    def _add_up(self, work_of_rank: Work) -> None:
        self.work = Work()
        for device, work in self._ranks.exchange((self.info.device, work_of_rank)):
            self.work.add(work)
            requests = work.paths.total()
            self.work.workers.append(
                WorkerInfo(
                    device=device, weights="in memory", requests=requests, tokens=work.tokens
                )
            )

    def close(self) -> None:
        self._local.close()
