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
from zseval.types import CHOICE_KINDS

datasets.config.HF_HUB_OFFLINE = True  # it may have been imported before `measurements`

TASKS = {name: entry.lm_eval for name, entry in CATALOG.items() if entry.kind in CHOICE_KINDS}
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
    "lambada",
    "wikitext",
)


def _json_lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def _ai2_rows(path, question_column):
    """Read the layout of OpenBookQA and CommonsenseQA, whose options lie inside the question."""
    rows = []
    for row in _json_lines(path):
        choices = row["question"]["choices"]
        rows.append(
            {
                question_column: row["question"]["stem"],
                "choices": {
                    "label": [choice["label"] for choice in choices],
                    "text": [choice["text"] for choice in choices],
                },
                "answerKey": row["answerKey"],
            }
        )
    return rows


def _labelled(rows_path, labels_path, label_type):
    pairs = zip(_json_lines(rows_path), _json_lines(labels_path), strict=True)
    return [{**row, "label": label_type(label)} for row, label in pairs]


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


def _articles(path):
    """Give WikiText a row for each article, which starts at a heading such as " = Title = "."""
    pages = []
    for line in pq.read_table(path)["text"].to_pylist():
        is_title = line.startswith(" = ") and line.endswith(" = \n") and line.count("=") == 2
        if is_title:
            pages.append("")
        if pages:
            pages[-1] += line or " \n"
    return [{"page": page.removesuffix("\n")} for page in pages[:-1]] + [{"page": pages[-1]}]


def hub_splits(task, folder):
    """Read a task into the Hub's columns and splits, without the readers that are under test."""
    if task.startswith("mmlu_"):
        subject = [("subject", "=", task.removeprefix("mmlu_"))]
        return {
            split: pq.read_table(folder / f"mmlu/{split}.parquet", filters=subject).to_pylist()
            for split in ("test", "dev")
        }
    if task == "lambada_openai":
        return {"test": _json_lines(folder / "lambada/lambada_test_en.jsonl")}
    if task == "wikitext":
        pages = _articles(folder / "wikitext/test.parquet")
        return {"train": pages[:1], "validation": pages[:1], "test": pages}
    parquet_files = list((folder / task.replace("_", "-")).glob("*.parquet"))
    if parquet_files:
        splits = {path.stem: pq.read_table(path).to_pylist() for path in parquet_files}
        return {"train": splits["validation"][:10], **splits}
    if task == "copa":
        rows = _copa(folder / "copa/copa-dev.xml")
        return {"train": rows[:400], "validation": rows[400:]}
    if task == "openbookqa":
        dev = _ai2_rows(folder / "obqa/dev.jsonl", "question_stem")
        test = _ai2_rows(folder / "obqa/test.jsonl", "question_stem")
        return {"train": dev, "validation": dev, "test": test}
    if task == "commonsense_qa":
        rows = _ai2_rows(folder / "csqa/dev_rand_split.jsonl", "question")
    elif task == "piqa":
        rows = _labelled(folder / "piqa/valid.jsonl", folder / "piqa/valid-labels.lst", int)
    else:
        rows = _labelled(folder / "siqa/dev.jsonl", folder / "siqa/dev-labels.lst", str)
    return {"train": rows, "validation": rows}


def evaluate_locally(model, tasks, folder, limit, shots=0, samples=None):
    """Run lm-eval, and give each task's records of items. `samples` picks them by position."""

    def load(task, *_, **__):
        splits = hub_splits(task.config.task, folder)
        task.dataset = datasets.DatasetDict(
            {split: datasets.Dataset.from_list(rows) for split, rows in splits.items()}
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
