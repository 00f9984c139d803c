"""The engine step on Ray workers. They only score; the driver keeps the cache and the run."""

import logging
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any
from unittest.mock import patch

import ray
import torch
from ray._private import ray_constants
from ray._private.node import Node
from ray.util import ActorPool

from zseval.core import InputError, Record, Score, ZsevalError, first_line
from zseval.engine.loading import StoredEngine
from zseval.engine.packing import TokenRequest, contiguous_shards
from zseval.engine.runner import CPU_BATCH_TOKENS, GPU_BATCH_TOKENS
from zseval.engine.source import ModelSource
from zseval.options import ModelOptions

log = logging.getLogger(__name__)

BATCHES_PER_SHARD = 8
RETRIES = 3


class _Worker:
    """Loads the model on first use, so that a worker which Ray restarts does so too."""

    def __init__(
        self, rank: int, name: str, on_disk: bool, options: ModelOptions, threads: int
    ) -> None:
        self.rank, self.name, self.on_disk, self.options = rank, name, on_disk, options
        torch.set_num_threads(threads)

    @cached_property
    def engine(self) -> StoredEngine:
        if self.on_disk and not Path(self.name).exists():
            raise InputError(
                f"The worker on {ray.util.get_node_ip_address()} cannot see {self.name}. Put the "
                "model at that path on every node, or use a Hub id."
            )
        return StoredEngine(ModelSource(self.name, self.options))

    def identity(self) -> Record:
        return self.engine.identity()

    def score(self, shard: dict[int, TokenRequest]) -> tuple[int, list[Score], Counter[str]]:
        indices, before = list(shard), self.engine.path_counts.copy()
        batches = self.engine.score(list(shard.values()))
        scores = [
            score._replace(index=indices[score.index]) for batch in batches for score in batch
        ]
        return self.rank, scores, self.engine.path_counts - before


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except ray.exceptions.RayError as error:
        if isinstance(cause := getattr(error, "cause", None), ZsevalError):
            raise cause from None
        raise ZsevalError(
            f"A Ray worker failed: {first_line(cause or error)}. Check that every node has zseval "
            "and enough memory, then run again; cached scores are kept."
        ) from error
    except ConnectionError as error:
        raise InputError(f"Cannot reach Ray: {first_line(error)}. Check RAY_ADDRESS.") from error


@contextmanager
def loopback_only() -> Iterator[None]:
    """A Ray that starts in here listens on loopback alone, and contacts no other machine."""

    def skip_dashboard(node: Any, **_: Any) -> None:
        node._webui_url = None

    settings = {"RAY_USAGE_STATS_ENABLED": "0", ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0"}
    with (
        patch.dict(os.environ, settings),
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        # Even with the dashboard and statistics off, its process asks the clouds' metadata hosts.
        patch.object(Node, "start_api_server", skip_dashboard),
    ):
        yield


def _connect() -> None:
    """Ray stays up until the process ends, so that a sweep starts it once."""
    if ray.is_initialized():
        return
    log.info("Starting Ray")
    if os.environ.get("RAY_ADDRESS"):
        ray.init(logging_level=logging.ERROR, log_to_driver=False)
        return
    # Ray would give its workers a low priority, and on a busy machine they would starve.
    with loopback_only(), patch.dict(os.environ, RAY_worker_niceness="0"):
        ray.init(
            address="local",
            include_dashboard=False,
            logging_level=logging.ERROR,
            log_to_driver=False,
        )


def worker_resources(nodes: Sequence[Record], workers: int, device: str | None) -> Record:
    """One GPU each, or else the largest equal share of the cores that the nodes can place."""
    gpus = int(sum(node.get("GPU", 0) for node in nodes))
    if device == "cuda" or (device is None and gpus):
        if gpus < workers:
            raise InputError(
                f"Each of {workers} workers needs a GPU, and Ray has {gpus}. "
                "Use fewer --workers, or --device cpu."
            )
        return {"num_gpus": 1, "num_cpus": 0}
    cores = [int(node.get("CPU", 0)) for node in nodes]
    if not any(cores):
        raise InputError("The Ray cluster has no cores to give. Start a node with --num-cpus.")
    fitting = [
        share for share in range(1, max(cores) + 1) if sum(c // share for c in cores) >= workers
    ]
    # Ray cannot split one worker's fraction over two cores, hence whole workers per core.
    per_core = -(-workers // sum(cores))
    return {"num_cpus": max(fitting, default=int(1000 / per_core) / 1000)}


class RayEngine:
    def __init__(self, source: ModelSource) -> None:
        self.source = source
        options, own = source.options, source.adapter or source.base
        count = options.workers or 1
        with _explained():
            _connect()
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        resources = worker_resources(nodes, count, options.device)
        device = "cuda" if "num_gpus" in resources else "cpu"
        name = own.name if own.commit else str(own.folder / (own.gguf_file or ""))
        # Workers get token ids, so they need no tokenizer; the commit pins what they load.
        theirs = replace(options, device=device, revision=own.commit, tokenizer=None, workers=None)
        actor: Any = ray.remote(max_restarts=RETRIES, max_task_retries=RETRIES, **resources)(
            _Worker
        )
        threads = max(1, int(resources["num_cpus"]))
        self._actors = [
            actor.remote(rank, name, not own.commit, theirs, threads) for rank in range(count)
        ]
        self._budget = options.batch_tokens or (
            CPU_BATCH_TOKENS if device == "cpu" else GPU_BATCH_TOKENS
        )
        self._scored = [0] * count
        self._path_counts: Counter[str] = Counter()

    @cached_property
    def _identity(self) -> Record:
        log.info("Waiting for %d workers", len(self._actors))
        with _explained():
            identities: list[Record] = ray.get([actor.identity.remote() for actor in self._actors])
        expected = {**identities[0], "weights": self.source.weights}
        for identity in identities:
            if differing := [key for key in expected if identity[key] != expected[key]]:
                raise InputError(
                    f"The nodes differ in {' and '.join(differing)} for {self.source.name}. "
                    "Give every node the same files and versions."
                )
        return expected

    def identity(self) -> Record:
        """Waits for the workers, and checks that they agree."""
        return self._identity

    def score(self, requests: Sequence[TokenRequest]) -> Iterator[list[Score]]:
        shards = contiguous_shards(requests, len(self._actors), BATCHES_PER_SHARD * self._budget)
        with _explained():
            for rank, scores, paths in ActorPool(self._actors).map_unordered(
                lambda actor, shard: actor.score.remote(
                    {index: requests[index] for index in shard}
                ),
                shards,
            ):
                self._scored[rank] += len(scores)
                self._path_counts += paths
                yield scores

    def describe(self) -> Record:
        reported = {key: self._identity[key] for key in ("device", "weights")}
        return {
            **self.source.describe(),
            "dtype": self._identity["dtype"],
            "device": reported["device"],
            "paths": dict(self._path_counts),
            "workers": [{**reported, "requests": scored} for scored in self._scored],
        }

    def close(self) -> None:
        for actor in self._actors:
            ray.kill(actor)
