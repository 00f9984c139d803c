"""Check `-f harness --split harness` against lm-eval: its prompts, golds and predictions."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from lm_eval.models.huggingface import HFLM
from local_tasks import TASKS, evaluate_locally
from measuring import print_table

from zseval.tasks.download import data_folder


def zseval(*arguments):
    command = [sys.executable, "-m", "zseval", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout


def json_lines(content):
    return [json.loads(line) for line in content.splitlines()]


def agreement(ours, theirs):
    same = sum(mine == other for mine, other in zip(ours, theirs, strict=True))
    return f"{same} of {len(theirs)}", same == len(theirs)


def check(name, samples, prompts, items):
    def own(rule, key):
        return [row[key] for row in items if (row["benchmark"], row["rule"]) == (name, rule)]

    sent = [(row["context"], row["continuation"]) for row in prompts if row["benchmark"] == name]
    predictions = [np.argmax([score for score, _ in s["filtered_resps"]]) for s in samples]
    has_norm = "acc_norm" in samples[0]
    return [
        agreement(sent, [tuple(pair) for sample in samples for pair in sample["arguments"]]),
        agreement(own("sum", "prediction"), predictions),
        agreement(own("sum", "correct"), [sample["acc"] for sample in samples]),
        agreement(own("per-char", "correct"), [s["acc_norm"] for s in samples])
        if has_norm
        else ("-", True),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="openai-community/gpt2", help="a causal model")
    parser.add_argument("--limit", type=int, default=200)
    parser.add_argument("--data-dir")
    settings = parser.parse_args()
    data = data_folder(settings.data_dir)
    what = ["-f", "harness", "--split", "harness", "-r", "sum", "-r", "per-char"]
    what += ["--limit", settings.limit, "--data-dir", data]
    prompts = json_lines(zseval("prompts", *what, "--json"))
    with tempfile.TemporaryDirectory() as folder:
        run, exported = Path(folder, "run"), Path(folder, "items.jsonl")
        zseval("run", settings.model, *what, "--device", "cpu", "--no-cache", "--out", run)
        zseval("report", run, "--items", exported)
        items = json_lines(exported.read_bytes())
    model = HFLM(settings.model, device="cpu", dtype="float32", batch_size=8)
    samples = evaluate_locally(model, TASKS.values(), data, settings.limit)
    checks = {name: check(name, samples[task], prompts, items) for name, task in TASKS.items()}
    rows = [[name, *(text for text, _ in row)] for name, row in checks.items()]
    print_table(
        ["Benchmark", "Same requests", "Same predictions", "Same `acc`", "Same `acc_norm`"], rows
    )
    sys.exit(not all(agrees for row in checks.values() for _, agrees in row))


if __name__ == "__main__":
    main()
