"""Tasks of lm-eval's on local files, and the logs that it writes for them."""

import json
from pathlib import Path

import lm_eval
import pytest
import tiny
import yaml

TASKS = Path(lm_eval.__file__).with_name("tasks")
CLEAN = tiny.INPUTS / "clean.jsonl"
QUIZ = {"doc_to_text": "Q: {{question}}\nA:", "doc_to_choice": "choices", "doc_to_target": "answer"}
QUIZ |= {
    "output_type": "multiple_choice",
    "metric_list": [{"metric": "acc"}, {"metric": "acc_norm"}],
}


def write_task(root, name, rows, splits=("test",), **config):
    """Define a task of lm-eval's on a file, or on a list of rows."""
    file = rows
    if isinstance(rows, list):
        file = root / f"{name}.jsonl"
        file.write_text("\n".join(map(json.dumps, rows)))
    files = dict.fromkeys(splits, str(file))
    config |= {
        "task": name,
        "dataset_path": "json",
        "dataset_name": None,
        "tag": [],
        "dataset_kwargs": {"data_files": files, "cache_dir": str(root / "cache")},
    }
    if "include" not in config:
        config["test_split"] = "test"
    (root / f"{name}.yaml").write_text(yaml.safe_dump(config))


def run_lm_eval(root, model_folder, tasks, output_path, model="hf", **options):
    """Run tasks that are defined in `root`, write their log, and return lm-eval's figures."""
    from lm_eval.loggers import EvaluationTracker
    from lm_eval.tasks import TaskManager

    tracker = EvaluationTracker(output_path=str(output_path))
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr("datasets.config.HF_UPDATE_DOWNLOAD_COUNTS", False)
        results = lm_eval.simple_evaluate(
            model,
            f"pretrained={model_folder}",
            tasks,
            device="cpu",
            task_manager=TaskManager(include_path=str(root), include_defaults=False),
            evaluation_tracker=tracker,
            bootstrap_iters=0,
            **options,
        )
    samples = results.pop("samples")
    tracker.save_results_aggregated(results=results, samples=samples)
    for name in results["configs"]:
        tracker.save_results_samples(task_name=name, samples=samples[name])
    return results["results"]
