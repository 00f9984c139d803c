"""The back end of Ray workers. They only score; the driver keeps the cache and the run."""

import logging
import math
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

from zseval.backends.cluster import connect, worker_resources
from zseval.backends.local.cpu.process import tune_process
from zseval.backends.local.runner import CPU_BATCH_TOKENS, GPU_BATCH_TOKENS, Runner
from zseval.errors import InputError, ZsevalError, first_line
from zseval.models.loader import load_model
from zseval.models.source import ModelSource
from zseval.names import in_words
from zseval.scoring.backend import Work
from zseval.scoring.prefixes import token_costs
from zseval.settings import ModelSettings
from zseval.types import Score, TokenRequest

log = logging.getLogger(__name__)

BATCHES_PER_SHARD = 8
RETRIES = 3


def contiguous_shards(
    requests: Sequence[TokenRequest], workers: int, tokens: int, is_encoder_decoder: bool = False
) -> list[list[int]]:
    """Cut the sorted requests into ranges of about `tokens`, and at least one per worker."""
    order = sorted(range(len(requests)), key=requests.__getitem__)
    spent = np.cumsum(np.array(token_costs(requests, is_encoder_decoder))[order])
    # Several per worker, so that none waits long for the slowest.
    shards = max(4 * workers, math.ceil(spent[-1] / tokens))
    cuts = np.searchsorted(spent, np.linspace(0, spent[-1], shards + 1)[1:-1], side="right")
    return [shard.tolist() for shard in np.split(np.array(order), cuts) if len(shard)]


class _Worker:
    """Loads the model on first use, so that a worker which Ray restarts does so too."""

    def __init__(
        self, rank: int, name: str, on_disk: bool, settings: ModelSettings, threads: int
    ) -> None:
        self.rank, self.name, self.on_disk, self.settings = rank, name, on_disk, settings
        self.device = settings.device or "cpu"
        tune_process()
        torch.set_num_threads(threads)

    @cached_property
    def source(self) -> ModelSource:
        if self.on_disk and not Path(self.name).exists():
            raise InputError(
                f"The worker on {ray.util.get_node_ip_address()} cannot see {self.name}. Put the "
                "model at that path on every node, or use a Hub id."
            )
        return ModelSource(self.name, self.settings)

    @cached_property
    def runner(self) -> Runner:
        model = load_model(self.source, self.device, self.source.dtype_on(self.device))
        return Runner(model, self.settings.batch_tokens)

    def cache_key(self) -> dict[str, str]:
        return self.source.cache_key(self.device)

    def score(self, shard: dict[int, TokenRequest]) -> tuple[int, list[Score], Work]:
        indices, self.runner.work = list(shard), Work()
        batches = self.runner.score(list(shard.values()))
        scores = [
            score._replace(index=indices[score.index]) for batch in batches for score in batch
        ]
        return self.rank, scores, self.runner.work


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


class RayBackend:
    def __init__(self, source: ModelSource) -> None:
        settings, own = source.settings, source.adapter or source.base
        count = settings.workers or 1
        with _explained():
            connect()
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        resources = worker_resources(nodes, count, settings.device)
        device = "cuda" if "num_gpus" in resources else "cpu"
        info = source.info(device)
        name = own.name if own.commit else str(own.folder / (own.gguf_file or ""))
        # Workers get token ids, so they need no tokenizer; the commit pins what they load.
        theirs = replace(settings, device=device, revision=own.commit, tokenizer=None, workers=None)
        remote: Any = ray.remote(max_restarts=RETRIES, max_task_retries=RETRIES, **resources)
        threads = max(1, int(resources["num_cpus"]))
        actor = remote(_Worker)
        self._actors = [
            actor.remote(rank, name, not own.commit, theirs, threads) for rank in range(count)
        ]
        self._budget = settings.batch_tokens or (
            CPU_BATCH_TOKENS if device == "cpu" else GPU_BATCH_TOKENS
        )
        self.work = Work(
            workers=[
                {"device": device, "weights": source.weights, "requests": 0} for _ in range(count)
            ]
        )
        try:
            self.info = replace(info, cache_key=self._agreed_key(source))
        except BaseException:
            self.close()
            raise

    def _agreed_key(self, source: ModelSource) -> dict[str, str]:
        """Waits for the workers, and checks that they would give the same scores."""
        log.info("Waiting for %d workers", len(self._actors))
        with _explained():
            keys: list[dict[str, str]] = ray.get([a.cache_key.remote() for a in self._actors])
        expected = {**keys[0], "weights": source.weights}
        for key in keys:
            if differing := [part for part in expected if key[part] != expected[part]]:
                raise InputError(
                    f"The nodes differ in {in_words(differing)} for {source.name}. "
                    "Give every node the same files and versions."
                )
        return expected

    def score(self, requests: Sequence[TokenRequest]) -> Iterator[list[Score]]:
        shards = contiguous_shards(
            requests,
            len(self._actors),
            BATCHES_PER_SHARD * self._budget,
            self.info.is_encoder_decoder,
        )
        with _explained():
            for rank, scores, work in ActorPool(self._actors).map_unordered(
                lambda actor, shard: actor.score.remote(
                    {index: requests[index] for index in shard}
                ),
                shards,
            ):
                self.work.workers[rank]["requests"] += len(scores)
                self.work.paths += work.paths
                self.work.tokens += work.tokens
                self.work.kernels |= work.kernels
                yield scores

    def close(self) -> None:
        for actor in self._actors:
            ray.kill(actor)
