"""Time everything around the forward passes, on the study, ten times its items, and `card`.

Reading, rendering, tokenising and packing use GPT-2's tokenizer. The copies are made distinct: each
has its own number in the question and in every option.
"""

import argparse
import json
import logging
import tempfile
from dataclasses import replace
from pathlib import Path

import torch
from measuring import GPT2, hardware, in_new_process, peak_gigabytes, print_table, timed

from zseval.backends.local.attention import Tiles
from zseval.backends.local.batches import Batch, tree_rows
from zseval.backends.local.runner import CPU_BATCH_TOKENS
from zseval.models.source import ModelSource
from zseval.prompts.plan import make_plan
from zseval.scoring.prefixes import sorted_readings
from zseval.scoring.tokenising import RequestEncoder
from zseval.settings import ModelSettings, TaskSettings


def pack(requests):
    distinct = list(dict.fromkeys(requests))
    rows = tree_rows(sorted_readings(distinct, range(len(distinct)), None), CPU_BATCH_TOKENS)
    return sum(Batch([row]).tokens.size for row in rows if Tiles(row, torch.device("cpu")))


def prepare(task):
    logging.disable(logging.WARNING)
    source = ModelSource(GPT2, ModelSettings())
    encoder = RequestEncoder(source.load_tokenizer(), source.info("cpu"), source.settings)
    planning, plan = timed(make_plan, task, None if task.suite else "separate")
    tokenising, encoded = timed(encoder.encode, plan.groups)
    requests = encoded.requests
    packing, slots = timed(pack, requests)
    seconds = (planning, tokenising, packing, planning + tokenising + packing)
    counts = (len(plan.items), len(requests), slots)
    return [
        *(f"{n:,}" for n in counts),
        *(f"{s:.1f} s" for s in seconds),
        f"{peak_gigabytes():.1f} GB",
    ]


def write_copies(items, copies, path):
    with path.open("w") as file:
        for copy in range(copies):
            for item in items:
                row = {
                    "question": f"{copy} {item['context']} {item['question']}",
                    "choices": [f"{copy} {option}" for option in item["options"]],
                    "answer": item["gold"],
                }
                print(json.dumps(row), file=file)
    return TaskSettings(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir")
    study = TaskSettings(data_dir=parser.parse_args().data_dir)
    items = make_plan(study).items.to_pylist()
    print(f"{hardware('cpu')}\n")
    with tempfile.TemporaryDirectory() as folder:
        once, tenfold = (write_copies(items, n, Path(folder, f"x{n}.jsonl")) for n in (1, 10))
        inputs = {"the study": study, "as a file": once, "ten copies": tenfold}
        inputs["`--suite card`"] = replace(study, suite="card")
        header = [
            "Input",
            "Items",
            "Requests",
            "Slots",
            "Read, render",
            "Tokenise",
            "Pack",
            "Total",
            "Peak memory",
        ]
        print_table(
            header, [[name, *in_new_process(prepare, given)] for name, given in inputs.items()]
        )


if __name__ == "__main__":
    main()
