"""Time the engine on a CPU with all of its tuning, and without each trick in turn.

Each variant scores the same requests in a process of its own, from loaded model to scores. They
take turns, so that a shared machine's changes of speed fall on all alike.
"""

import argparse
import multiprocessing
import os
import signal
import statistics
import sys
from unittest.mock import patch

from perf.shared.measurements import (
    MODELS,
    hardware,
    note,
    peak_gigabytes,
    print_row,
    print_table,
    timed,
)
from perf.shared.shapes import load
from perf.timings.speed import request_groups
from zseval.backends.local.cpu import kernels, lanes, onednn, process
from zseval.backends.scorers import live_scorer
from zseval.settings import ModelSettings

TURN = 0.5  # seconds
ALL_TRICKS = "nothing"
# What each variant goes without, and the patch that takes it away.
WITHOUT = {
    "nothing, again": None,  # its gain is the noise
    "oneDNN": patch.object(onednn, "onednn_lead", lambda: 0),
    "the shorter GELU": patch.object(kernels, "NewGELUActivation", None),
    "short chunks": patch.object(kernels, "forward_with_short_chunks", lambda _: None),
    "two lanes": patch.object(lanes, "are_possible", lambda _: False),
    "huge pages": patch.object(process, "_use_huge_pages", lambda: None),
    "kept memory": patch.object(process, "_keep_freed_memory", lambda: None),
}


def score_in_turns(tricks, name, settings, parent):
    """Get ready to score without some tricks, and then wait for a turn."""
    for trick in tricks.split("+"):
        if removal := WITHOUT.get(trick):
            removal.start()
    process.tune_process()  # as the command line does
    groups = request_groups(settings)
    model, tokenizer = load(name, settings)
    os.kill(os.getpid(), signal.SIGSTOP)
    with live_scorer(model, ModelSettings(tokenizer=tokenizer)) as scorer:
        scorer.score(groups, progress=False)
    parent.send(peak_gigabytes())


class Variant:
    """One variant's process, which runs only during its turns."""

    def __init__(self, tricks, name, settings):
        self.seconds = 0.0
        self.gigabytes = None  # known once it has scored
        self._pipe, child = multiprocessing.Pipe(duplex=False)
        self._process = multiprocessing.get_context("spawn").Process(
            target=score_in_turns, args=(tricks, name, settings, child)
        )
        self._process.start()

    def wait_until_ready(self):
        _, status = os.waitpid(self._process.pid, os.WUNTRACED)
        if not os.WIFSTOPPED(status):
            sys.exit("A variant failed, as shown above.")

    def take_turn(self):
        os.kill(self._process.pid, signal.SIGCONT)
        seconds, is_done = timed(self._pipe.poll, TURN)
        self.seconds += seconds
        if is_done:
            self.gigabytes = self._pipe.recv()
            self._process.join()
        else:
            os.kill(self._process.pid, signal.SIGSTOP)

    def end(self):
        self._process.kill()
        self._process.join()


def race(name, settings):
    """Let the variants take turns until each has scored the model."""
    variants = {}
    try:
        for tricks in [ALL_TRICKS, *settings.without]:
            variants[tricks] = Variant(tricks, name, settings)
        for variant in variants.values():
            variant.wait_until_ready()
        while running := [variant for variant in variants.values() if not variant.gigabytes]:
            for variant in running:
                variant.take_turn()
    finally:
        for variant in variants.values():
            variant.end()
    note(name, *(f"{variant.seconds:.2f} s" for variant in variants.values()))
    return variants


def print_gains(name, settings):
    races = [race(name, settings) for _ in range(settings.repeats)]
    for tricks in races[0]:
        seconds = statistics.median(variants[tricks].seconds for variants in races)
        # Take each ratio within a race, since the machine's speed differs from one to the next.
        ratio = statistics.median(
            variants[tricks].seconds / variants[ALL_TRICKS].seconds for variants in races
        )
        gigabytes = max(variants[tricks].gigabytes for variants in races)
        print_row([name, tricks, f"{seconds:.1f} s", f"{ratio - 1:+.1%}", f"{gigabytes:.1f} GB"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help="as for speed.py")
    parser.add_argument(
        "--without", nargs="+", default=list(WITHOUT), help=f"{list(WITHOUT)}; + joins two"
    )
    parser.add_argument("--share", type=float, default=0.02, help="of each benchmark's items")
    parser.add_argument("-b", "--benchmark", help="in place of the paper's study")
    parser.add_argument("--limit", type=int, default=100, help="the first items of that benchmark")
    parser.add_argument("--repeats", type=int, default=1, help="the table gives the medians")
    parser.add_argument("--data-dir")
    parser.set_defaults(device="cpu", dtype="float32", seed=0, counts=None)
    settings = parser.parse_args()
    for tricks in settings.without:
        if not set(tricks.split("+")) <= set(WITHOUT):
            parser.error(f"{tricks!r} names no trick")
    print(f"{hardware('cpu')}; medians of {settings.repeats}\n")
    print_table(["Model", "Without", "Time", "Slower by", "Peak memory"])
    for name in settings.models:
        print_gains(name, settings)


if __name__ == "__main__":
    main()
