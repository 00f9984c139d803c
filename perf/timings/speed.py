"""Time zseval and lm-eval side by side on the same requests.

Both get the paper's requests for a seeded share of every benchmark, as text, with no cache. Each
timing is a first call in a new process, from loaded model to scores, with tokenising included. For
zseval that also covers its checks and its choice of kernels. Reading and rendering the items, which
neither timing covers, counts in the share of zseval's time that is spent in the engine.
"""

import argparse
import logging
import math
import os
import statistics
from dataclasses import replace
from functools import partial

from zseval.backends.local.cpu.process import tune_process
from zseval.models.architectures import position_limit
from zseval.settings import TaskSettings
from zseval.tasks.catalog import PAPER_FIVE

os.environ.update(
    TRANSFORMERS_VERBOSITY="error", HF_HUB_DISABLE_PROGRESS_BARS="1", TQDM_DISABLE="1"
)

import torch

from perf.shared.arithmetic import matrix_rate, necessary_flops
from perf.shared.measurements import (
    MODELS,
    hardware,
    in_new_process,
    largest_gap,
    note,
    peak_gigabytes,
    print_row,
    print_table,
    timed,
)
from perf.shared.shapes import FAMILIES, SHAPES, load
from zseval.backends.local.cpu import onednn
from zseval.backends.scorers import live_scorer
from zseval.plans.plan import make_plan
from zseval.settings import ModelSettings


def time_zseval(name, groups, settings):
    engine_seconds = []

    def clocked(score, requests):
        seconds, batches = timed(lambda: list(score(requests)))
        engine_seconds.append(seconds)
        return batches

    tune_process()  # as the command line does
    model, tokenizer = load(name, settings)
    if settings.no_onednn:
        onednn.onednn_lead = lambda: 0

    def score():
        with live_scorer(model, ModelSettings(tokenizer=tokenizer)) as scorer:
            scorer.backend.score = partial(clocked, scorer.backend.score)
            scored = scorer.score(groups, progress=False)
            return scorer, [score.logprob for score in scored.scores]

    seconds, (scorer, scores) = timed(score)
    memory = peak_gigabytes()
    flops = necessary_flops(model, scorer.encoder.encode(groups).requests)
    return {
        "seconds": seconds,
        "memory": memory,
        "scores": scores,
        "flops": flops,
        "engine_seconds": sum(engine_seconds),
    }


def time_reading(settings):
    seconds, _ = timed(request_groups, settings)
    return seconds


def time_lm_eval(name, pairs, batch_sizes, settings):
    from lm_eval.api.instance import Instance
    from lm_eval.models.huggingface import HFLM

    logging.disable(logging.WARNING)
    model, tokenizer = load(name, settings)
    model.tie_weights = lambda: None  # or lm-eval would replace Flan-T5's head
    requests = [Instance("loglikelihood", {}, pair, 0) for pair in pairs]
    limit = position_limit(model.config) or 2048
    timings = []
    for size in batch_sizes:
        harness = HFLM(model, tokenizer=tokenizer, batch_size=size, max_length=limit)
        try:
            seconds, answers = timed(partial(harness.loglikelihood, disable_tqdm=True), requests)
        except torch.OutOfMemoryError:
            break
        scores = [score for score, _ in answers]
        timings.append(
            {"size": size, "seconds": seconds, "memory": peak_gigabytes(), "scores": scores}
        )
    return timings


def best_batch_size(name, pairs, settings):
    """Find lm-eval's fastest batch size, in a trial on a twelfth of the requests."""
    if len(settings.batch_sizes) == 1:
        return settings.batch_sizes[0]
    # Take stretches of requests of like length, which pad as the whole sorted set does.
    by_length = sorted(dict.fromkeys(pairs), key=lambda pair: len("".join(pair)))
    stretch = max(settings.batch_sizes)
    trial_pairs = []
    for start in range(5 * stretch, len(by_length), 12 * stretch):
        trial_pairs += by_length[start : start + stretch]
    sizes = [settings.batch_sizes[0], *settings.batch_sizes]  # the first call only warms up
    _, *timings = in_new_process(time_lm_eval, name, trial_pairs or by_length, sizes, settings)
    seconds_by_size = {timing["size"]: timing["seconds"] for timing in timings}
    for size, seconds in seconds_by_size.items():
        note(name, f"lm-eval's trial at batch size {size}: {seconds:.1f} s")
    return min(seconds_by_size, key=seconds_by_size.get)


def compare(name, groups, rate, settings):
    """Time both sides on one model, and give its row of the table."""
    pairs = []
    for group in groups:
        pairs += [(group.lead.text + context, option) for context, option in group.requests]
    batch_size = best_batch_size(name, pairs, settings)

    our_runs, their_runs = [], []
    for _ in range(settings.repeats):
        (their_run,) = in_new_process(time_lm_eval, name, pairs, [batch_size], settings)
        our_run = in_new_process(time_zseval, name, groups, settings)
        note(name, f"lm-eval {their_run['seconds']:.1f} s, zseval {our_run['seconds']:.1f} s")
        their_runs.append(their_run)
        our_runs.append(our_run)

    our_seconds = statistics.median(run["seconds"] for run in our_runs)
    their_seconds = statistics.median(run["seconds"] for run in their_runs)
    our_memory = max(run["memory"] for run in our_runs)
    their_memory = max(run["memory"] for run in their_runs)
    reading_seconds = in_new_process(time_reading, settings)
    engine_share = statistics.median(
        run["engine_seconds"] / (reading_seconds + run["seconds"]) for run in our_runs
    )
    return [
        name,
        f"{their_seconds:.1f} s (batch {batch_size})",
        f"{our_seconds:.1f} s",
        f"{their_seconds / our_seconds:.1f}",
        f"{engine_share:.0%}",
        f"{their_memory:.1f} GB / {our_memory:.1f} GB",
        f"{our_run['flops'] / our_seconds / rate:.0%}",
        f"{largest_gap(our_run['scores'], their_run['scores']):.4f}",
    ]


def sample_size(name, settings):
    whole = make_plan(TaskSettings(name, "plain", "sum", data_dir=settings.data_dir))
    return math.ceil(len(whole.items) * settings.share)


def request_groups(settings):
    """Render the requests, to be tokenised as lm-eval does, so that both score the same ids."""
    if settings.benchmark:
        name, _, shots = settings.benchmark.partition(":")
        task = TaskSettings(
            name, "harness", "sum", "harness", settings.limit, shots=int(shots or 0)
        )
        return make_plan(replace(task, data_dir=settings.data_dir)).groups
    # Kept, so that a timed call does not read each file twice.
    if settings.counts is None:
        settings.counts = {name: sample_size(name, settings) for name in PAPER_FIVE}
    groups = []
    for name, count in settings.counts.items():
        task = TaskSettings(name, sample=count, seed=settings.seed, data_dir=settings.data_dir)
        groups += make_plan(task, tokenize="joint").groups
    return groups


def parse_settings():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"Hub ids, or {', '.join([*SHAPES, *FAMILIES])}")
    parser.add_argument("--shapes", action="store_true", help="all the random-weight shapes")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--dtype", help="default: float32 on a CPU, bfloat16 on a GPU")
    parser.add_argument("--share", type=float, default=0.02, help="of each benchmark's items")
    parser.add_argument(
        "-b", "--benchmark", help="NAME or NAME:SHOTS, in place of the paper's study"
    )
    parser.add_argument("--limit", type=int, default=100, help="the first items of that benchmark")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--repeats", type=int, default=3, help="the table gives the medians")
    parser.add_argument("--batch-sizes", type=int, nargs="+", help="to try for lm-eval")
    parser.add_argument(
        "--no-onednn", action="store_true", help="lm-eval's matrix library for both"
    )
    parser.add_argument("--data-dir")
    parser.set_defaults(counts=None)
    settings = parser.parse_args()
    on_cpu = settings.device == "cpu"
    settings.dtype = settings.dtype or ("float32" if on_cpu else "bfloat16")
    if not settings.batch_sizes:
        settings.batch_sizes = [4, 8, 16, 32] if on_cpu else [32, 64, 128, 256]
    if not settings.models:
        settings.models = SHAPES if settings.shapes else MODELS
    return settings


def main():
    settings = parse_settings()
    groups = request_groups(settings)
    rate = matrix_rate(settings.device, settings.dtype)
    print(f"{hardware(settings.device)}; {settings.dtype}; matrix rate {rate / 1e9:.0f} GFLOP/s")
    request_count = sum(len(group.requests) for group in groups)
    print(f"{request_count:,} requests; medians of {settings.repeats}\n")
    header = [
        "Model",
        "lm-eval",
        "zseval",
        "Ratio",
        "In the engine",
        "Peak memory",
        "Matrix rate",
        "Largest gap",
    ]
    print_table(header)
    for name in settings.models:
        print_row(compare(name, groups, rate, settings))


if __name__ == "__main__":
    main()
