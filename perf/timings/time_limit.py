"""Show how closely `--time` keeps to its limit, and how many items of each benchmark it gets."""

import argparse
from collections import Counter

import zseval
from perf.shared.measurements import GPT2, hardware, print_table


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=GPT2)
    parser.add_argument("--time", type=float, default=30, help="seconds")
    parser.add_argument("--suite", default="commonsense")
    parser.add_argument("--data-dir")
    run = zseval.evaluate(**vars(parser.parse_args()), cache=False, progress=False)

    seconds = run.info["timings"]["scoring_seconds"]
    print(f"{hardware('cpu')}\nScoring took {seconds:.1f} s.\n")
    item_counts = Counter(run.items()["benchmark"].to_pylist())
    print_table(["Benchmark", "Items"], [[name, str(count)] for name, count in item_counts.items()])


if __name__ == "__main__":
    main()
