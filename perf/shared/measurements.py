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

# The benchmarks' files must be on disk already, unless whoever runs a script allows downloads.
os.environ.setdefault("ZSEVAL_DATA_HOSTS", "")
os.environ.setdefault("HF_DATASETS_OFFLINE", "1")

GPT2 = "openai-community/gpt2"
FLAN = "google/flan-t5-small"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODELS = (GPT2, FLAN, SMOL)


def in_new_process(function, *arguments):
    """Call a function in a new process, so that no warm-up or memory counts for another call."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def timed(function, *arguments):
    """Call a function, and give the seconds that it took and its result."""
    start = time.perf_counter()
    result = function(*arguments)
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start, result


def peak_gigabytes():
    if torch.cuda.is_initialized():
        return torch.cuda.max_memory_allocated() / 1e9
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit / 1e9


def largest_gap(first_scores, second_scores):
    pairs = zip(first_scores, second_scores, strict=True)
    return max(abs(first - second) for first, second in pairs)


def _processor_name():
    cpuinfo = Path("/proc/cpuinfo")
    if cpuinfo.exists():
        for line in cpuinfo.read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(": ")[2]
    return platform.processor()


def hardware(device):
    """Describe the device and the libraries' versions."""
    if device == "cpu":
        description = f"{_processor_name()}, {torch.get_num_threads()} threads"
    else:
        description = torch.cuda.get_device_name()
    libraries = ("torch", "transformers", "lm_eval")
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in libraries)
    return f"{description}; {versions}"


def print_row(row):
    print(f"| {' | '.join(row)} |", flush=True)


def print_table(header, rows=()):
    """Print a table in Markdown. `print_row` can add to it as results come in."""
    print_row(header)
    print_row(["---"] * len(header))
    for row in rows:
        print_row(row)


def note(*parts):
    """Show progress, apart from the table."""
    print(*parts, file=sys.stderr, flush=True)
