"""Time `zseval.evaluate` on a user's own module against a loop that scores one item per pass.

The loop is the usual one: it pads an item's options into a batch, takes every position's logits,
and sums the options' losses. It is given token ids. zseval's time is its whole call, with reading
the items, tokenising, the checks and the statistics. The process is not tuned, as a user's is not.
"""

import argparse
import statistics
import sys
import time
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
import transformers
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

import zseval
from perf.shared.measurements import (
    GPT2,
    hardware,
    largest_gap,
    note,
    print_row,
    print_table,
    timed,
)

sys.path.append(str(Path(__file__).resolve().parents[2] / "tests"))
from own_models import NanochatLike, built

# The number of examples in each prompt, and of items.
BENCHMARKS = {"arc-easy": (10, 24), "hellaswag": (0, 100)}


class Timing(NamedTuple):
    """Seconds by the wall clock, and of CPU time over all threads."""

    wall: float
    cpu: float


def nanochat_like(tokenizer, layers):
    """Build a module like nanochat's, with random weights."""
    shape = {"width": 768, "heads": 6, "layers": layers, "window": 512}
    return built(NanochatLike, vocabulary=len(tokenizer), **shape)


def median_timing(timings):
    return Timing(
        statistics.median(timing.wall for timing in timings),
        statistics.median(timing.cpu for timing in timings),
    )


@torch.no_grad()
def score_item_by_item(model, items, device):
    """Score each item, a list of (context, option) token ids, in a forward pass of its own."""
    scores = []
    for options in items:
        rows = [torch.tensor(context + option) for context, option in options]
        ids = pad_sequence(rows, batch_first=True).to(device)
        logits = model(ids)
        next_ids = ids.roll(-1, dims=1)
        losses = functional.cross_entropy(
            logits.flatten(0, 1), next_ids.flatten(), reduction="none"
        )
        for row_losses, (context, option) in zip(losses.view_as(ids), options, strict=True):
            first_predictor = len(context) - 1
            scores.append(-row_losses[first_predictor : first_predictor + len(option)].sum().item())
    return scores


def clocked(function, *arguments):
    """Call a function, and give its timing and its result."""
    cpu_start = time.process_time()
    wall_seconds, result = timed(function, *arguments)
    return Timing(wall_seconds, time.process_time() - cpu_start), result


def tokenised_items(rows, tokenizer):
    """Turn a run's rows of scores into the loop's input, so that both score the same requests."""
    options_by_item = defaultdict(list)
    for row in rows:
        context = tokenizer.encode(row["lead"] + row["context"])
        options_by_item[row["item"]].append((context, tokenizer.encode(row["continuation"])))
    return list(options_by_item.values())


def compare(benchmark, model, tokenizer, settings):
    """Time both sides on one benchmark, and give its row of the table."""
    shots, item_count = BENCHMARKS[benchmark]
    evaluate = partial(
        zseval.evaluate,
        model,
        tokenizer=tokenizer,
        benchmarks=benchmark,
        formats="harness",
        rules="sum",
        shots=shots,
        sample=settings.items or item_count,
        data_dir=settings.data_dir,
    )
    our_timings, loop_timings = [], []
    for _ in range(settings.repeats):
        our_timing, run = clocked(evaluate)
        rows = run.scores().to_pylist()
        items = tokenised_items(rows, tokenizer)
        loop_timing, loop_scores = clocked(score_item_by_item, model, items, settings.device)
        note(benchmark, f"loop {loop_timing.wall:.1f} s, zseval {our_timing.wall:.1f} s")
        our_timings.append(our_timing)
        loop_timings.append(loop_timing)
    ours = median_timing(our_timings)
    loop = median_timing(loop_timings)
    our_scores = [row["logprob"] for row in rows]
    return [
        f"{benchmark}, {shots}-shot",
        str(len(items)),
        run.info["engine"],
        f"{loop.wall:.1f} s / {loop.cpu:.1f} s",
        f"{ours.wall:.1f} s / {ours.cpu:.1f} s",
        f"{loop.wall / ours.wall:.1f} / {loop.cpu / ours.cpu:.1f}",
        f"{largest_gap(our_scores, loop_scores):.4f}",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-b", "--benchmarks", nargs="+", choices=BENCHMARKS, default=BENCHMARKS)
    parser.add_argument("--items", type=int, help="of each benchmark, drawn at random")
    parser.add_argument("--layers", type=int, default=12, help="each is 768 wide")
    parser.add_argument("--repeats", type=int, default=1, help="the table gives the medians")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--data-dir")
    settings = parser.parse_args()

    tokenizer = transformers.AutoTokenizer.from_pretrained(GPT2)
    model = nanochat_like(tokenizer, settings.layers).to(settings.device)
    # A training loop pays for imports and first calls only once, so they count for neither side.
    zseval.evaluate(model, tokenizer=tokenizer, benchmarks="sample:copa", limit=1)

    print(f"{hardware(settings.device)}; times and ratios are by the wall clock / by CPU time\n")
    print_table(["Benchmark", "Items", "Path", "Loop", "zseval", "Ratio", "Largest gap"])
    for benchmark in settings.benchmarks:
        print_row(compare(benchmark, model, tokenizer, settings))


if __name__ == "__main__":
    main()
