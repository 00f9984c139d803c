"""One use of each library. `make test-lowest` runs this on the lowest versions that we allow."""

from pathlib import Path

import own_models
import pytest
import tiny
import transformers
from tokenizers import Tokenizer

import zseval as package
from zseval.types import TokenRequest

EXAMPLES = tuple(range(100, 140))
REQUESTS = [
    TokenRequest((*EXAMPLES, *question), option)
    for question in [(5,), (6, 7, 8)]
    for option in [(7, 8, 9), (7, 10), (11,)]
]


def tokenizer():
    """Unlike GPT-2's class, this one is made in the same way by every version of transformers."""
    backend = Tokenizer.from_str(tiny.trained_as_json("bytes"))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token=tiny.END)


@pytest.mark.parametrize("kind", ["gpt2", "llama", "gemma2", "lfm2", "mamba", "t5"])
def test_transformers_models_take_a_fast_path(kind):
    runner = tiny.Runner(tiny.model(kind))
    scores = tiny.all_scores(runner, REQUESTS)
    plain = [batch[0] for batch in runner.score_plainly(REQUESTS)]
    assert [score.logprob for score in scores] == tiny.close_to(
        [score.logprob for score in sorted(plain)]
    )
    assert set(runner.work.paths).isdisjoint({"padded", "plain"})


def test_stored_models_on_users_files_give_a_report_and_its_exports(zseval):
    for seed, name in enumerate(("base", "other")):
        tiny.model(seed=seed).save_pretrained(name)
        tokenizer().save_pretrained(name)
    files = ["windows.csv", "workbook.xlsx", "hub-export.parquet"]
    asked = [part for file in files for part in ("-b", tiny.INPUTS / file)]
    asked += ["-b", "sample:copa", "-f", "cloze", "-r", "sum", "--limit", 3]
    results = zseval("run", "base", "other", *asked, "--out", "both", "--json").json["results"]
    assert [result["n"] for result in results] == [3] * 8
    shown = zseval("report", "both", "--export", "table.tex")
    assert shown.text.startswith("On average over 4 benchmarks, other is")
    assert "zseval run" in zseval("run", "--help").out


def test_an_own_module_gets_a_curve_and_a_divergence(zseval):
    evaluator = package.Evaluator(**tiny.WITH_KL, tokenizer=tokenizer(), out="curve")
    model = own_models.built(own_models.NanochatLike)
    evaluator(model, step=0)
    run = evaluator(tiny.noised(model, 0.02), step=1)
    assert run.info["engine"] == "folded"
    assert 0 < run.metrics()["t/kl_divergence"] < 1
    assert package.load_run("curve/step-1").metrics() == pytest.approx(run.metrics())
    zseval("report", "curve", "--export", "curve.pdf")
    assert "<svg" in Path("curve/report.html").read_text("utf-8")
