"""Start Ray or join it, and share its cores and GPUs among workers."""

import importlib
import logging
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import ray
import torch
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from zseval.errors import InputError, ZsevalError, first_line
from zseval.patches import environment, replaced

log = logging.getLogger(__name__)

_APPLE_GPU = re.compile(r"accelerator_type:(apple|M\d(?!\d))", re.IGNORECASE)


def _private(module: str, name: str) -> Any:
    """One of Ray's private names, or None if this version of Ray lacks it."""
    try:
        return getattr(importlib.import_module(f"ray._private.{module}"), name)
    except (ImportError, AttributeError):
        return None


@contextmanager
def loopback_only() -> Iterator[None]:
    """A Ray that starts in here listens on loopback alone, and contacts no other machine.

    Ray has no public switch for either, so one that lacks these private names is not started.
    """
    node_class = _private("node", "Node")
    cluster_variable = _private("ray_constants", "ENABLE_RAY_CLUSTERS_ENV_VAR")
    has_switch = _private("ray_constants", "ENABLE_RAY_CLUSTER") is not None
    if not (has_switch and cluster_variable and hasattr(node_class, "start_api_server")):
        raise ZsevalError(
            f"zseval cannot keep Ray {ray.__version__} off the network, so it does not start one. "
            "Start Ray yourself with `ray start --head`, and set RAY_ADDRESS."
        )

    def skip_dashboard(node: Any, **_: Any) -> None:
        node._webui_url = None

    constants = importlib.import_module("ray._private.ray_constants")
    with (
        environment({"RAY_USAGE_STATS_ENABLED": "0", cluster_variable: "0"}),
        replaced(constants, "ENABLE_RAY_CLUSTER", False),
        # Even with the dashboard and statistics off, its process asks the clouds' metadata hosts.
        replaced(node_class, "start_api_server", skip_dashboard),
    ):
        yield


def connect() -> None:
    """Join or start Ray. It stays up until the process ends, so a sweep starts it once."""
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


def _gpu_count(resources: Mapping[str, float]) -> int:
    """A node's GPUs. Ray lists Apple's Metal as one, but it is no CUDA device."""
    if any(_APPLE_GPU.match(name) for name in resources):
        return 0
    return int(resources.get("GPU", 0))


def _cuda_fault() -> str | None:
    """Why torch cannot compute on this process's GPU, or None if it can."""
    try:
        torch.ones(1, device="cuda").sum().item()
    except (AssertionError, RuntimeError) as error:  # a build without CUDA gives the first
        return first_line(error)
    return None


def _cuda_faults(gpu_nodes: Sequence[Mapping[str, Any]]) -> list[str]:
    """Try a GPU on each node, and describe each failure."""
    try_gpu: Any = ray.remote(num_gpus=1, num_cpus=0)(_cuda_fault)
    trials = []
    for node in gpu_nodes:
        on_this_node = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        trials.append(try_gpu.options(scheduling_strategy=on_this_node).remote())
    return [
        f"torch cannot use the GPU that Ray counts on {node['NodeManagerAddress']} ({fault})"
        for node, fault in zip(gpu_nodes, ray.get(trials), strict=True)
        if fault
    ]


def worker_device(nodes: Sequence[Mapping[str, Any]], asked_device: str | None) -> str:
    """Choose cuda or cpu for the workers, given the entries of `ray.nodes()`.

    Ray counts the GPUs that the driver shows, even where torch was built without CUDA.
    """
    gpu_nodes = [node for node in nodes if _gpu_count(node["Resources"])]
    if asked_device == "cpu" or not gpu_nodes:
        return asked_device or "cpu"
    log.info("Checking Ray's GPUs")
    faults = _cuda_faults(gpu_nodes)
    if not faults:
        return "cuda"
    if asked_device is None and len(faults) == len(gpu_nodes):
        log.warning("The workers use the CPU, because %s.", faults[0])
        return "cpu"
    raise InputError(
        f"The workers cannot start, because {faults[0]}. Install a torch that can, or use "
        "--device cpu."
    )


def worker_resources(
    nodes: Sequence[Mapping[str, float]], workers: int, device: str
) -> dict[str, float]:
    """What each worker asks of Ray: one GPU, or the largest equal share of the cores."""
    if device == "cuda":
        gpus = sum(_gpu_count(node) for node in nodes)
        if gpus < workers:
            raise InputError(
                f"--workers {workers} needs a GPU for each worker, and Ray has {gpus}. "
                "Use fewer --workers, or --device cpu."
            )
        return {"num_gpus": 1, "num_cpus": 0}

    cores_by_node = [int(node.get("CPU", 0)) for node in nodes]
    if not any(cores_by_node):
        raise InputError("The Ray cluster has no cores to give. Start a node with --num-cpus.")
    for share in range(max(cores_by_node), 0, -1):
        workers_that_fit = sum(cores // share for cores in cores_by_node)
        if workers_that_fit >= workers:
            return {"num_cpus": share}
    # There are more workers than cores. Ray cannot split one worker's share over two cores, so
    # each core takes a whole number of workers. The share is rounded down so that they fit.
    workers_per_core = math.ceil(workers / sum(cores_by_node))
    return {"num_cpus": math.floor(1000 / workers_per_core) / 1000}
