"""Time this tree's engine against an earlier commit's, on the paper's requests.

Each side runs its own `speed.py` in a new process, from loaded model and rendered requests to
scores. The two take turns, so that a shared machine's changes of speed fall on both alike.
"""

import argparse
import importlib
import multiprocessing
import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from measurements import (
    MODELS,
    hardware,
    largest_gap,
    note,
    peak_gigabytes,
    print_row,
    print_table,
    timed,
)

ROOT = Path(__file__).resolve().parents[1]
TURN = 0.5  # seconds


def score_in_turns(tree, name, settings, parent):
    """Run a tree's `time_zseval`, but stop where its clock would start, and wait for a turn."""
    sys.path[:0] = [str(tree / "src"), str(tree / "perf")]
    speed = importlib.import_module("speed")
    groups = speed.request_groups(settings)

    def clocked_by_parent(score):
        speed.timed = timed
        os.kill(os.getpid(), signal.SIGSTOP)
        _, scores = score()
        parent.send({"scores": scores, "memory": peak_gigabytes()})
        sys.exit()

    speed.request_groups = lambda _: groups
    speed.timed = clocked_by_parent
    speed.time_zseval(name, groups, settings)


class Side:
    """One tree's process, which runs only during its turns."""

    def __init__(self, tree, name, settings):
        self.seconds = 0.0
        self.result = None
        self._pipe, child = multiprocessing.Pipe(duplex=False)
        self._process = multiprocessing.get_context("spawn").Process(
            target=score_in_turns, args=(tree, name, settings, child)
        )
        self._process.start()
        _, status = os.waitpid(self._process.pid, os.WUNTRACED)
        if not os.WIFSTOPPED(status):
            sys.exit(f"The perf/speed.py in {tree} failed, as shown above.")

    def take_turn(self):
        os.kill(self._process.pid, signal.SIGCONT)
        seconds, is_done = timed(self._pipe.poll, TURN)
        self.seconds += seconds
        if is_done:
            self.result = self._pipe.recv()
            self._process.join()
        else:
            os.kill(self._process.pid, signal.SIGSTOP)

    def end(self):
        self._process.kill()
        self._process.join()


def race(trees, name, settings):
    """Let the trees take turns until each has scored the model."""
    sides = []
    try:
        for tree in trees:
            sides.append(Side(tree, name, settings))
        while running := [side for side in sides if not side.result]:
            for side in running:
                side.take_turn()
    finally:
        for side in sides:
            side.end()
    note(name, *(f"{side.seconds:.1f} s" for side in sides))
    return sides


def compare(earlier_tree, name, settings):
    """Race both trees on one model, and give its row of the table."""
    races = [race([earlier_tree, ROOT], name, settings) for _ in range(settings.repeats)]
    old_seconds = statistics.median(old.seconds for old, _ in races)
    new_seconds = statistics.median(new.seconds for _, new in races)
    # Take each ratio within a race, since the machine's speed differs from one race to the next.
    ratio = statistics.median(old.seconds / new.seconds for old, new in races)
    old_memory = max(old.result["memory"] for old, _ in races)
    new_memory = max(new.result["memory"] for _, new in races)
    old_scores, new_scores = (side.result["scores"] for side in races[0])
    return [
        name,
        f"{len(new_scores):,}",
        f"{old_seconds:.1f} s",
        f"{new_seconds:.1f} s",
        f"{ratio:.3f}",
        f"{old_memory:.1f} GB / {new_memory:.1f} GB",
        f"{largest_gap(old_scores, new_scores):.4f}",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("models", nargs="*", default=MODELS, help="Hub ids")
    parser.add_argument("--share", type=float, default=0.05, help="of each benchmark's items")
    parser.add_argument("--repeats", type=int, default=3, help="the table gives the medians")
    parser.add_argument("--data-dir")
    parser.set_defaults(
        device="cpu", dtype="float32", seed=0, no_onednn=False, benchmark=None, counts=None
    )
    settings = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        archive = Path(scratch, "earlier.tar")
        subprocess.run(["git", "archive", "-o", archive, settings.commit], cwd=ROOT, check=True)
        shutil.unpack_archive(archive, scratch)
        print(f"{hardware('cpu')}; medians of {settings.repeats}\n")
        header = ["Model", "Requests", settings.commit, "This tree", "Ratio"]
        print_table([*header, "Peak memory", "Largest gap"])
        for name in settings.models:
            print_row(compare(Path(scratch), name, settings))


if __name__ == "__main__":
    main()
