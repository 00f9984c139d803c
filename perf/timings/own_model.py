"""Time `zseval.evaluate` on a user's own module against a loop that scores one item per pass.

The loop is the usual one: it pads an item's options into a batch, takes every position's logits,
and sums the options' losses. It is given token ids. zseval's time is its whole call, with reading
the items, tokenising, the checks and the statistics. The process is not tuned, as a user's is not.
The loop is timed on evenly spread items, and scaled by their share of its tokens.
"""

import argparse
import sys
from collections import defaultdict
from functools import partial
from itertools import chain, islice
from pathlib import Path

import torch
import transformers
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

import zseval
from perf.shared.measurements import (
    GPT2,
    hardware,
    largest_gap,
    print_row,
    print_table,
    timed,
)

sys.path.append(str(Path(__file__).resolve().parents[2] / "tests"))
from own_models import NanochatLike, TokenShifting, built

SHOTS = {"arc-easy": 10, "hellaswag": 0}


def nanochat_like(vocabulary, layers):
    """Build a module like nanochat's, with random weights."""
    return built(NanochatLike, vocabulary=vocabulary, width=768, heads=6, layers=layers, window=512)


def token_shifting(vocabulary, layers):
    shape = {"width": 384, "heads": 6, "layers": layers, "window": 512}
    return built(TokenShifting, vocabulary=vocabulary, **shape)


MODULES = {"nanochat": nanochat_like, "shifting": token_shifting}


@torch.no_grad()
def score_item_by_item(model, items, device):
    """Score each item, a list of (context, option) token ids, in a forward pass of its own."""
    scores = []
    for options in items:
        rows = [torch.tensor(context + option) for context, option, *_ in options]
        ids = pad_sequence(rows, batch_first=True).to(device)
        logits = model(ids)
        next_ids = ids.roll(-1, dims=1)
        losses = functional.cross_entropy(
            logits.flatten(0, 1), next_ids.flatten(), reduction="none"
        )
        for row_losses, (context, option, *_) in zip(losses.view_as(ids), options, strict=True):
            first_predictor = len(context) - 1
            scores.append(-row_losses[first_predictor : first_predictor + len(option)].sum().item())
    return scores


def padded_tokens(items):
    return sum(len(item) * max(len(row[0]) + len(row[1]) for row in item) for item in items)


def time_the_loop(model, items, our_scores, item_count, device):
    """Give the loop's seconds for all items, from about this many, and its largest gap to ours."""
    step = max(1, len(items) // item_count)
    scores = iter(our_scores)
    ours_by_item = [list(islice(scores, len(item))) for item in items]
    seconds, loop_scores = timed(score_item_by_item, model, items[::step], device)
    gap = largest_gap(chain.from_iterable(ours_by_item[::step]), loop_scores)
    return seconds * padded_tokens(items) / padded_tokens(items[::step]), gap


def tokenised_items(rows, tokenizer):
    """Turn a run's rows of scores into the loop's input, so that both score the same requests."""
    options_by_item = defaultdict(list)
    for row in rows:
        context = tokenizer.encode(row["lead"] + row["context"])
        options_by_item[row["item"]].append((context, tokenizer.encode(row["continuation"])))
    return list(options_by_item.values())


def compare(benchmark, model, tokenizer, settings):
    """Time both sides on one benchmark, and give its cells of the table."""
    asked = {"benchmarks": benchmark, "formats": "harness", "rules": "sum"}
    asked |= {"shots": SHOTS[benchmark], "sample": settings.items, "data_dir": settings.data_dir}
    ours, run = timed(partial(zseval.evaluate, model, tokenizer=tokenizer, **asked))
    rows = run.scores().to_pylist()
    items = tokenised_items(rows, tokenizer)
    our_scores = [row["logprob"] for row in rows]
    loop, gap = time_the_loop(model, items, our_scores, settings.loop_items, settings.device)
    times = [f"{loop:.0f} s", f"{ours:.1f} s", f"{loop / ours:.1f}"]
    return [f"{benchmark}, {SHOTS[benchmark]}-shot", run.info["engine"], *times, f"{gap:.4f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modules", nargs="*", default=MODULES, help=" or ".join(MODULES))
    parser.add_argument("-b", "--benchmarks", nargs="+", choices=SHOTS, default=SHOTS)
    parser.add_argument("--items", type=int, default=200, help="of each benchmark, at random")
    parser.add_argument("--loop-items", type=int, default=10, help="on which the loop is timed")
    parser.add_argument("--layers", type=int, default=12)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--data-dir")
    settings = parser.parse_args()

    tokenizer = transformers.AutoTokenizer.from_pretrained(GPT2)
    print(f"{hardware(settings.device)}; {settings.items} items\n")
    print_table(["Module", "Benchmark", "Path", "Loop", "zseval", "Ratio", "Largest gap"])
    for name in settings.modules:
        model = MODULES[name](len(tokenizer), settings.layers).to(settings.device)
        # A training pays for imports and first calls only once, so they count for neither side.
        zseval.evaluate(model, tokenizer=tokenizer, benchmarks="sample:copa", limit=1)
        for benchmark in settings.benchmarks:
            print_row([name, *compare(benchmark, model, tokenizer, settings)])


if __name__ == "__main__":
    main()
