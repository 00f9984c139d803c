"""Logs that lm-eval really writes, here for a tiny model on made-up rows."""

import json
import shutil
from pathlib import Path

import lm_eval
import pytest
import tiny
import yaml

import zseval
from zseval.tasks.readers import json_lines
from zseval.tasks.sources import SAMPLE_FOLDER

pytestmark = pytest.mark.xdist_group("logs")
TASKS = Path(lm_eval.__file__).with_name("tasks")
QUIZ = {"doc_to_text": "Q: {{question}}\nA:", "doc_to_choice": "choices", "doc_to_target": "answer"}
QUIZ |= {
    "output_type": "multiple_choice",
    "metric_list": [{"metric": "acc"}, {"metric": "acc_norm"}],
}


@pytest.fixture(scope="module")
def logs(tmp_path_factory, model_folder):
    root, clean = tmp_path_factory.mktemp("logs"), tiny.INPUTS / "clean.jsonl"

    def task(name, rows, splits=("test",), **config):
        if isinstance(rows, list):
            (root / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
        files = dict.fromkeys(
            splits, str(root / f"{name}.jsonl" if isinstance(rows, list) else rows)
        )
        where = {
            "dataset_path": "json",
            "dataset_name": None,
            "tag": [],
            "dataset_kwargs": {"data_files": files, "cache_dir": str(root / "cache")},
        }
        config = {
            "task": name,
            **where,
            **({} if "include" in config else {"test_split": "test"}),
            **config,
        }
        (root / f"{name}.yaml").write_text(yaml.safe_dump(config))

    task("quiz", clean, **QUIZ)
    task(
        "by_text",
        [{**row, "answer": row["choices"][row["answer"]]} for row in json_lines(clean)[:3]],
        **QUIZ,
    )
    task(
        "writing",
        clean,
        doc_to_text="question",
        doc_to_target="question",
        output_type="loglikelihood",
    )
    for name, own in (
        ("winogrande", "winogrande/default.yaml"),
        ("hellaswag", "hellaswag/hellaswag.yaml"),
    ):
        task(
            name,
            SAMPLE_FOLDER / name / "rows.jsonl",
            ("train", "validation"),
            include=str(TASKS / own),
        )
    task(
        "blanks",
        SAMPLE_FOLDER / "winogrande/rows.jsonl",
        ("train", "validation"),
        include=str(TASKS / "winogrande/default.yaml"),
    )
    for subject in ("anatomy", "virology"):
        rows = [
            {
                "question": f"{subject} {n}?",
                "subject": subject,
                "choices": [*"wxyz"],
                "answer": n % 4,
            }
            for n in range(5)
        ]
        task(
            f"mmlu_{subject}",
            rows,
            ("test", "dev"),
            include=str(TASKS / f"mmlu/default/mmlu_{subject}.yaml"),
            num_fewshot=2,
        )
    group = {
        "group": "mmlu",
        "task": ["mmlu_anatomy", "mmlu_virology"],
        "aggregate_metric_list": [{"metric": "acc", "weight_by_size": True}],
    }
    (root / "mmlu.yaml").write_text(yaml.safe_dump(group))
    from lm_eval.loggers import EvaluationTracker
    from lm_eval.tasks import TaskManager

    tracker = EvaluationTracker(output_path=str(root / "out"))
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr("datasets.config.HF_UPDATE_DOWNLOAD_COUNTS", False)
        results = lm_eval.simple_evaluate(
            "hf",
            f"pretrained={model_folder}",
            ["quiz", "by_text", "writing", "winogrande", "blanks", "hellaswag", "mmlu"],
            device="cpu",
            task_manager=TaskManager(include_path=str(root), include_defaults=False),
            evaluation_tracker=tracker,
            bootstrap_iters=0,
        )
    samples = results.pop("samples")
    tracker.save_results_aggregated(results=results, samples=samples)
    for name in results["configs"]:
        tracker.save_results_samples(task_name=name, samples=samples[name])
    return root / "out", results["results"]


def test_a_log_gives_lm_evals_own_figures_back(logs, zseval):
    folder, theirs = logs
    output = zseval("report", folder, "--group-by", "subject", "--json")
    ours = {(r["benchmark"], r["rule"]): r["accuracy"] / 100 for r in output.json["results"]}
    expected = {
        (task, rule): own[f"{metric},none"]
        for task, own in theirs.items()
        for metric, rule in (("acc", "sum"), ("acc_norm", "per-char"))
        if f"{metric},none" in own and task != "writing" and not task.startswith("mmlu_")
    }
    assert len(expected) == 9
    assert ours == pytest.approx(expected)
    assert [(g["group"], g["accuracy"] / 100) for g in output.json["groups"]] == [
        (s, pytest.approx(theirs[f"mmlu_{s}"]["acc,none"])) for s in ("anatomy", "virology")
    ]
    assert [r["shots"] for r in output.json["results"] if r["benchmark"] == "mmlu"] == [2]
    assert "Skipping writing: it is a loglikelihood task" in output.err
    assert "counts of tokens" in zseval("report", folder, "-r", "per-token", code=2).err


def test_a_log_shares_every_item_with_a_harness_run_and_with_itself(logs, model_folder):
    run = zseval.evaluate(
        model_folder,
        benchmarks=["sample:winogrande", "sample:hellaswag"],
        formats="harness",
        rules=["sum", "per-char"],
    )
    found = zseval.compare(logs[0], run)
    assert found.shared_items == {"winogrande": 8, "hellaswag": 8}
    assert [e["fixed"] + e["broken"] for e in found.effects] == [0, 0, 0]
    assert max(abs(m["percent"]) for m in found.measures) < 0.01
    assert zseval.compare(logs[0], logs[0]).shared_items == {
        "quiz": 6,
        "by_text": 3,
        "winogrande": 8,
        "blanks": 8,
        "hellaswag": 8,
        "mmlu": 10,
    }


def test_a_log_without_samples_or_with_cut_ones(logs, zseval):
    (samples,) = shutil.copytree(logs[0], Path("log")).glob("*/samples_quiz_*")
    samples.write_bytes(samples.read_bytes()[:-50])
    assert "not as lm-eval 0.4 writes them" in zseval("report", "log", code=2).err
    samples.unlink()
    assert "--log_samples" in zseval("report", "log", code=2).err
