"""Time `zseval run` from its start until its first batch is scored, and importing torch alone.

To time another version beside this one, put that version's `src` on PYTHONPATH.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile

from perf.shared.measurements import hardware, print_table, timed

# The progress bar hears of each batch, once it has passed its check.
UNTIL_THE_FIRST_BATCH = """
import os
from zseval.scoring.progress import Progress
Progress.advance = lambda *_: os._exit(42)
from zseval.cli.main import main
main()
"""
ONLY_TORCH = "import os, torch; os._exit(42)"


def seconds_of(script, *arguments, repeats):
    def run():
        ended = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True)
        if ended.returncode != 42:
            sys.exit(f"It did not get that far:\n{ended.stderr.decode()}")

    return statistics.median(timed(run)[0] for _ in range(repeats))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="distilbert/distilgpt2")
    parser.add_argument("--repeats", type=int, default=5, help="the table gives the medians")
    settings = parser.parse_args()
    with tempfile.TemporaryDirectory() as out:
        command = ["run", settings.model, "-b", "sample:copa", "--limit=1", "--no-cache"]
        whole = seconds_of(UNTIL_THE_FIRST_BATCH, *command, "--out", out, repeats=settings.repeats)
    of_torch = seconds_of(ONLY_TORCH, repeats=settings.repeats)
    print(f"{hardware('cpu')}\n")
    row = [f"{seconds:.1f} s" for seconds in (whole, of_torch, whole - of_torch)]
    print_table(["To the first batch", "Importing torch", "The rest"], [row])


if __name__ == "__main__":
    main()
