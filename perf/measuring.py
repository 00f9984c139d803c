"""What the scripts here share: a fresh process per timing, and the machine's description."""

import multiprocessing
import os
import platform
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from importlib import metadata
from pathlib import Path

import torch

# The benchmarks' files must be on disk already: no script here may reach a data set's address.
os.environ.update(ZSEVAL_DATA_HOSTS="", HF_DATASETS_OFFLINE="1")

GPT2, FLAN, SMOL = MODELS = (
    "openai-community/gpt2",
    "google/flan-t5-small",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
)


def in_new_process(function, *arguments):
    """So that one side's warm-up and memory never count for the other."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def timed(function, *arguments):
    start = time.perf_counter()
    result = function(*arguments)
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start, result


def peak_gigabytes():
    if torch.cuda.is_initialized():
        return torch.cuda.max_memory_allocated() / 1e9
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def hardware(device):
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    processor = f"{(names or [platform.processor()])[0]}, {torch.get_num_threads()} threads"
    versions = ", ".join(f"{n} {metadata.version(n)}" for n in ("torch", "transformers", "lm_eval"))
    return f"{processor if device == 'cpu' else torch.cuda.get_device_name()}; {versions}"


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |", flush=True)
