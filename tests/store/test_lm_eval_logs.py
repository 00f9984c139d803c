"""Logs that lm-eval really writes, here for a tiny model on made-up rows."""

import json
import shutil
from functools import partial
from pathlib import Path

import pytest
import yaml
from lm_eval_files import CLEAN, QUIZ, TASKS, run_lm_eval, write_task

import zseval
from zseval.store.folders import read_runs
from zseval.tasks.catalog_readers import json_lines
from zseval.tasks.sources import SAMPLE_FOLDER

pytestmark = pytest.mark.xdist_group("logs")


@pytest.fixture(scope="module")
def logs(tmp_path_factory, model_folder):
    root = tmp_path_factory.mktemp("logs")
    task = partial(write_task, root)
    task("quiz", CLEAN, **QUIZ)
    by_text = [{**row, "answer": row["choices"][row["answer"]]} for row in json_lines(CLEAN)[:3]]
    task("by_text", by_text, **QUIZ)
    task(
        "writing",
        CLEAN,
        doc_to_text="question",
        doc_to_target="question",
        output_type="loglikelihood",
    )
    for name, benchmark, definition in (
        ("winogrande", "winogrande", "default.yaml"),
        ("blanks", "winogrande", "default.yaml"),
        ("hellaswag", "hellaswag", "hellaswag.yaml"),
    ):
        rows = SAMPLE_FOLDER / benchmark / "rows.jsonl"
        task(name, rows, ("train", "validation"), include=str(TASKS / benchmark / definition))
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
    names = ["quiz", "by_text", "writing", "winogrande", "blanks", "hellaswag", "mmlu"]
    return root / "out", run_lm_eval(root, model_folder, names, root / "out")


def test_a_log_gives_lm_evals_own_figures_back(logs, zseval):
    folder, theirs = logs
    output = zseval("report", folder, "--group-by", "subject", "--json")
    ours = {(r["benchmark"], r["rule"]): r["accuracy"] / 100 for r in output.json["results"]}
    assert ours.pop(("writing", "greedy")) == theirs["writing"]["acc,none"]
    (perplexity,) = output.json["measure_results"]
    assert perplexity["value"] == pytest.approx(theirs["writing"]["perplexity,none"])
    expected = {
        (task, rule): figures[f"{metric},none"]
        for task, figures in theirs.items()
        for metric, rule in (("acc", "sum"), ("acc_norm", "per-char"))
        if f"{metric},none" in figures and task != "writing" and not task.startswith("mmlu_")
    }
    assert len(expected) == 9
    assert ours == pytest.approx(expected)
    assert [(g["group"], g["accuracy"] / 100) for g in output.json["groups"]] == [
        (s, pytest.approx(theirs[f"mmlu_{s}"]["acc,none"])) for s in ("anatomy", "virology")
    ]
    assert [r["shots"] for r in output.json["results"] if r["benchmark"] == "mmlu"] == [2]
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
        "writing": 6,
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


@pytest.mark.parametrize("score", ["-inf", "nan"])
def test_a_score_that_is_no_number_is_refused(logs, zseval, score):
    (file,) = shutil.copytree(logs[0], Path("log")).glob("*/samples_quiz_*")
    samples = json_lines(file)
    samples[2]["filtered_resps"][1][0] = score
    file.write_text("\n".join(map(json.dumps, samples)))
    refusal = zseval("compare", logs[0], "log", "--check", code=2).err
    assert f"item 2 of quiz has a score of {score}" in refusal


def test_a_results_file_names_one_run(model_folder, tmp_path, zseval):
    write_task(tmp_path, "quiz", CLEAN, **QUIZ)
    run_lm_eval(tmp_path, model_folder, ["quiz"], "out/x.json", limit=4)
    run_lm_eval(tmp_path, model_folder, ["quiz"], "out/y.json")
    first, second = sorted(Path("out").glob("*.json"))
    for path, count in (("out/x.json", 4), (first, 4), (second, 6)):
        assert zseval("compare", path, second, "--json").json["shared_items"] == {"quiz": count}
    zseval("report", "out/x.json")
    assert Path("out/x.html").exists()
    refusal = zseval("compare", "out", second, code=2).err
    assert f"Name one by its results file:\n  {first}\n  {second}" in refusal


def test_a_task_with_two_filters_gives_each_item_once(model_folder, tmp_path):
    filters = [{"name": name, "filter": [{"function": "take_first"}]} for name in ("a", "b")]
    write_task(tmp_path, "quiz", CLEAN, filter_list=filters, **QUIZ)
    run_lm_eval(tmp_path, model_folder, ["quiz"], "out")
    (record,) = read_runs([Path("out")])
    assert record.items["id"].to_pylist() == list("012345")


@pytest.mark.parametrize(("chat", "as_turns"), [(True, True), (True, False), (False, False)])
def test_questions_are_read_without_examples_or_chat_markers(
    model_folder, tmp_path, chat, as_turns
):
    folder = shutil.copytree(model_folder, tmp_path / "model")
    (folder / "chat_template.jinja").write_text(
        "{% for m in messages %}<{{ m.role }}>\n\n{{ m.content + eos_token }}{% endfor %}"
        "{% if add_generation_prompt %}<assistant>\n\n{% endif %}"
    )
    write_task(tmp_path, "quiz", CLEAN, **QUIZ | {"doc_to_text": "Q: {{question}}\n\nA:"})
    options = {"apply_chat_template": chat, "fewshot_as_multiturn": as_turns, "num_fewshot": 2}
    run_lm_eval(tmp_path, folder, ["quiz"], "out", **options)
    (record,) = read_runs([Path("out")])
    rows = json_lines(CLEAN)
    assert record.items["question"].to_pylist() == [f"Q: {row['question']}\n\nA:" for row in rows]
    assert record.items["options"].to_pylist() == [row["choices"] for row in rows]
