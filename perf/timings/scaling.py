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

from perf.shared.measurements import (
    GPT2,
    hardware,
    in_new_process,
    peak_gigabytes,
    print_table,
    timed,
)
from zseval.backends.local.batches import Batch
from zseval.backends.local.layers.attention import RunningRow
from zseval.backends.local.layers.tile_sizes import CPU_TILING
from zseval.backends.local.layers.tiles import TileStack
from zseval.backends.local.rows import tree_rows
from zseval.backends.local.runner import CPU_BATCH_TOKENS
from zseval.models.source import ModelSource
from zseval.plans.plan import make_plan
from zseval.scoring.encode.encoder import RequestEncoder
from zseval.scoring.prefixes import sorted_sequences
from zseval.settings import ModelSettings, TaskSettings


def pack(requests):
    """Pack the requests into rows with their attention tiles, and count the rows' slots."""
    distinct = list(dict.fromkeys(requests))
    rows = tree_rows(sorted_sequences(distinct, range(len(distinct)), None), CPU_BATCH_TOKENS)
    slots = 0
    for row in rows:
        running = RunningRow(row, torch.device("cpu"))
        new_slots = range(row.past, len(row.tokens))
        # The tiles are built only so that their time is counted.
        TileStack(new_slots, running.tree.ends, running.depths, None, CPU_TILING)
        slots += Batch([row]).tokens.size
    return slots


def prepare(task):
    """Time each step before the forward passes, and return the figures as a row of the table."""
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
        *(f"{count:,}" for count in counts),
        *(f"{duration:.1f} s" for duration in seconds),
        f"{peak_gigabytes():.1f} GB",
    ]


def write_copies(items, copies, path):
    """Write distinct copies of the items as a question file, and return the task that reads it."""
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
        tasks = {
            "the study": study,
            "as a file": write_copies(items, 1, Path(folder, "x1.jsonl")),
            "ten copies": write_copies(items, 10, Path(folder, "x10.jsonl")),
            "`--suite card`": replace(study, suite="card"),
        }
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
        rows = [[name, *in_new_process(prepare, task)] for name, task in tasks.items()]
        print_table(header, rows)


if __name__ == "__main__":
    main()
