"""The back end of Ray workers. They only score; the driver keeps the cache and the run."""

import logging
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import ray
import torch
from ray.util import ActorPool

from zseval.backends.cluster import connect, worker_device, worker_resources
from zseval.backends.llama_cpp.backend import LlamaBackend
from zseval.backends.local.cpu.process import tune_process
from zseval.backends.local.runner import CPU_BATCH_TOKENS, GPU_BATCH_TOKENS, Runner
from zseval.errors import InputError, ZsevalError, first_line
from zseval.models.gguf.source import GgufSource
from zseval.models.loader import load_model
from zseval.models.opening import open_files
from zseval.models.source import ModelSource
from zseval.models.stored import StoredModel
from zseval.names import in_words
from zseval.scoring.backend import FailedSelfCheckError, Work
from zseval.scoring.prefixes import token_costs
from zseval.settings import ModelSettings
from zseval.types import Score, TokenRequest

log = logging.getLogger(__name__)

BATCHES_PER_SHARD = 8
FEWEST_SHARDS_PER_WORKER = 4  # so that none waits long for the slowest
RETRIES = 3


def contiguous_shards(
    requests: Sequence[TokenRequest], workers: int, tokens: int, is_encoder_decoder: bool = False
) -> list[list[int]]:
    """Sort the requests, and cut them into shards of about `tokens`. Returns their indices.

    Neighbours stay together, so that they can still share their prefixes.
    """
    order = np.array(sorted(range(len(requests)), key=lambda index: requests[index].tokens))
    costs = np.array(token_costs(requests, is_encoder_decoder))
    cumulative_costs = np.cumsum(costs[order])
    total_cost = cumulative_costs[-1]
    shard_count = max(FEWEST_SHARDS_PER_WORKER * workers, math.ceil(total_cost / tokens))
    costs_at_cuts = np.linspace(0, total_cost, shard_count + 1)[1:-1]
    cuts = np.searchsorted(cumulative_costs, costs_at_cuts, side="right")
    return [shard.tolist() for shard in np.split(order, cuts) if len(shard) > 0]


def worker_threads(cores: float) -> int:
    """One thread for each of a worker's cores, but no more than the user's OMP_NUM_THREADS."""
    threads = max(1, int(cores))
    user_limit = os.environ.get("OMP_NUM_THREADS", "")
    if user_limit.isdecimal() and int(user_limit) > 0:
        return min(threads, int(user_limit))
    return threads


class _Worker:
    """A Ray actor that scores shards. It loads the model on first use, after a restart too."""

    def __init__(
        self, rank: int, name: str, on_disk: bool, settings: ModelSettings, threads: int
    ) -> None:
        self.rank = rank
        self.name = name
        self.on_disk = on_disk
        self.settings = settings
        self.device = settings.device or "cpu"
        tune_process()
        torch.set_num_threads(threads)

    @cached_property
    def source(self) -> ModelSource | GgufSource:
        if self.on_disk and not Path(self.name).exists():
            raise InputError(
                f"The worker on {ray.util.get_node_ip_address()} cannot see {self.name}. Put the "
                "model at that path on every node, or use a Hub id."
            )
        source = open_files(self.name, self.settings)
        assert isinstance(source, ModelSource | GgufSource)
        return source

    @cached_property
    def runner(self) -> Runner | LlamaBackend:
        if isinstance(self.source, GgufSource):
            return LlamaBackend(self.source, torch.get_num_threads())
        model = load_model(self.source, self.device, self.source.dtype_on(self.device))
        return Runner(model, self.settings.batch_tokens)

    def cache_key(self) -> dict[str, str]:
        if isinstance(self.source, ModelSource) and self.source.is_quantised:
            assert isinstance(self.runner, Runner)
            return self.source.cache_key(self.device, self.runner.model)
        return self.source.cache_key(self.device)

    def score(
        self, shard: dict[int, TokenRequest], weights: str, faults: dict[str, str]
    ) -> tuple[int, list[Score], Work]:
        """Score requests that are given by their indices, with the weights that the run records.

        `faults` has the paths that failed their check on any worker, and why.
        """
        # A worker that Ray has restarted reads the files anew, and a trainer may have saved since.
        if self.source.weights != weights:
            raise ZsevalError(
                f"The weights in {self.name} changed during the run. Run the same command again "
                "once nothing writes there."
            )
        indices = list(shard)
        self.runner.work.clear()
        self.runner.history.faults |= faults
        scores = []
        for batch in self.runner.score(list(shard.values())):
            scores += [score._replace(index=indices[score.index]) for score in batch]
        return self.rank, scores, self.runner.work


@contextmanager
def _ray_errors_explained() -> Iterator[None]:
    """Turn Ray's errors into ours. One of ours that a worker raised is passed on as it was."""
    try:
        yield
    except ray.exceptions.RayError as error:
        cause = getattr(error, "cause", None)
        if isinstance(cause, ZsevalError):
            raise cause from None
        raise ZsevalError(
            f"A Ray worker failed: {first_line(cause or error)}. Check that every node has zseval "
            "and enough memory, then run again; cached scores are kept."
        ) from error
    except ConnectionError as error:
        raise InputError(f"Cannot reach Ray: {first_line(error)}. Check RAY_ADDRESS.") from error


def _start_workers(source: StoredModel, count: int, device: str) -> list[Any]:
    node_resources = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    resources = worker_resources(node_resources, count, device)
    threads = worker_threads(resources["num_cpus"])

    location = source.adapter or source.base
    on_disk = location.commit is None
    # A worker has another working folder, so a path must be absolute.
    name = str(location.folder / (location.gguf_file or "")) if on_disk else location.name
    # Workers get token ids, so they need no tokenizer. The commit pins what they load.
    settings = replace(
        source.settings, device=device, revision=location.commit, tokenizer=None, workers=None
    )
    as_actor: Any = ray.remote(max_restarts=RETRIES, max_task_retries=RETRIES, **resources)
    actor_class = as_actor(_Worker)
    return [actor_class.remote(rank, name, on_disk, settings, threads) for rank in range(count)]


class RayBackend:
    def __init__(self, source: StoredModel) -> None:
        settings = source.settings
        with _ray_errors_explained():
            connect()
            live_nodes = [node for node in ray.nodes() if node["Alive"]]
            device = worker_device(live_nodes, settings.device)
        info = source.info(device)
        default_batch_tokens = CPU_BATCH_TOKENS if device == "cpu" else GPU_BATCH_TOKENS
        self._shard_tokens = BATCHES_PER_SHARD * (settings.batch_tokens or default_batch_tokens)
        self._weights = source.weights
        self._faults: dict[str, str] = {}
        self._actors = _start_workers(source, settings.workers or 1, device)
        self.work = Work()
        for _ in self._actors:
            self.work.workers.append({"device": device, "weights": self._weights, "requests": 0})
        try:
            self.info = info.with_cache_key(self._agreed_key(source))
        except BaseException:
            self.close()
            raise

    def _agreed_key(self, source: StoredModel) -> dict[str, str]:
        """Wait for the workers, check that they would give the same scores, and return the key."""
        log.info("Waiting for the workers to start")
        with _ray_errors_explained():
            keys = ray.get([actor.cache_key.remote() for actor in self._actors])
        expected = {**keys[0], "weights": source.weights}
        for key in keys:
            differing = [part for part in expected if key[part] != expected[part]]
            if differing:
                raise InputError(
                    f"The nodes differ in {in_words(differing)} for {source.name}. "
                    "Give every node the same files and versions."
                )
        return expected

    def score(self, requests: Sequence[TokenRequest]) -> Iterator[list[Score]]:
        try:
            yield from self._score_shards(requests)
        except FailedSelfCheckError as failure:
            self._faults[failure.path] = failure.fault
            self.work.clear()
            raise

    def _score_shards(self, requests: Sequence[TokenRequest]) -> Iterator[list[Score]]:
        def submit(actor: Any, indices: list[int]) -> Any:
            shard = {index: requests[index] for index in indices}
            return actor.score.remote(shard, self._weights, self._faults)

        shards = contiguous_shards(
            requests, len(self._actors), self._shard_tokens, self.info.is_encoder_decoder
        )
        with _ray_errors_explained():
            for rank, scores, work in ActorPool(self._actors).map_unordered(submit, shards):
                self.work.workers[rank]["requests"] += len(scores)
                self.work.add(work)
                yield scores

    def close(self) -> None:
        for actor in self._actors:
            ray.kill(actor)
