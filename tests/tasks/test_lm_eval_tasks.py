"""`-b lm-eval:NAME` and `-b lm-eval:FILE.yaml`, held against lm-eval on made-up rows."""

import json
import logging
import sys
from functools import partial
from pathlib import Path

import pytest
import tiny
import yaml
from lm_eval_files import CLEAN, QUIZ, TASKS, run_lm_eval, write_task

import zseval as package
from perf.checks.agreement import agreements
from zseval.store.lm_eval.logs import results_files
from zseval.store.run_files import write_record
from zseval.tasks.catalog_readers import json_lines
from zseval.tasks.lm_eval.index import find
from zseval.tasks.lm_eval.loading import calling_lm_eval
from zseval.tasks.sources import SAMPLE_FOLDER

pytestmark = pytest.mark.xdist_group("lm-eval")
CHOICES = ["quiz", "winogrande", "hellaswag", "mutual", "truths", "pair"]


@pytest.fixture(autouse=True)
def no_download_counter(monkeypatch):
    monkeypatch.setattr("datasets.config.HF_UPDATE_DOWNLOAD_COUNTS", False)


@pytest.fixture(scope="module")
def tasks(tmp_path_factory):
    """A folder of definitions. Four of them include lm-eval's own, with their Python hooks."""
    root = tmp_path_factory.mktemp("tasks")
    task = partial(write_task, root)
    rows = json_lines(CLEAN)
    task("quiz", CLEAN, **QUIZ)
    task("long", CLEAN, **QUIZ)
    task("short", rows[:3], **QUIZ)
    task("mutual", CLEAN, **QUIZ | {"metric_list": [{"metric": "acc_mutual_info"}]})
    task("writing", CLEAN, doc_to_text="question", doc_to_target="question")
    for name, definition in (("winogrande", "default.yaml"), ("hellaswag", "hellaswag.yaml")):
        file = SAMPLE_FOLDER / name / "rows.jsonl"
        task(name, file, ("train", "validation"), include=str(TASKS / name / definition))
    truths = [
        {"question": row["question"], "mc2_targets": {"choices": [*"abc"], "labels": [1, 0, 1]}}
        for row in rows
    ]
    mc2 = str(TASKS / "truthfulqa/truthfulqa_mc2.yaml")
    task("truths", truths, ("validation",), include=mc2, doc_to_text="Q: {{question}}\nA:")
    texts = [{"text": row["question"], "page": row["question"] * 40} for row in rows]
    task("ends", texts, include=str(TASKS / "lambada/lambada_openai.yaml"))
    splits = ("train", "validation", "test")
    task("pages", texts, splits, include=str(TASKS / "wikitext/wikitext.yaml"))
    for name, members in (("pair", ["long", "short"]), ("mixed", ["quiz", "short", "writing"])):
        mean = [{"metric": "acc", "weight_by_size": False}]
        group = {"group": name, "task": members, "aggregate_metric_list": mean}
        (root / f"{name}.yaml").write_text(yaml.safe_dump(group))
    return root


def files(tasks, *names):
    return [f"lm-eval:{tasks / name}.yaml" for name in names]


@pytest.fixture(scope="module")
def chat_model(tmp_path_factory):
    """Its tokenizer adds a start token, and has a chat template."""
    folder = tmp_path_factory.mktemp("models") / "chat"
    tiny.model("llama", max_position_embeddings=1024).save_pretrained(folder)
    tokenizer = tiny.llama_tokenizer()
    tokenizer.chat_template = (
        "{{ bos_token }}{% for m in messages %}<{{ m.role }}>\n{{ m.content }}\n{% endfor %}"
        "{% if add_generation_prompt %}<assistant>\n{% endif %}"
    )
    tokenizer.save_pretrained(folder)
    return folder


def assert_agrees(tasks, model, names, our_options, their_options):
    run = package.evaluate(model, benchmarks=files(tasks, *names), **our_options)
    write_record(run._analysis.record, Path("run"))
    run_lm_eval(tasks, model, names, "log", **their_options)
    found = agreements(Path("run"), *results_files(Path("log")))
    assert [difference for one in found for difference in one.differences] == []
    assert len(found) == len(names)
    return run


def test_every_item_and_figure_is_lm_evals_and_pairs_with_its_log(tasks, model_folder):
    names = [*CHOICES, "ends", "pages"]
    run = assert_agrees(tasks, model_folder, names, {}, {})
    shared = package.compare("log", run).shared_items
    # A log is read without its scores of the options alone, which mutual information needs.
    assert set(shared) == set(names) - {"mutual"}
    assert sum(shared.values()) == len(run.items()) - 6


def test_so_it_is_with_examples_in_a_chat_and_a_start_token(tasks, chat_model):
    ours = {"shots": 2, "chat": True, "system": "Be brief."}
    theirs = {"num_fewshot": 2, "apply_chat_template": True, "system_instruction": "Be brief."}
    assert_agrees(tasks, chat_model, ["quiz", "winogrande", "truths"], ours, theirs)
    with pytest.raises(package.InputError, match="lacks its prompts as a chat"):
        package.evaluate(chat_model, against="run")


def test_tasks_mix_with_ours_and_their_run_opens_without_lm_eval(
    tasks, model_folder, zseval, monkeypatch
):
    benchmarks = {"sample:copa": None, "mine": {"file": files(tasks, "truths")[0]}}
    Path("suite.yaml").write_text(json.dumps({"benchmarks": benchmarks}))
    arguments = ("--suite", "suite.yaml", "-b", "mine", "-b", "sample:copa", "--out", "run")
    printed = zseval("run", model_folder, *arguments, "--json").json
    assert [(r["benchmark"], r["measure"]) for r in printed["measure_results"]] == [("mine", "acc")]
    for name in [name for name in sys.modules if name.partition(".")[0] == "lm_eval"]:
        monkeypatch.setitem(sys.modules, name, None)
    assert zseval("report", "run", "--json").json == printed
    refusal = zseval("run", model_folder, "--against", "run", code=2).err
    assert "mine is judged by the task's own code" in refusal
    assert "[lm-eval]" in zseval("run", "no-such-model", "-b", files(tasks, "quiz")[0], code=2).err


def test_a_group_is_without_its_task_that_generates(tasks, model_folder, caplog):
    run = package.evaluate(model_folder, benchmarks=files(tasks, "mixed"))
    assert set(run.items()["group"].to_pylist()) == {"quiz", "short"}
    assert "Skipping writing" in caplog.text
    again = package.evaluate(model_folder, against=run)
    assert again.metrics() == run.metrics()


@pytest.mark.parametrize(
    ("benchmark", "message"),
    [
        ("lm-eval:gsm8k", "it generates text"),
        ("lm-eval:no_such_task", "`lm-eval ls tasks` lists them"),
        ("lm-eval:nowhere.yaml", "There is no nowhere.yaml"),
        ("lm-eval:no_data.yaml", "cannot load lm-eval:no_data.yaml or its data"),
        ("sciq", "Give -b lm-eval:sciq"),
    ],
)
def test_what_cannot_be_scored_is_refused_before_any_model(benchmark, message, zseval):
    write_task(Path(), "no_data", Path("missing.jsonl"), **QUIZ)
    assert message in zseval("run", "no-such-model", "-b", benchmark, code=2).err


def test_a_tag_that_spans_folders_has_the_tasks_of_all():
    manager, name = find("lm-eval:social_bias")
    folders = {manager.task_index[task].yaml_path.parent for task in manager.task_index[name].tags}
    assert len(manager.task_index[name].tags) == 14  # as in lm-eval's whole index
    assert len(folders) > 1


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("ABA", "In 3 of the 3 rows of lm-eval:keyed, the key matches no option: row 1"),
        ([0, 2, 1], "row 2 of keyed has 2 and 2 options"),
        ([0, 1, -1], "row 3 of keyed has -1 and 2 options"),
        ([2, 0, 1], "cannot read row 1 of lm-eval:keyed.yaml"),
    ],
)
def test_a_key_that_matches_no_option_is_refused_with_its_row(keys, message, zseval):
    rows = json_lines(tiny.INPUTS / "wrong/letter_key.jsonl")
    rows = [row | {"key": key} for row, key in zip(rows, keys, strict=True)]
    columns = {"doc_to_text": "q", "doc_to_choice": "opts", "doc_to_target": "key"}
    write_task(Path(), "keyed", rows, **QUIZ | columns)
    refusal = zseval("run", "no-such-model", "-b", "lm-eval:keyed.yaml", code=2).err
    assert message in " ".join(refusal.split())
    assert "network" not in refusal


def test_lm_evals_warnings_about_the_data_are_passed_on(caplog):
    with calling_lm_eval("", ""):
        for message in ("3 rows were dropped", "metric acc is defined, but aggregation is not") * 2:
            logging.getLogger("lm_eval.api.task").warning(message)
    assert caplog.messages == ["lm-eval warns: 3 rows were dropped"]


def test_inputs_that_only_lm_eval_would_cut_are_counted():
    rows = [{"question": "Ice is cold. " * n, "choices": ["a", "b"], "answer": 0} for n in (1, 12)]
    write_task(Path(), "lengths", rows, **QUIZ)
    rope = {"rope_type": "dynamic", "factor": 4.0, "rope_theta": 10000.0}
    model = tiny.model("llama", max_position_embeddings=32, rope_parameters=rope)
    run = package.evaluate(model, tokenizer=tiny.tokenizer(), benchmarks="lm-eval:lengths.yaml")
    assert run.info["counts"]["unlike_lm_eval"]["cut_by_lm_eval"] == 2
    assert "in 2 requests lm-eval would cut" in run._repr_html_()


def test_a_task_with_two_right_answers_passes_only_within_a_margin(zseval):
    rows = [{"question": f"Is {n} odd?", "choices": [*"abc"], "answer": [0, 1]} for n in range(6)]
    write_task(Path(), "two", rows, **QUIZ | {"metric_list": [{"metric": "acc"}]})
    evaluator = package.Evaluator(tokenizer=tiny.tokenizer(), benchmarks="lm-eval:two.yaml")
    for name in ("base", "same"):
        write_record(evaluator(tiny.model())._analysis.record, Path(name))
    assert "Give --margin" in zseval("compare", "base", "same", "--check", code=2).err
    narrow = zseval("compare", "base", "same", "--check", "--margin", 5, "--json", code=3).json
    assert (narrow["check"][0]["outcome"], narrow["measures"][0]["no_worse"]) == (
        "undecided",
        False,
    )
    zseval("compare", "base", "same", "--check", "--margin", 40)
