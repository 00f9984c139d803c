"""Time zseval and lm-eval side by side on a sample of each benchmark of the suite `pretraining`.

Both get the same requests as text, and a loaded model. zseval's time has its checks in it, for each
benchmark anew. lm-eval's is that of its better batch size.
"""

import argparse
import logging
from functools import partial

import transformers
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM

from perf.shared.measurements import hardware, largest_gap, print_row, print_table, timed
from zseval.backends.scorers import live_scorer
from zseval.plans.plan import make_plan
from zseval.settings import ModelSettings, TaskSettings
from zseval.types import ROLLING

SUITE = "pretraining"
TEXT = "wikitext"


def our_scores(model, tokenizer, groups):
    with live_scorer(model, ModelSettings(tokenizer=tokenizer)) as scorer:
        return [score.logprob for score in scorer.score(groups, progress=False).scores]


def lm_evals_scores(harness, groups):
    pairs = [tuple(request) for group in groups for request in group.requests]
    if groups[0].tokenize == ROLLING:
        texts = [Instance("loglikelihood_rolling", {}, (text,), 0) for _, text in pairs]
        return harness.loglikelihood_rolling(texts, disable_tqdm=True)
    requests = [Instance("loglikelihood", {}, pair, 0) for pair in pairs]
    return [score for score, _ in harness.loglikelihood(requests, disable_tqdm=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="distilbert/distilgpt2")
    parser.add_argument("-b", "--benchmark", action="append", help="default: all of the suite")
    parser.add_argument("--items", type=int, default=50, help="of each benchmark")
    parser.add_argument("--articles", type=int, default=2, help="of WikiText")
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[2, 8], help="for lm-eval")
    parser.add_argument("--data-dir")
    settings = parser.parse_args()
    logging.disable(logging.WARNING)

    model = transformers.AutoModelForCausalLM.from_pretrained(settings.model, dtype="float32")
    tokenizer = transformers.AutoTokenizer.from_pretrained(settings.model)
    harnesses = [HFLM(model, tokenizer=tokenizer, batch_size=size) for size in settings.batch_sizes]
    from_suite = partial(TaskSettings, suite=SUITE, data_dir=settings.data_dir)

    # Imports and first calls count for neither side.
    first_items = make_plan(from_suite(settings.benchmark, limit=1))
    our_scores(model, tokenizer, first_items.groups[-1:])
    lm_evals_scores(harnesses[0], first_items.groups[-1:])

    print(f"{hardware('cpu')}; {settings.model}\n")
    print_table(["Benchmark", "Items", "lm-eval", "zseval", "Ratio", "Largest gap"])
    for benchmark in first_items.benchmarks:
        count = settings.articles if benchmark.name == TEXT else settings.items
        groups = make_plan(from_suite(benchmark.name, sample=count)).groups
        our_seconds, ours = timed(our_scores, model, tokenizer, groups)
        their_seconds, theirs = min(
            timed(lm_evals_scores, harness, groups) for harness in harnesses
        )
        times = [f"{their_seconds:.1f} s", f"{our_seconds:.1f} s"]
        ratio = f"{their_seconds / our_seconds:.1f}"
        print_row([benchmark.name, str(count), *times, ratio, f"{largest_gap(ours, theirs):.4f}"])


if __name__ == "__main__":
    main()
