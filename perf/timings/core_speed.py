"""Time CORE beside a loop that scores one item per pass, as the usual script does.

The loop is given token ids. zseval's time is its whole call, with reading the files, tokenising,
the checks and the statistics. With --prepare, no model runs: it gives the time and the memory that
the prompts and tokens of all items take.
"""

import argparse
import logging
from functools import partial

import transformers

import zseval
from perf.shared.measurements import (
    GPT2,
    hardware,
    peak_gigabytes,
    print_row,
    print_table,
    timed,
)
from perf.timings.own_model import nanochat_like, time_the_loop
from zseval.backends.scorers import live_scorer
from zseval.plans.plan import make_plan
from zseval.settings import ModelSettings, TaskSettings

LOOP_ITEMS = 20  # on which the loop is timed
MAX_LENGTH = 1024  # GPT-2's limit, so that both models get the same tokens


def load(name, tokenizer, layers):
    if name == "gpt2":
        return transformers.AutoModelForCausalLM.from_pretrained(GPT2)
    return nanochat_like(len(tokenizer), layers)


def logits_of(model, ids):
    output = model(ids)
    return output.logits if isinstance(model, transformers.PreTrainedModel) else output


def tokenised_items(model, tokenizer, task):
    """Give each item's requests as token ids."""
    groups = make_plan(TaskSettings(**task)).groups
    with live_scorer(model, ModelSettings(tokenizer=tokenizer, max_length=MAX_LENGTH)) as scorer:
        return [scorer.encoder.requests_of([group]) for group in groups]


def compare(name, tokenizer, task, layers):
    """Time both sides on one model, and give its row of the table."""
    model = load(name, tokenizer, layers)
    evaluate = partial(zseval.evaluate, model, tokenizer=tokenizer, max_length=MAX_LENGTH)
    # A training loop pays for imports and first calls only once, so they count for neither side.
    evaluate(benchmarks="sample:copa", limit=1)
    our_seconds, run = timed(partial(evaluate, **task))
    items = tokenised_items(model, tokenizer, task)
    our_scores = run.scores()["logprob"].to_pylist()
    loop = partial(logits_of, model)
    loop_seconds, gap = time_the_loop(loop, items, our_scores, LOOP_ITEMS, "cpu")
    times = [f"{loop_seconds:.0f} s", f"{our_seconds:.0f} s", f"{loop_seconds / our_seconds:.1f}"]
    return [name, str(len(items)), run.info["engine"], *times, f"{gap:.4f}"]


def print_preparation(tokenizer, task):
    config = transformers.GPT2Config(n_layer=1, n_embd=8, n_head=1)
    seconds, items = timed(tokenised_items, transformers.GPT2LMHeadModel(config), tokenizer, task)
    print(f"{len(items):,} items take {seconds:.0f} s, and {peak_gigabytes():.1f} GB at the peak.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=["gpt2", "own"], default=["gpt2", "own"])
    parser.add_argument("--limit", type=int, default=20, help="the items of each task")
    parser.add_argument("--layers", type=int, default=6, help="of the own module, 768 wide")
    parser.add_argument("--skip", nargs="*", default=["core:squad", "core:coqa"])
    parser.add_argument("--prepare", action="store_true")
    parser.add_argument("--data-dir")
    settings = parser.parse_args()
    logging.disable(logging.WARNING)

    tokenizer = transformers.AutoTokenizer.from_pretrained(GPT2)
    task = {"suite": "core", "skip": settings.skip, "data_dir": settings.data_dir}
    print(f"{hardware('cpu')}\n")
    if settings.prepare:
        print_preparation(tokenizer, task)
        return
    print_table(["Model", "Items", "Path", "Loop", "zseval", "Ratio", "Largest gap"])
    for name in settings.models:
        print_row(compare(name, tokenizer, task | {"limit": settings.limit}, settings.layers))


if __name__ == "__main__":
    main()
