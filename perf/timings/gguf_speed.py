"""Time whole commands on a Q4_K_M file beside llama-perplexity's, with their memory and disk.

For the divergence, each side first scores the F16 file, and then the Q4_K_M file against that.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import psutil

from perf.shared.llama_files import quantised_files, write_wikitext
from perf.shared.measurements import SMOL, hardware, print_row, print_table
from perf.timings.llama_peer import LLAMA_SETTINGS, write_items
from perf.timings.speed import request_groups


def measured(command, folder):
    """Run a command. Give its seconds, and its peak gigabytes with those of its children."""
    environment = os.environ | {"ZSEVAL_HOME": str(folder / "cache")}
    silent = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    peak = 0
    start = time.perf_counter()
    with psutil.Popen(list(map(str, command)), env=environment, **silent) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            time.sleep(0.2)
    if process.returncode != 0:
        sys.exit(f"This failed: {command}")
    return time.perf_counter() - start, peak / 1e9


def megabytes(path):
    files = [path] if path.is_file() else path.rglob("*")
    return sum(file.stat().st_size for file in files) / 1e6


def show(job, tool, figures, disk=""):
    seconds, gigabytes = figures
    print_row([job, tool, f"{seconds:.1f} s", f"{gigabytes:.2f} GB", disk])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chunks", type=int, default=20)
    parser.add_argument("--limit", type=int, default=100, help="HellaSwag's first items")
    parser.add_argument("--out", type=Path, required=True, help="for the GGUF files")
    parser.add_argument("--data-dir")
    settings = parser.parse_args()
    base, quantised = quantised_files(SMOL, settings.out, ("F16", "Q4_K_M"))
    ours = [sys.executable, "-m", "zseval", "run"]
    ours += ["--data-dir", settings.data_dir] if settings.data_dir else []
    theirs = ["llama-perplexity", "--offline"]

    print(f"{hardware('cpu')}\n")
    print_table(["Job", "Tool", "Time", "Peak memory", "Disk"])
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        logits = folder / "logits.bin"
        chunks = ["-f", write_wikitext(folder, settings.data_dir), "--chunks", settings.chunks]
        chunks += ["--kl-divergence-base", logits]
        figures = measured([*theirs, "-m", base, *chunks], folder)
        show("The base", "llama-perplexity", figures, f"{megabytes(logits):.0f} MB")
        asked = ["-b", "wikitext-chunks", "--kl", "--limit", settings.chunks]
        figures = measured([*ours, base, *asked, "--out", folder / "base"], folder)
        sketch, cache = megabytes(folder / "base/sketch.parquet"), megabytes(folder / "cache")
        disk = f"{sketch:.1f} MB of {megabytes(folder / 'base'):.1f}, and {cache:.1f} cached"
        show("The base", "zseval", figures, disk)

        figures = measured([*theirs, "-m", quantised, *chunks, "--kl-divergence"], folder)
        show("KL divergence", "llama-perplexity", figures)
        asked = ["--against", folder / "base", "--out", folder / "quantised"]
        show("KL divergence", "zseval", measured([*ours, quantised, *asked], folder))

        items = folder / "items.txt"
        write_items(request_groups(SimpleNamespace(**vars(settings), benchmark="hellaswag")), items)
        asked = ["-m", quantised, "-f", items, "--hellaswag", "--hellaswag-tasks", settings.limit]
        fastest = min(measured([*theirs, *asked, *options], folder) for options in LLAMA_SETTINGS)
        show("HellaSwag", "llama-perplexity", fastest)
        asked = ["--suite", "commonsense", "-b", "hellaswag", "--limit", settings.limit]
        figures = measured([*ours, quantised, *asked, "--out", folder / "hellaswag"], folder)
        show("HellaSwag", "zseval", figures)


if __name__ == "__main__":
    main()
