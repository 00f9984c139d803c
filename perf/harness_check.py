"""Check `-f harness --split harness` against lm-eval's own task definitions, on the same files.

Every request and gold answer is compared, with no model. Given a model, the predictions on a sample
of the items are compared too.
"""

import argparse
import sys
from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
from lm_eval.api.model import LM
from lm_eval.models.huggingface import HFLM
from local_tasks import TASKS, evaluate_locally
from measuring import print_table

import zseval
from zseval.prompts.plan import make_plan
from zseval.settings import TaskSettings
from zseval.tasks.download import data_folder


class Oracle(LM):
    """Picks zseval's gold option, so lm-eval counts an item right if its gold is the same."""

    loglikelihood_rolling = generate_until = None

    def __init__(self, plan, places):
        super().__init__()
        self.golds = dict(zip(places, plan.items["gold"].to_pylist(), strict=True))

    def loglikelihood(self, requests):
        return [(-1.0 - (r.idx != self.golds[r.task_name, r.doc_id]), False) for r in requests]


def their_places(name, items):
    """Each item's task and position in lm-eval, which has a task for each of MMLU's subjects."""
    seen, places = Counter(), []
    for group in items["group"].to_pylist():
        task = f"{TASKS[name]}_{group}" if group else TASKS[name]
        places.append((task, seen[task]))
        seen[task] += 1
    return places


def their_records(model, places, task, data):
    chosen = defaultdict(list)
    for name, position in places:
        chosen[name].append(position)
    records = evaluate_locally(model, chosen, data, None, task.shots, chosen)
    return [
        record for name in chosen for record in sorted(records[name], key=lambda r: r["doc_id"])
    ]


def agreement(ours, theirs):
    same = sum(mine == other for mine, other in zip(ours, theirs, strict=True))
    return f"{same:,} of {len(theirs):,}", same == len(theirs)


def same_requests(plan, records):
    sent = [(row["context"], row["continuation"]) for row in plan.prompt_rows()]
    return [
        agreement(sent, [tuple(pair) for record in records for pair in record["arguments"]]),
        agreement([1] * len(records), [record["acc"] for record in records]),
    ]


def same_results(run, records):
    by_rule = {cell.rule: cell for cell in run._analysis.cells}
    predictions = [np.argmax([score for score, _ in r["filtered_resps"]]) for r in records]
    has_norm = "acc_norm" in records[0]
    return [
        agreement(by_rule["sum"].predictions, predictions),
        agreement(by_rule["sum"].correct, [record["acc"] for record in records]),
        agreement(by_rule["per-char"].correct, [r["acc_norm"] for r in records])
        if has_norm
        else ("-", True),
    ]


def check(name, shots, data, settings):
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
    rows = [[name, *(text for text, _ in row)] for name, row in checks.items()]
    print_table(["Benchmark", *(f"Same {what}" for what in header)], rows)
    sys.exit(not all(agrees for row in checks.values() for _, agrees in row))


if __name__ == "__main__":
    main()
