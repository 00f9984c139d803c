"""Twenty-two small made-up files, laid out as in the bundle and pinned as the real ones are."""

import json
import random
from dataclasses import replace
from pathlib import Path

import scripted

from zseval.files import sha256
from zseval.plans.plan import make_plan
from zseval.settings import TaskSettings
from zseval.tasks.catalog import CATALOG, CORE_TASKS
from zseval.tasks.hub import items_digest
from zseval.types import Item, Score

BUNDLE = "eval_bundle"
WORDS = ["the", "water", "was", "cold", "a", "door", "opened", "because", "she", "table"]


def rows_of(task, count):
    generator = random.Random(task.file)

    def words(most):
        return " ".join(generator.choices(WORDS, k=generator.randint(1, most)))

    rows = []
    for number in range(count):
        start = f"{words(2)} {task.file[-12:-6]}{number}"
        if task.kind == "target":
            rows.append({"context": f" {start} ", "continuation": words(1)})
        elif task.kind == "blank":
            contexts = [f"{start} {word}" for word in generator.sample(WORDS, 2)]
            rows.append({"context_options": contexts, "continuation": words(3), "gold": number % 2})
        else:
            # The options start alike, and in some rows one is the start of the other two.
            choices = [f"the {word} {words(2)}" for word in generator.sample(WORDS, 3)]
            if number % 4 == 0:
                choices[number % 3] = "the"
            rows.append({"query": start, "choices": choices, "gold": generator.randrange(3)})
    return rows


def write_bundle(monkeypatch, count=12):
    """Write the files into the working folder, and give each task's rows."""
    rows_by_task = {}
    for name, task in list(CORE_TASKS.items()):
        rows = rows_by_task[name] = rows_of(task, count)
        path = Path(BUNDLE, "eval_data", task.file)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        if task.checksum:
            monkeypatch.setitem(CORE_TASKS, name, replace(task, checksum=sha256(path.read_bytes())))

    rows = rows_by_task["core:hellaswag"]
    digest = items_digest(Item(row["query"], tuple(row["choices"]), row["gold"]) for row in rows)
    entry = CATALOG["hellaswag"]
    pinned = replace(entry, scored=replace(entry.scored, digest=digest))
    monkeypatch.setitem(CATALOG, "hellaswag", pinned)
    return rows_by_task


def record(label, is_right, step=None, **settings):
    """A run that gets an item right where `is_right(task, position)` says so."""
    settings = {"suite": "core", "data_dir": BUNDLE, **settings}
    plan = make_plan(TaskSettings(**settings))
    scores = []
    for index, row in enumerate(plan.prompt_rows()):
        wins = row["gold"] == is_right(row["benchmark"].removeprefix("core:"), row["item"])
        scores.append(Score(index, -1.0 if wins else -2.0 - row["option"], 1, wins))
    return scripted.record_of(plan, scores, label, step)
