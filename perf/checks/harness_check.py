"""Check `-f harness --split harness` against lm-eval's own task definitions, on the same files.

Every request and gold answer is compared, with no model. Given a model, the predictions on a sample
of the items are compared too.
"""

import argparse
import sys
from collections import Counter, defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from lm_eval.api.model import LM
from lm_eval.models.huggingface import HFLM

import zseval
from perf.shared.local_tasks import TASKS, evaluate_locally
from perf.shared.measurements import print_table
from zseval.plans.plan import make_plan
from zseval.settings import TaskSettings
from zseval.tasks.download import data_folder


class Agreement(NamedTuple):
    text: str  # for the table
    is_complete: bool


class Oracle(LM):
    """Picks zseval's gold option, so lm-eval counts an item right if its gold is the same."""

    loglikelihood_rolling = generate_until = None

    def __init__(self, plan, places):
        super().__init__()
        self.golds = dict(zip(places, plan.items["gold"].to_pylist(), strict=True))

    def loglikelihood(self, requests):
        answers = []
        for request in requests:
            is_gold = request.idx == self.golds[request.task_name, request.doc_id]
            answers.append((-1.0 if is_gold else -2.0, False))
        return answers


def their_places(name, items):
    """Give each item's task and position in lm-eval, which has a task for each MMLU subject."""
    item_counts = Counter()
    places = []
    for group in items["group"].to_pylist():
        task = f"{TASKS[name]}_{group}" if group else TASKS[name]
        places.append((task, item_counts[task]))
        item_counts[task] += 1
    return places


def their_records(model, places, task, data):
    """Run lm-eval on the items in these places, and give its record of each."""
    positions_by_task = defaultdict(list)
    for name, position in places:
        positions_by_task[name].append(position)
    records_by_task = evaluate_locally(
        model, positions_by_task, data, limit=None, shots=task.shots, samples=positions_by_task
    )
    records = []
    for name in positions_by_task:
        records += sorted(records_by_task[name], key=lambda record: record["doc_id"])
    return records


def agreement(ours, theirs):
    same_count = sum(our == their for our, their in zip(ours, theirs, strict=True))
    return Agreement(f"{same_count:,} of {len(theirs):,}", same_count == len(theirs))


def same_requests(plan, records):
    our_requests = [(row["context"], row["continuation"]) for row in plan.prompt_rows()]
    their_requests = []
    for record in records:
        their_requests += map(tuple, record["arguments"])
    all_right = [1] * len(records)
    return [
        agreement(our_requests, their_requests),
        agreement(all_right, [record["acc"] for record in records]),
    ]


def their_prediction(record):
    return np.argmax([score for score, _ in record["filtered_resps"]])


def same_results(run, records):
    by_rule = {cell.method.rule: cell for cell in run._analysis.cells}
    predictions = agreement(by_rule["sum"].predictions, list(map(their_prediction, records)))
    acc = agreement(by_rule["sum"].correct, [record["acc"] for record in records])
    acc_norm = Agreement("-", is_complete=True)
    if "acc_norm" in records[0]:
        their_acc_norm = [record["acc_norm"] for record in records]
        acc_norm = agreement(by_rule["per-char"].correct, their_acc_norm)
    return [predictions, acc, acc_norm]


def check(name, shots, data, settings):
    """Compare one benchmark's requests, or, given a model, its results."""
    task = TaskSettings(name, "harness", ["sum", "per-char"], "harness", data_dir=data, shots=shots)
    plan = make_plan(task)
    places = their_places(name, plan.items)
    if not settings.model:
        records = their_records(Oracle(plan, places), places, task, data)
        return same_requests(plan, records)
    keywords = vars(replace(task, sample=settings.sample))
    run = zseval.evaluate(settings.model, **keywords, device="cpu", cache=False)
    sampled = [places[item] for item in run._analysis.record.items["item"].to_pylist()]
    model = HFLM(settings.model, device="cpu", dtype="float32", batch_size=settings.batch_size)
    return same_results(run, their_records(model, sampled, task, data))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", help="a causal model")
    parser.add_argument("-b", nargs="+", default=[*TASKS, "mmlu:5"], help="NAME or NAME:SHOTS")
    parser.add_argument("--sample", type=int, default=200, help="items per benchmark, for a model")
    parser.add_argument("--batch-size", type=int, default=4, help="lm-eval's")
    parser.add_argument("--data-dir")
    settings = parser.parse_args()
    checks = {}
    for given in settings.b:
        name, _, shots = given.partition(":")
        checks[given] = check(name, int(shots or 0), data_folder(settings.data_dir), settings)
    header = ["predictions", "`acc`", "`acc_norm`"] if settings.model else ["requests", "golds"]
    rows = []
    all_agree = True
    for name, agreements in checks.items():
        rows.append([name, *(found.text for found in agreements)])
        all_agree = all_agree and all(found.is_complete for found in agreements)
    print_table(["Benchmark", *(f"Same {what}" for what in header)], rows)
    sys.exit(0 if all_agree else 1)


if __name__ == "__main__":
    main()
