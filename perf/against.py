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

from measuring import MODELS, hardware, peak_gigabytes, print_table, timed

ROOT = Path(__file__).resolve().parents[1]
TURN = 0.5  # seconds


def score_in_turns(tree, name, settings, parent):
    sys.path[:0] = [str(tree / "src"), str(tree / "perf")]
    speed = importlib.import_module("speed")
    groups = speed.request_groups(settings)

    def clocked_by_parent(score):
        speed.timed = timed
        os.kill(os.getpid(), signal.SIGSTOP)
        _, scores = score()
        parent.send({"scores": scores, "memory": peak_gigabytes()})
        sys.exit()

    speed.request_groups, speed.timed = lambda _: groups, clocked_by_parent
    speed.time_zseval(name, groups, settings)


class Side:
    def __init__(self, tree, name, settings):
        self.seconds, self.result = 0.0, None
        self._pipe, child = multiprocessing.Pipe(duplex=False)
        self._process = multiprocessing.get_context("spawn").Process(
            target=score_in_turns, args=(tree, name, settings, child)
        )
        self._process.start()
        if not os.WIFSTOPPED(os.waitpid(self._process.pid, os.WUNTRACED)[1]):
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
    sides = []
    try:
        sides.extend(Side(tree, name, settings) for tree in trees)
        while running := [side for side in sides if not side.result]:
            for side in running:
                side.take_turn()
    finally:
        for side in sides:
            side.end()
    print(name, *(f"{side.seconds:.1f} s" for side in sides), file=sys.stderr, flush=True)
    return sides


def compare(earlier, name, settings):
    races = [race([earlier, ROOT], name, settings) for _ in range(settings.repeats)]
    sides = list(zip(*races, strict=True))
    old, new = (statistics.median(run.seconds for run in side) for side in sides)
    # Within a race, since the machine's speed differs from one race to the next.
    ratio = statistics.median(first.seconds / second.seconds for first, second in races)
    pairs = list(zip(*(side.result["scores"] for side in races[0]), strict=True))
    return [
        name,
        f"{len(pairs):,}",
        f"{old:.1f} s",
        f"{new:.1f} s",
        f"{ratio:.3f}",
        " / ".join(f"{max(run.result['memory'] for run in side):.1f} GB" for side in sides),
        f"{max(abs(a - b) for a, b in pairs):.4f}",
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
        print_table([*header, "Peak memory", "Largest gap"], [])
        for name in settings.models:
            print(f"| {' | '.join(compare(Path(scratch), name, settings))} |", flush=True)


if __name__ == "__main__":
    main()
