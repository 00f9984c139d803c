import json
from pathlib import Path

import lm_eval
import pytest
import tiny
import transformers
import yaml
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager

import zseval
from zseval.backends.local.paths.plain import plain_score
from zseval.backends.local.runner import Runner
from zseval.errors import InputError
from zseval.integrations import ZsevalLM
from zseval.types import TokenRequest


@pytest.fixture
def tasks(tmp_path, monkeypatch):
    """A folder with one task, `quiz`, on a local file."""
    # Otherwise `datasets` reports each load to a counter on the internet.
    monkeypatch.setattr("datasets.config.HF_UPDATE_DOWNLOAD_COUNTS", False)
    files = {"test": str(tiny.INPUTS / "clean.jsonl")}
    task = {
        "task": "quiz",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": files, "cache_dir": str(tmp_path / "datasets")},
        "test_split": "test",
        "fewshot_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "Q: {{question}}\nA:",
        "doc_to_choice": "choices",
        "doc_to_target": "answer",
        "metric_list": [{"metric": "acc"}, {"metric": "acc_norm"}],
    }
    (tmp_path / "tasks").mkdir()
    (tmp_path / "tasks/quiz.yaml").write_text(yaml.safe_dump(task))
    return tmp_path / "tasks"


def asked(kind, *arguments):
    return [Instance(kind, {}, arguments, 0)]


@pytest.mark.parametrize(("shots", "max_length"), [(0, None), (5, None), (5, 40)])
def test_per_item_results_equal_lm_evals_own(shots, max_length, tasks, model_folder, monkeypatch):
    runners, start = [], Runner.__init__
    monkeypatch.setattr(
        Runner, "__init__", lambda self, *a: runners.append(self) or start(self, *a)
    )
    ours, theirs = (
        lm_eval.simple_evaluate(
            kind(str(model_folder), device="cpu", max_length=max_length),
            tasks=["quiz"],
            num_fewshot=shots,
            task_manager=TaskManager(include_path=str(tasks), include_defaults=False),
            bootstrap_iters=0,
        )["samples"]["quiz"]
        for kind in (ZsevalLM, HFLM)
    )
    assert [dict(runner.work.paths) for runner in runners] == [{"tree": 18}]
    for mine, other in zip(ours, theirs, strict=True):
        (scores, flags), (expected, expected_flags) = (
            zip(*s["filtered_resps"], strict=True) for s in (mine, other)
        )
        assert scores == tiny.close_to(expected)
        assert (flags, mine["acc"], mine["acc_norm"]) == (
            expected_flags,
            other["acc"],
            other["acc_norm"],
        )


def test_generation_and_rolling_likelihood_stay_lm_evals(model_folder, monkeypatch):
    monkeypatch.setattr(Runner, "score", None)
    ours, theirs = (kind(str(model_folder), device="cpu") for kind in (ZsevalLM, HFLM))
    rolling = asked("loglikelihood_rolling", "Ice is cold")
    generating = asked("generate_until", "Ice is", {"until": ["."], "max_gen_toks": 3})
    assert ours.loglikelihood_rolling(rolling) == theirs.loglikelihood_rolling(rolling)
    assert ours.generate_until(generating) == theirs.generate_until(generating)


def test_a_token_across_the_join_is_still_scored(model_folder):
    ((score, _),) = ZsevalLM(str(model_folder), device="cpu").loglikelihood(
        asked("loglikelihood", "Answe", "r")
    )
    request = TokenRequest(*(tuple(tiny.tokenizer().encode(text)) for text in ("Answe", "r")))
    assert score == tiny.close_to(plain_score(tiny.model(), request).logprob)


@pytest.mark.parametrize("loaded", [False, True])
def test_flan_t5_keeps_its_head(loaded):
    name = "google/flan-t5-small"
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name).train() if loaded else name
    ours = ZsevalLM(model, device="cpu")
    ((score, _),) = ours.loglikelihood(asked("loglikelihood", "Ice is", " cold"))
    assert -15 < score < 0
    assert ours.model.lm_head.weight is not ours.model.shared.weight
    assert ours.model.training == loaded


def test_the_command_passes_its_arguments_through(zseval, tasks, model_folder):
    model = ("--model_args", f"pretrained={model_folder},batch_tokens=64", "--device", "cpu")
    output = zseval(
        "lm-eval",
        *model,
        "--tasks",
        tasks / "quiz.yaml",
        "--limit",
        2,
        "--output_path",
        "out",
        "--log_samples",
    )
    assert "zseval report DIR" in output.err.splitlines()[-1]
    assert zseval("report", "out", "--json").json["results"][0]["n"] == 2
    (written,) = (json.loads(path.read_text()) for path in Path("out").rglob("results_*.json"))
    assert (written["config"]["model"], written["n-samples"]["quiz"]["effective"]) == ("zseval", 2)


def test_the_example_in_the_docs(tasks, model_folder):
    page = (Path(__file__).parents[2] / "docs/lm-eval.md").read_text("utf-8")
    example = page.rpartition("```python\n")[2].partition("```")[0]
    example = example.replace("openai-community/gpt2", str(model_folder))
    names = {"local": TaskManager(include_path=str(tasks), include_defaults=False)}
    exec(example.replace('["arc_easy"]', '["quiz"], task_manager=local'), names)
    assert names["results"]["n-shot"] == {"quiz": 5}


def test_precision_arguments_are_honoured_or_refused(model_folder):
    request = asked("loglikelihood", "Ice is", " cold and wet")
    ((exact, _),), ((mixed, _),) = (
        ZsevalLM(
            str(model_folder), device="cpu", softmax_dtype="float32", **keywords
        ).loglikelihood(request)
        for keywords in ({}, {"mixed_precision_dtype": "bfloat16"})
    )
    assert 1e-4 < abs(exact - mixed) < 0.3
    with pytest.raises(InputError, match="softmax_dtype"):
        ZsevalLM(str(model_folder), device="cpu", softmax_dtype="float16")


def test_a_head_of_zeros_gets_no_target_right():
    model, tokenizer = tiny.model(tie_word_embeddings=False), tiny.tokenizer()
    model.lm_head.weight.data.zero_()
    endings = tiny.INPUTS / "wrong/endings.jsonl"
    run = zseval.evaluate(model, tokenizer=tokenizer, benchmarks=endings, kind="target")
    assert run.results[0]["accuracy"] == 0
    lm = ZsevalLM(model, tokenizer=tokenizer)
    ((_, is_greedy),) = lm.loglikelihood(asked("loglikelihood", "The ferry crossed the", " river"))
    assert not is_greedy
