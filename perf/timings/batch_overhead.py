"""Time a folded batch beside the module's bare pass on the same rows, with tiny tensors.

What it takes more is Python, which a GPU would have to wait for.
"""

import argparse
import sys
import timeit
from pathlib import Path

import torch

from perf.shared.measurements import hardware, print_table
from zseval.backends.local.passes import run_path
from zseval.backends.local.runner import Runner
from zseval.scoring.prefixes import sorted_sequences
from zseval.types import TokenRequest

sys.path.append(str(Path(__file__).resolve().parents[2] / "tests"))
from own_models import NanochatLike, built


def fastest(function):
    return min(timeit.repeat(function, number=5, repeat=20)) / 5


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=24)
    model = built(NanochatLike, layers=parser.parse_args().layers)
    requests = [TokenRequest(tuple(range(10)), (20 + option, 8, 9)) for option in range(4)]
    ids = torch.tensor([request.causal_input for request in requests])

    runner = Runner(model)
    list(runner.score(requests))
    (path,) = (path for path in runner._router.fast_paths if path.name in runner.work.paths)
    sequences = sorted_sequences(requests, range(len(requests)), None)

    def score_a_batch():
        next(run_path(path, runner._kernels, sequences, runner.budget)).wait_for_scores()

    bare, folded = fastest(lambda: model(ids)), fastest(score_a_batch)
    print(f"{hardware('cpu')}\n")
    row = [path.name, f"{1000 * bare:.1f} ms", f"{1000 * folded:.1f} ms", f"{folded / bare:.2f}"]
    print_table(["Path", "Bare pass", "Scored batch", "Ratio"], [row])


if __name__ == "__main__":
    main()
