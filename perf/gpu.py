"""Run the CUDA tests, and then time zseval on a GPU beside lm-eval and beside the usual loop.

It needs no network: the weights are random, at real models' shapes, and the tokenizer is learnt
from the questions. To end within eight minutes, it leaves out any row that would start too late. A
peer is timed on evenly spread items, and scaled by their share of its work. Each of zseval's times
is a whole call of an Evaluator.
"""

import argparse
import logging
import os
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1]))  # for `python perf/gpu.py`

import tokenizers
import torch
import transformers
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM

import zseval
from perf.shared.measurements import (
    hardware,
    largest_gap,
    print_row,
    print_table,
    timed,
)
from perf.timings.core_speed import MAX_LENGTH, tokenised_items
from perf.timings.own_model import NanochatLike, built, time_the_loop
from zseval.plans.plan import make_plan
from zseval.settings import TaskSettings

ROOT = Path(__file__).resolve().parents[1]
SECONDS_FOR_TESTS = 150
LAST_START_SECONDS = 380
END = "<|endoftext|>"

STUDY = {"suite": "paper"}
MMLU = {"suite": "card", "benchmarks": "mmlu", "sample": 4000}
CORE = {"suite": "core", "limit": 500, "skip": ["core:squad", "core:coqa"]}

GPT2 = {"model_type": "gpt2"}
GPT2_XL = GPT2 | {"n_embd": 1600, "n_head": 25, "n_layer": 48}
FLAN_T5_XL = {"model_type": "t5", "d_model": 2048, "d_ff": 5120, "num_heads": 32, "num_layers": 24}
FLAN_T5_XL |= {"feed_forward_proj": "gated-gelu", "decoder_start_token_id": 0}
LLAMA_1B = {"model_type": "llama", "hidden_size": 2048, "intermediate_size": 8192}
LLAMA_1B |= {"num_hidden_layers": 16, "num_key_value_heads": 8, "vocab_size": 128_256}
LLAMA_1B |= {"num_attention_heads": 32, "max_position_embeddings": 8192}
NANOCHAT_D12 = {"vocabulary": 32_768, "width": 768, "heads": 6, "layers": 12, "window": 512}

# What --tiny puts in the place of any of those sizes that a shape has.
TINY = dict.fromkeys(("n_embd", "d_model", "d_ff", "hidden_size", "intermediate_size", "width"), 16)
TINY |= dict.fromkeys(("n_head", "num_heads", "num_attention_heads", "num_key_value_heads"), 2)
TINY |= dict.fromkeys(("n_layer", "num_layers", "num_hidden_layers", "layers", "heads"), 1)
TINY |= dict.fromkeys(("vocab_size", "vocabulary"), 600)


def run_cuda_tests():
    command = [sys.executable, "-m", "pytest", "-q", "-n", "4", "tests/backends/test_cuda.py"]
    try:
        ended = subprocess.run(
            command, cwd=ROOT, capture_output=True, text=True, timeout=SECONDS_FOR_TESTS
        )
    except subprocess.TimeoutExpired:
        print(f"The CUDA tests did not end in {SECONDS_FOR_TESTS} s. Run them alone.")
        return False
    summary = ended.stdout.splitlines()[-1] if ended.returncode == 0 else ended.stdout
    print(f"CUDA tests: {summary}")
    return ended.returncode == 0


def asked(task, settings):
    few_items = {"sample": 1, "limit": None} if settings.tiny else {}
    return task | few_items | {"data_dir": settings.data_dir}


def learnt_tokenizer(settings):
    texts = set()
    for task in (STUDY, MMLU, CORE):
        for group in make_plan(TaskSettings(**asked(task, settings))).groups:
            texts.update("".join(request) for request in group.requests)
    learner = tokenizers.ByteLevelBPETokenizer()
    size = TINY["vocabulary"] if settings.tiny else 32_000
    learner.train_from_iterator(sorted(texts), size, special_tokens=[END], show_progress=False)
    tokenizer = tokenizers.Tokenizer.from_str(learner.to_str())
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token=END, pad_token=END
    )


def random_model(shape, settings):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(**shape)
    if settings.tiny:
        config.update({name: size for name, size in TINY.items() if hasattr(config, name)})
    auto_class = transformers.AutoModelForCausalLM
    if config.is_encoder_decoder:
        auto_class = transformers.AutoModelForSeq2SeqLM
    with torch.device(settings.device):
        return auto_class.from_config(config, dtype=settings.dtype).eval()


@contextmanager
def busy_shares(device):
    """Give a list that afterwards holds samples of the share of time that the device worked."""
    shares = []
    if device == "cpu":
        wall, cpu = time.perf_counter(), time.process_time()
        yield shares
        cores = (time.process_time() - cpu) / (time.perf_counter() - wall)
        shares.append(min(1, cores / torch.get_num_threads()))
        return
    command = ["nvidia-smi", "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits"]
    command += ["--loop-ms=100", f"--id=GPU-{torch.cuda.get_device_properties(0).uuid}"]
    watcher = None
    with suppress(FileNotFoundError):
        watcher = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    try:
        yield shares
    finally:
        if watcher:
            watcher.terminate()
            lines = watcher.communicate()[0].split()
            shares += [int(line) / 100 for line in lines if line.isdigit()]


def compare(model, options, time_the_peer, settings):
    """Time two of our calls and then the peer, and give the cells of the table."""
    evaluator = zseval.Evaluator(**options, progress=False)
    first, _ = timed(evaluator, model)
    with busy_shares(settings.device) as shares:
        later, run = timed(evaluator, model)
    theirs, gap = time_the_peer(evaluator.plan.groups, run.scores()["logprob"].to_pylist())
    return [
        run.info["engine"],
        *(f"{seconds:.1f} s" for seconds in (theirs, first, later)),
        f"{theirs / first:.1f} / {theirs / later:.1f}",
        f"{statistics.fmean(shares):.0%}" if shares else "-",
        f"{gap:.4f}",
    ]


def beside_lm_eval(shape, task, batch_size, tokenizer, settings):
    model = random_model(shape, settings)

    def time_lm_eval(groups, our_scores):
        scores = iter(our_scores)
        ours = [list(islice(scores, len(group.requests))) for group in groups]
        # An odd step takes some of every format and view.
        step = 1 if settings.tiny else 7
        pairs = [
            (group.lead.text + context, option)
            for group in groups[::step]
            for context, option in group.requests
        ]
        model.tie_weights = lambda: None  # or lm-eval would replace Flan-T5's head
        limit = getattr(model.config, "max_position_embeddings", MAX_LENGTH)
        harness = HFLM(model, tokenizer=tokenizer, batch_size=batch_size, max_length=limit)
        requests = [Instance("loglikelihood", {}, pair, 0) for pair in pairs]
        seconds, answers = timed(partial(harness.loglikelihood, disable_tqdm=True), requests)
        gap = largest_gap(chain.from_iterable(ours[::step]), [score for score, _ in answers])
        return seconds * len(our_scores) / len(pairs), gap

    options = asked(task, settings) | {"tokenizer": tokenizer, "tokenize": "joint"}
    return compare(model, options, time_lm_eval, settings)


def beside_the_loop(tokenizer, settings):
    shape = {name: TINY.get(name, size) for name, size in NANOCHAT_D12.items()}
    model = built(NanochatLike, **(shape if settings.tiny else NANOCHAT_D12))
    model.to(settings.device, settings.dtype)
    task = asked(CORE, settings)

    def time_loop(_, our_scores):
        items = tokenised_items(model, tokenizer, task)
        return time_the_loop(model, items, our_scores, 1000, settings.device)

    options = task | {"tokenizer": tokenizer, "max_length": MAX_LENGTH}
    return compare(model, options, time_loop, settings)


ROWS = {
    ("GPT-2", "the study", "lm-eval"): partial(beside_lm_eval, GPT2, STUDY, 128),
    ("like nanochat's d12", "CORE, 500 of each", "the loop"): beside_the_loop,
    ("Llama-3.2-1B", "five-shot MMLU, 4,000", "lm-eval"): partial(
        beside_lm_eval, LLAMA_1B, MMLU, 8
    ),
    ("GPT-2-XL", "the study", "lm-eval"): partial(beside_lm_eval, GPT2_XL, STUDY, 128),
    ("Flan-T5-XL", "the study", "lm-eval"): partial(beside_lm_eval, FLAN_T5_XL, STUDY, 128),
}


def main(arguments=None):
    started = time.monotonic()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", default=os.environ.get("ZSEVAL_DATA_DIR"))
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--tiny", action="store_true", help="tiny models, and one item of each")
    settings = parser.parse_args(arguments)
    if settings.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no GPU. To try this script, give --device cpu --tiny.")
    if settings.data_dir is None:
        parser.error("Give --data-dir, the folder with the benchmarks' files.")
    settings.dtype = torch.bfloat16 if settings.device == "cuda" else torch.float32

    have_tests_passed = settings.device == "cpu" or run_cuda_tests()
    tokenizer = learnt_tokenizer(settings)
    print(f"{hardware(settings.device)}; {settings.dtype}\n")
    header = ["Shape", "Requests", "Peer", "Path", "Its time", "First call", "Later call"]
    print_table([*header, "Ratios", "Device busy", "Largest gap"])
    for names, measure in ROWS.items():
        if time.monotonic() - started > LAST_START_SECONDS:
            print_row([*names, "no time was left"])
            continue
        print_row([*names, *measure(tokenizer, settings)])
    return 0 if have_tests_passed else 1


if __name__ == "__main__":
    logging.disable(logging.INFO)
    sys.exit(main())
