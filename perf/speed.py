"""Time zseval and lm-eval side by side on the same requests.

Both get the paper's requests for a seeded share of every benchmark, as text, with no cache. Each
timing is a first call in a new process, from loaded model to scores, with tokenising included. For
zseval that also covers its probe and its choice of kernels. Reading and rendering the items, which
neither timing covers, counts in the share of zseval's time that is spent in the engine.
"""

import argparse
import logging
import math
import os
import statistics
import sys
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
import transformers
from arithmetic import matrix_rate, necessary_flops
from measuring import (
    FLAN,
    GPT2,
    MODELS,
    SMOL,
    hardware,
    in_new_process,
    peak_gigabytes,
    print_table,
    timed,
)

from zseval.backends.local.cpu import onednn
from zseval.backends.opening import live_scorer
from zseval.prompts.plan import make_plan
from zseval.settings import ModelSettings

# Random weights at real shapes: the small model whose config and tokenizer each starts from.
SHAPES = {
    "gpt2-xl": (GPT2, {"n_embd": 1600, "n_head": 25, "n_layer": 48}),
    "flan-t5-xl": (
        FLAN,
        {
            "d_model": 2048,
            "d_ff": 5120,
            "num_heads": 32,
            "num_layers": 24,
            "num_decoder_layers": 24,
        },
    ),
    "llama-8b": (
        SMOL,
        {
            **{"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32},
            **{"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128},
            **{"vocab_size": 128256, "tie_word_embeddings": False},
        },
    ),
}


# Today's families, as 12 random layers of SmolLM2's width.
FAMILIES = {
    "smollm3": {},
    "olmo3": {"sliding_window": 128},
    "lfm2": {"full_attn_idxs": [2, 5, 8, 11], "block_auto_adjust_ff_dim": False},
    "qwen3_5_text": {
        **dict.fromkeys(("head_dim", "linear_key_head_dim", "linear_value_head_dim"), 64),
        **dict.fromkeys(("linear_num_key_heads", "linear_num_value_heads"), 9),
    },
}
_WIDTH = (
    "hidden_size",
    "intermediate_size",
    "num_attention_heads",
    "num_key_value_heads",
    "vocab_size",
)


def load_family(name):
    smol = transformers.AutoConfig.from_pretrained(SMOL)
    shape = {key: getattr(smol, key) for key in _WIDTH} | FAMILIES[name]
    tokens = dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), 0)
    config = transformers.AutoConfig.for_model(name, num_hidden_layers=12, **shape, **tokens)
    torch.manual_seed(0)
    return transformers.AutoModelForCausalLM.from_config(config)


def load(name, settings):
    if name in FAMILIES:
        model = load_family(name).to(settings.device, getattr(torch, settings.dtype))
        return model.eval(), transformers.AutoTokenizer.from_pretrained(SMOL)
    source, shape = SHAPES.get(name, (name, None))
    config = transformers.AutoConfig.from_pretrained(source)
    is_seq2seq = config.is_encoder_decoder
    auto = transformers.AutoModelForSeq2SeqLM if is_seq2seq else transformers.AutoModelForCausalLM
    dtype = getattr(torch, settings.dtype)
    if shape:
        config.update(shape)
        torch.manual_seed(0)
        with torch.device(settings.device):
            model = auto.from_config(config, dtype=dtype)
    else:
        model = auto.from_pretrained(source, dtype=dtype).to(settings.device)
    return model.eval(), transformers.AutoTokenizer.from_pretrained(source)


def time_zseval(name, groups, settings):
    engine = []

    def clocked(score, requests):
        seconds, batches = timed(lambda: list(score(requests)))
        engine.append(seconds)
        return batches

    tune_process()  # as the command line does
    model, tokenizer = load(name, settings)
    if settings.no_onednn:
        onednn.onednn_lead = lambda: 0

    def score():
        with live_scorer(model, ModelSettings(tokenizer=tokenizer)) as scorer:
            scorer.backend.score = partial(clocked, scorer.backend.score)
            return scorer, [score.logprob for score in scorer.score(groups, progress=False).scores]

    seconds, (scorer, scores) = timed(score)
    memory = peak_gigabytes()
    flops = necessary_flops(model, scorer.encoder.encode(groups).requests)
    return {
        "seconds": seconds,
        "memory": memory,
        "scores": scores,
        "flops": flops,
        "engine": engine,
    }


def time_reading(settings):
    return timed(request_groups, settings)[0]


def time_lm_eval(name, pairs, batch_sizes, settings):
    from lm_eval.api.instance import Instance
    from lm_eval.models.huggingface import HFLM

    logging.disable(logging.WARNING)
    model, tokenizer = load(name, settings)
    model.tie_weights = lambda: None  # or lm-eval would replace Flan-T5's head
    requests = [Instance("loglikelihood", {}, pair, 0) for pair in pairs]
    timings, limit = [], position_limit(model.config) or 2048
    for size in batch_sizes:
        harness = HFLM(model, tokenizer=tokenizer, batch_size=size, max_length=limit)
        try:
            seconds, answers = timed(harness.loglikelihood, requests, True)
        except torch.OutOfMemoryError:
            break
        scores = [score for score, _ in answers]
        timings.append(
            {"size": size, "seconds": seconds, "memory": peak_gigabytes(), "scores": scores}
        )
    return timings


def best_batch_size(name, pairs, settings):
    """Tried on runs of requests of like length, which pad as the whole sorted set does."""
    run = max(settings.batch_sizes)
    ordered = sorted(dict.fromkeys(pairs), key=lambda pair: len("".join(pair)))
    trial = [
        pair for at in range(5 * run, len(ordered), 12 * run) for pair in ordered[at : at + run]
    ]
    sizes = [settings.batch_sizes[0], *settings.batch_sizes]  # the first call warms up
    timings = in_new_process(time_lm_eval, name, trial or ordered, sizes, settings)[1:]
    note(
        name, "lm-eval's trial by batch size:", {t["size"]: round(t["seconds"], 1) for t in timings}
    )
    return min(timings, key=lambda timing: timing["seconds"])["size"]


def note(*parts):
    print(*parts, file=sys.stderr, flush=True)


def compare(name, groups, rate, settings):
    pairs = [(g.lead.text + context, text) for g in groups for context, text in g.requests]
    size, *others = settings.batch_sizes
    size = best_batch_size(name, pairs, settings) if others else size
    ours, theirs = [], []
    for _ in range(settings.repeats):
        theirs += in_new_process(time_lm_eval, name, pairs, [size], settings)
        ours.append(in_new_process(time_zseval, name, groups, settings))
        note(name, f"lm-eval {theirs[-1]['seconds']:.1f} s, zseval {ours[-1]['seconds']:.1f} s")
    mine, other = (statistics.median(run["seconds"] for run in side) for side in (ours, theirs))
    reading = in_new_process(time_reading, settings)
    gap = max(abs(a - b) for a, b in zip(ours[0]["scores"], theirs[0]["scores"], strict=True))
    return [
        name,
        f"{other:.1f} s (batch {size})",
        f"{mine:.1f} s",
        f"{other / mine:.1f}",
        f"{statistics.median(run['engine'][0] / (reading + run['seconds']) for run in ours):.0%}",
        " / ".join(f"{max(run['memory'] for run in side):.1f} GB" for side in (theirs, ours)),
        f"{ours[0]['flops'] / mine / rate:.0%}",
        f"{gap:.4f}",
    ]


def sample_size(name, settings):
    whole = make_plan(TaskSettings(name, "plain", "sum", data_dir=settings.data_dir))
    return math.ceil(len(whole.items) * settings.share)


def request_groups(settings):
    """Under `joint`, so that both sides score the same token ids."""
    if settings.benchmark:
        name, _, shots = settings.benchmark.partition(":")
        task = TaskSettings(
            name, "harness", "sum", "harness", settings.limit, shots=int(shots or 0)
        )
        return make_plan(replace(task, data_dir=settings.data_dir)).groups
    # Kept, so that a timed call does not read each file twice.
    settings.counts = settings.counts or {name: sample_size(name, settings) for name in PAPER_FIVE}
    groups = []
    for name, count in settings.counts.items():
        task = TaskSettings(name, sample=count, seed=settings.seed, data_dir=settings.data_dir)
        groups += make_plan(task, tokenize="joint").groups
    return groups


def main():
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
    settings.batch_sizes = settings.batch_sizes or (
        [4, 8, 16, 32] if on_cpu else [32, 64, 128, 256]
    )

    groups = request_groups(settings)
    rate = matrix_rate(settings.device, settings.dtype)
    print(f"{hardware(settings.device)}; {settings.dtype}; matrix rate {rate / 1e9:.0f} GFLOP/s")
    print(f"{sum(len(g.requests) for g in groups):,} requests; medians of {settings.repeats}\n")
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
    print_table(header, [])
    for name in settings.models or (SHAPES if settings.shapes else MODELS):
        print(f"| {' | '.join(compare(name, groups, rate, settings))} |", flush=True)


if __name__ == "__main__":
    main()
