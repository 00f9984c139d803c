"""Start Ray or join it, and share its cores and GPUs among workers."""

import importlib
import logging
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import ray

from zseval.errors import InputError, ZsevalError
from zseval.patches import environment, replaced

log = logging.getLogger(__name__)

_APPLE_GPU = re.compile(r"accelerator_type:(apple|M\d(?!\d))", re.IGNORECASE)


def _private(module: str, name: str) -> Any:
    try:
        return getattr(importlib.import_module(f"ray._private.{module}"), name)
    except (ImportError, AttributeError):
        return None


@contextmanager
def loopback_only() -> Iterator[None]:
    """A Ray that starts in here listens on loopback alone, and contacts no other machine.

    Ray has no public switch for either, so one that lacks these private names is not started.
    """
    node, variable = (
        _private("node", "Node"),
        _private("ray_constants", "ENABLE_RAY_CLUSTERS_ENV_VAR"),
    )
    has_switch = _private("ray_constants", "ENABLE_RAY_CLUSTER") is not None
    if not (has_switch and variable and hasattr(node, "start_api_server")):
        raise ZsevalError(
            f"zseval cannot keep Ray {ray.__version__} off the network, so it does not start one. "
            "Start Ray yourself with `ray start --head`, and set RAY_ADDRESS."
        )

    def skip_dashboard(node: Any, **_: Any) -> None:
        node._webui_url = None

    constants = importlib.import_module("ray._private.ray_constants")
    with (
        environment({"RAY_USAGE_STATS_ENABLED": "0", variable: "0"}),
        replaced(constants, "ENABLE_RAY_CLUSTER", False),
        # Even with the dashboard and statistics off, its process asks the clouds' metadata hosts.
        replaced(node, "start_api_server", skip_dashboard),
    ):
        yield


def connect() -> None:
    """Ray stays up until the process ends, so that a sweep starts it once."""
    if ray.is_initialized():
        return
    log.info("Starting Ray")
    if os.environ.get("RAY_ADDRESS"):
        ray.init(logging_level=logging.ERROR, log_to_driver=False)
        return
    # Ray would give its workers a low priority, and on a busy machine they would starve.
    with loopback_only(), environment({"RAY_worker_niceness": "0"}):
        ray.init(
            address="local",
            include_dashboard=False,
            logging_level=logging.ERROR,
            log_to_driver=False,
        )


def worker_resources(
    nodes: Sequence[Mapping[str, float]], workers: int, device: str | None
) -> dict[str, float]:
    """One GPU each, or else the largest equal share of the cores that the nodes can place."""
    # Ray lists Apple's Metal as a GPU, which is no CUDA device.
    gpus = int(sum(n.get("GPU", 0) for n in nodes if not any(map(_APPLE_GPU.match, n))))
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
