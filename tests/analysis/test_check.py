"""`compare --check`."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import scripted
from scripted import saved
from tiny import INPUTS

from zseval.analysis.check import failures
from zseval.analysis.comparison import Comparison
from zseval.store.run_files import write_record


def test_the_check_names_its_cause(zseval):
    base = saved("base", range(60))
    passed = zseval("compare", base, saved("same", range(2, 61)), "--check").err
    assert "The check passed" in passed
    assert "would show a loss of about 6.1 points" in passed
    failed = zseval("compare", base, saved("worse", range(40)), "--check", code=3)
    assert "worse: Accuracy on quiz is significantly worse: -20.0" in failed.err
    vague = saved("vague", range(60), floor=-4.0)
    failed = zseval("compare", base, vague, "--check", code=3)
    assert "Bits per byte on quiz rose by 83.3%" in failed.err
    assert "it needs 83.3% more bits per byte" in failed.text
    zseval("compare", base, vague, "--check", "--margin", 50, code=3)
    passed = zseval("compare", base, vague, "--check", "--max-bits", 100).err
    assert "more than 100% (--max-bits)" in passed
    zseval("compare", base, vague)


def test_a_margin_excuses_a_small_loss_and_needs_enough_items(zseval):
    base = saved("base", range(500), n=900, margin=0.01)
    other = saved("other", range(490), n=900, margin=0.01)
    zseval("compare", base, other, "--check", code=3)
    printed = zseval("compare", base, other, "--check", "--margin", 2, "--json").json
    assert printed["effects"][0]["no_worse"]
    few = saved("few", range(30), n=50)
    failed = zseval("compare", few, few, "--check", "--margin", 1, code=3)
    assert "it needs 276 per benchmark" in failed.err
    enough = saved("enough", range(30), n=276)
    zseval("compare", enough, enough, "--check", "--margin", 1)


def test_a_missing_headline_or_other_shots_is_bad_input(zseval):
    base = saved("base", range(9), n=10, sets=("quiz", "more"))
    one = saved("one", range(9), n=10)
    shots = saved("shots", range(9), n=10, sets=("quiz", "more"), shots=1)
    assert "it lacks base's items of more" in zseval("compare", base, one, "--check", code=2).err
    assert "other prompts or examples" in zseval("compare", base, shots, "--check", code=2).err
    exports = ("--export", "c.csv", "--export", "c.md")
    output = zseval("compare", base, one, shots, *exports, "--json").json
    assert [mean["model"] for mean in output["headline_mean_effects"]] == ["one", "shots"]
    assert "differ in their number of examples (--shots)" in Path("c.md").read_text()


@pytest.mark.parametrize("change", [{"seed": 1}, {"examples": INPUTS / "clean.csv"}])
def test_one_model_with_other_examples_cannot_be_checked(change, zseval):
    for name, settings in (("base", {}), ("other", change)):
        record = scripted.record("sample:siqa", None, "cloze", "sum", name, shots=2, **settings)
        write_record(record, Path(name))
    assert "other prompts or examples" in zseval("compare", "base", "other", "--check", code=2).err
    assert "the wording or the examples" in zseval("compare", "base", "other").text


def test_a_wrecked_model_cannot_pass_on_a_few_shared_items(zseval):
    questions = {"quiz": scripted.questions(range(200))}
    for name, right, seed in (("base", range(200), 0), ("wrecked", (), 1), ("few", range(200), 0)):
        size = 2 if name == "few" else 20
        logprob = scripted.right_on(right, margin=0.01)
        record = scripted.record(questions, logprob, "cloze", "sum", name, sample=size, seed=seed)
        write_record(record, Path(name))
    assert " of 20 items of quiz" in zseval("compare", "base", "wrecked", "--check", code=2).err
    # A third, tiny run must not shrink the items on which the others are checked.
    write_record(scripted.record(questions, None, "cloze", "sum", "same", sample=20), Path("same"))
    refusal = zseval("compare", "base", "same", "few", "--check", code=2)
    assert "share only 2 of 20 items" in refusal.err


@pytest.mark.parametrize("score", [-math.inf, math.nan])
def test_a_score_that_is_not_finite_is_refused(score, zseval):
    record = scripted.record({"quiz": scripted.questions(range(100))}, None, "cloze", "sum", "odd")
    logprobs = record.scores["logprob"].to_pylist()
    logprobs[7] = score
    column = record.scores.schema.get_field_index("logprob")
    scores = record.scores.set_column(column, "logprob", pa.array(logprobs))
    write_record(replace(record, scores=scores), Path("odd"))
    refusal = zseval("compare", saved("base", range(60)), "odd", "--check", code=2).err
    assert f"its score for item 3 of quiz is {score}" in refusal


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--check --max-bits nan", "--max-bits must be"),
        ("--check --max-bits -1", "--max-bits must be"),
        ("--max-bits 3", "Add --check"),
        ("--margin nan", "--margin must be"),
        ("--margin inf", "--margin must be"),
    ],
)
def test_a_limit_that_means_nothing_is_refused(flags, message, zseval):
    base = saved("base", range(6), n=10)
    assert message in zseval("compare", base, base, *flags.split(), code=2).err


def test_a_base_of_zero_bits_is_compared_but_not_checked(zseval):
    sure, other = saved("sure", range(10), n=10, floor=0.0), saved("other", range(5), n=10)
    assert "0 bits per byte on quiz" in zseval("compare", sure, other, "--check", code=2).err
    assert zseval("compare", sure, other, "--json").json["measures"][1]["percent"] is None


def test_49_equally_good_checkpoints_fail_at_most_one_time_in_twenty():
    """With --max-bits 0, the strictest that a user can ask for, as well as by default."""
    generator, trials = np.random.default_rng(0), 60
    failed = {5.0: 0, 0.0: 0}
    for _ in range(trials):
        eases = generator.normal(size=(2, 100))
        runs = [scripted.simulated(str(step), eases, generator) for step in range(50)]
        comparison = Comparison(runs)
        for max_bits in failed:
            failed[max_bits] += bool(failures(comparison, max_bits))
    assert max(failed.values()) / trials <= 0.05 + 2 * math.sqrt(0.05 * 0.95 / trials)
    worse = scripted.simulated("worse", eases - 1.5, generator)
    assert {f.change.other_cells[0].model for f in failures(Comparison([*runs, worse]))} >= {
        "worse"
    }
