from pathlib import Path

import pytest
import scripted
from huggingface_hub import ModelCard

from zseval.store.run_files import write_record


def read_back(zseval):
    zseval("report", "run", "--only", "model-index", "--export", "card.yaml")
    return ModelCard(f"---\n{Path('card.yaml').read_text('utf-8')}---\n# A model").data


def test_the_hub_reads_back_every_figure_of_the_run(zseval):
    facts = {"arc-easy": {"shots": 5}, "obqa": {"split": "harness"}, "copa": {"split": "dev"}}
    rules = ["per-char", "sum"]
    write_record(
        scripted.published(facts, as_harness=True, rules=rules, label="me/model: 1"), Path("run")
    )
    card = read_back(zseval)
    assert card.model_name == "me/model: 1"
    datasets = {
        "arc-easy": ("allenai/ai2_arc", "ARC-Easy", "test"),
        "obqa": ("allenai/openbookqa", "main", "test"),
        "copa": ("aps/super_glue", "copa", "dev"),
    }
    figures = {
        (r.dataset_type, r.dataset_config, r.dataset_split, r.metric_type, r.metric_config): r
        for r in card.eval_results
    }
    assert len(figures) == len(card.eval_results) == 3 * 5
    for result in zseval("report", "run", "--json").json["results"]:
        method = f"harness:{result['rule']}"
        configs = {"accuracy": method, "gold_probability": method, "bits_per_byte": "harness"}
        for measure, config in configs.items():
            figure = figures[(*datasets[result["benchmark"]], measure, config)]
            rounding = 0.005 if measure == "accuracy" else 0.00005
            assert figure.metric_value == pytest.approx(result[measure], abs=rounding)
            assert figure.metric_args == {"num_few_shot": result["shots"], "items": 12}


def test_a_sample_does_not_pass_for_the_real_benchmark(zseval):
    write_record(scripted.record("sample:copa", None, "cloze", "sum", limit=5), Path("run"))
    result = read_back(zseval).eval_results[0]
    assert (result.dataset_type, result.dataset_name) == (
        "sample-copa",
        "COPA-like (5 of its items)",
    )


def test_a_card_is_one_models_and_is_yaml(zseval):
    runs = [scripted.saved(name, range(3), n=5) for name in ("a", "b")]
    only = ["--only", "model-index", "--export"]
    assert "one model's" in zseval("report", *runs, *only, "c.yaml", code=2).err
    assert "card.yaml" in zseval("report", "a", *only, "c.md", code=2).err


def test_a_text_has_its_perplexities_and_no_questions_to_check(zseval, model_folder):
    Path("notes.jsonl").write_text('{"text": "Ice is cold."}\n' * 2 + '{"text": "Tea is hot."}')
    assert "Ice is cold." in zseval("prompts", "-b", "notes.jsonl", "--kind", "text").out
    arguments = ["-b", "notes.jsonl", "--kind", "text", "--out", "run", "--json"]
    printed = zseval("run", model_folder, *arguments).json
    assert printed["audit"] == []
    figures = {result.metric_type: result.metric_value for result in read_back(zseval).eval_results}
    expected = {result["measure"]: result["value"] for result in printed["measure_results"]}
    assert "word_perplexity" in figures
    assert figures == pytest.approx(expected, rel=1e-3)
