"""lm-eval's own task definitions, reading the benchmarks' original files instead of the Hub."""

import json
from pathlib import Path
from unittest.mock import patch

import datasets
import lm_eval
import pyarrow.parquet as pq
from defusedxml import ElementTree
from lm_eval.api.task import ConfigurableTask
from lm_eval.tasks import TaskManager

from zseval.tasks.catalog import CATALOG

datasets.config.HF_HUB_OFFLINE = True  # it may have been imported before `measuring`

TASKS = {name: entry.lm_eval for name, entry in CATALOG.items()}
_FOLDERS = (
    "commonsense_qa",
    "super_glue/copa",
    "openbookqa",
    "piqa",
    "siqa",
    "hellaswag",
    "winogrande",
    "arc",
    "super_glue/boolq",
    "mmlu/default",
)


def _lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def _stems(path, question_column):
    return [
        {
            question_column: row["question"]["stem"],
            "choices": {
                key: [c[key] for c in row["question"]["choices"]] for key in ("label", "text")
            },
            "answerKey": row["answerKey"],
        }
        for row in _lines(path)
    ]


def _labelled(rows, labels, kind):
    pairs = zip(_lines(rows), _lines(labels), strict=True)
    return [{**row, "label": kind(label)} for row, label in pairs]


def _copa(path):
    return [
        {
            "premise": node.findtext("p"),
            "choice1": node.findtext("a1"),
            "choice2": node.findtext("a2"),
            "question": node.get("asks-for"),
            "label": int(node.get("most-plausible-alternative")) - 1,
        }
        for node in ElementTree.parse(path).iter("item")
    ]


def hub_splits(task, folder):
    """The Hub's columns and splits. zseval's readers are not used, since they are under test."""
    name = task.replace("_", "-")
    if task.startswith("mmlu_"):
        subject = [("subject", "=", task.removeprefix("mmlu_"))]
        return {
            split: pq.read_table(folder / f"mmlu/{split}.parquet", filters=subject).to_pylist()
            for split in ("test", "dev")
        }
    if files := {path.stem: path for path in (folder / name).glob("*.parquet")}:
        splits = {split: pq.read_table(path).to_pylist() for split, path in files.items()}
        return {"train": splits["validation"][:10], **splits}
    if task == "copa":
        rows = _copa(folder / "copa/copa-dev.xml")
        return {"train": rows[:400], "validation": rows[400:]}
    if task == "openbookqa":
        dev, test = (
            _stems(folder / f"obqa/{name}.jsonl", "question_stem") for name in ("dev", "test")
        )
        return {"train": dev, "validation": dev, "test": test}
    if task == "commonsense_qa":
        rows = _stems(folder / "csqa/dev_rand_split.jsonl", "question")
    elif task == "piqa":
        rows = _labelled(folder / "piqa/valid.jsonl", folder / "piqa/valid-labels.lst", int)
    else:
        rows = _labelled(folder / "siqa/dev.jsonl", folder / "siqa/dev-labels.lst", str)
    return {"train": rows, "validation": rows}


def evaluate_locally(model, tasks, folder, limit, shots=0, samples=None):
    """Each task's per-item records. `samples` picks items by task and position."""

    def load(task, *_, **__):
        splits = hub_splits(task.config.task, folder)
        task.dataset = datasets.DatasetDict(
            {n: datasets.Dataset.from_list(r) for n, r in splits.items()}
        )

    definitions = [str(Path(lm_eval.__file__).parent / "tasks" / name) for name in _FOLDERS]
    manager = TaskManager(include_path=definitions, include_defaults=False)
    with patch.object(ConfigurableTask, "download", load):
        return lm_eval.simple_evaluate(
            model,
            tasks=list(tasks),
            num_fewshot=shots,
            limit=limit,
            samples=samples,
            task_manager=manager,
            bootstrap_iters=0,
        )["samples"]
