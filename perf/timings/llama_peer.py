"""Time zseval beside `llama-perplexity --hellaswag`, on the same weights, items and threads.

llama.cpp also computes an item's context once. Both sides have float32 weights, and both times run
from loaded model to scores. llama.cpp gets the fastest of a few settings.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

from perf.shared.llama_files import write_gguf
from perf.shared.measurements import SMOL, hardware, in_new_process, note, print_table
from perf.shared.shapes import load
from perf.timings.speed import request_groups, time_zseval

# A batch holds as many items as have room among its sequences, at four for each.
LLAMA_SETTINGS = (
    ("--parallel", "4", "--ctx-size", "512"),
    ("--parallel", "32", "--ctx-size", "2048"),
    ("--parallel", "32", "--ctx-size", "2048", "--flash-attn", "off"),
)


def write_items(groups, path):
    """Write llama.cpp's six lines for each item: the context, the answer and four endings."""
    lines = []
    for group in groups:
        endings = [request.continuation.removeprefix(" ") for request in group.requests]
        any_answer = "0"  # only the time is read
        lines += [group.requests[0].context, any_answer, *endings]
    path.write_text("\n".join(lines), "utf-8")


def time_llama_cpp(command):
    """Give the seconds from its reading of the items to its last result."""
    started = finished = None
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        for line in process.stdout:
            if "tasks from prompt" in line:
                started = time.perf_counter()
            elif started and line[:1].isdigit() and "%" in line:
                finished = time.perf_counter()
    if process.returncode != 0 or finished is None:
        sys.exit(f"This failed: {' '.join(command)}")
    return finished - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=SMOL)
    parser.add_argument("--limit", type=int, default=100, help="HellaSwag's first items")
    parser.add_argument("--data-dir")
    parser.set_defaults(device="cpu", dtype="float32", benchmark="hellaswag", no_onednn=False)
    settings = parser.parse_args()
    groups = request_groups(settings)

    timings = []
    with tempfile.TemporaryDirectory() as folder:
        weights_file, items_file = Path(folder, "model.gguf"), Path(folder, "items.txt")
        write_gguf(*load(settings.model, settings), weights_file)
        write_items(groups, items_file)
        command = ["llama-perplexity", "--offline", "-m", str(weights_file), "-f", str(items_file)]
        command += ["--hellaswag", "--hellaswag-tasks", str(len(groups))]
        command += ["--threads", str(torch.get_num_threads())]
        for options in LLAMA_SETTINGS:
            timings.append(time_llama_cpp([*command, *options]))
            note(*options, f"{timings[-1]:.1f} s")
    their_seconds = min(timings)
    our_seconds = in_new_process(time_zseval, settings.model, groups, settings)["seconds"]

    print(f"{hardware('cpu')}\n")
    times = [f"{their_seconds:.1f} s", f"{our_seconds:.1f} s", f"{their_seconds / our_seconds:.1f}"]
    print_table(["Model", "llama.cpp", "zseval", "Ratio"], [[settings.model, *times]])


if __name__ == "__main__":
    main()
