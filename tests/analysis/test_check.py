"""`compare --check`."""

import math
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pytest
import scripted
from scripted import saved
from tiny import INPUTS

from perf.simulations import false_stops
from zseval.analysis.compare.check import check
from zseval.analysis.compare.comparison import Comparison
from zseval.store.run_files import write_record


def test_the_check_names_its_cause(zseval):
    base = saved("base", range(60))
    passed = zseval("compare", base, saved("same", range(2, 61)), "--check").err
    assert "The check passed" in passed
    assert "A loss under about 6.1 points could have been missed" in passed
    failed = zseval("compare", base, saved("worse", range(40)), "--check", code=3)
    assert "worse: Accuracy on quiz is significantly worse: -20.0" in failed.err
    vague = saved("vague", range(60), floor=-4.0)
    failed = zseval("compare", base, vague, "--check", code=3)
    assert (
        "Bits per byte on quiz rose by more than the limit of +5% (--max-bits): +83.3" in failed.err
    )
    assert "significantly worse (+83.3% in bits per byte)" in failed.text
    zseval("compare", base, vague, "--check", "--margin", 50, code=3)
    passed = zseval("compare", base, vague, "--check", "--max-bits", 100).err
    assert "are within the limit of +100% (--max-bits): +83.3" in passed
    zseval("compare", base, vague)


def test_a_margin_excuses_a_small_loss_and_needs_enough_items(zseval):
    base = saved("base", range(500), n=900, margin=0.01)
    other = saved("other", range(490), n=900, margin=0.01)
    zseval("compare", base, other, "--check", code=3)
    printed = zseval("compare", base, other, "--check", "--margin", 2, "--json").json
    assert printed["effects"][0]["no_worse"]
    few = saved("few", range(30), n=50)
    failed = zseval("compare", few, few, "--check", "--margin", 1, code=3)
    assert "About 280 items would decide" in failed.err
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
    assert [mean["model"] for mean in output["headline_mean_effects"]] == ["shots", "one"]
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
    assert "share under half" in zseval("compare", "base", "wrecked", "--check", code=2).err
    # A third, tiny run must not shrink the items on which the others are checked.
    write_record(scripted.record(questions, None, "cloze", "sum", "same", sample=20), Path("same"))
    alone = zseval("compare", "base", "same", "--check", code=3).err.splitlines()
    with_few = zseval("compare", "base", "same", "few", "--check", code=3).err.splitlines()
    reasons = [line for line in alone if line.startswith("same: ")]
    assert reasons
    assert set(reasons) <= set(with_few)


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
        comparison = Comparison.of_runs(runs)
        for max_bits in failed:
            failed[max_bits] += any(one.outcome == "failed" for one in check(comparison, max_bits))
    assert max(failed.values()) / trials <= 0.05 + 2 * math.sqrt(0.05 * 0.95 / trials)
    worse = scripted.simulated("worse", eases - 1.5, generator)
    assert check(Comparison.of_runs([*runs, worse]))[-1].outcome == "failed"


def with_bits(name, rise, spread, n=200):
    """Store a run that gets all right, with `rise` percent more bits than one that has none."""
    noise = np.random.default_rng(0).normal(size=n)
    factors = 1 + (rise + spread * (noise - noise.mean())) / 100

    def logprob(context, text):
        number = int(context.split()[2].rstrip("?"))
        return -2 * factors[number] - ("wrong" in text)

    questions = {"quiz": scripted.questions(range(n))}
    write_record(scripted.record(questions, logprob, "cloze", "sum", name), Path(name))
    return name


@pytest.mark.parametrize(
    ("rise", "spread", "n", "outcome"),
    [
        (6.3, 15, 200, "failed"),  # its interval starts under the limit
        (4.0, 15, 200, "undecided"),
        (2.0, 15, 200, "passed"),
        (119, 200, 2, "undecided"),
        (119, 0, 1, "undecided"),
    ],
)
def test_a_pass_needs_evidence(rise, spread, n, outcome, zseval):
    runs = [with_bits("base", 0, 0, n), with_bits("other", rise, spread, n)]
    printed = zseval("compare", *runs, "--check", "--json", code=0 if outcome == "passed" else 3)
    (record,) = printed.json["check"]
    assert (record["model"], record["outcome"]) == ("other", outcome)
    assert f"other: {record['reasons'][-1]}" in printed.err


def test_an_undecided_check_says_how_many_items_would_decide(zseval):
    runs = [with_bits("base", 0, 0), with_bits("other", 4, 15)]
    assert "About 820 items would decide" in zseval("compare", *runs, "--check", code=3).err
    zseval("compare", with_bits("b", 0, 0, 900), with_bits("o", 4, 15, 900), "--check")


def test_runs_whose_tokens_differ_by_their_versions_cannot_be_checked(zseval):
    record = scripted.record({"quiz": scripted.questions(range(9))}, None, "cloze", "sum")
    changed = msgspec.structs.replace
    write_record(replace(record, info=changed(record.info, scoring_version=3)), Path("old"))
    write_record(record, Path("same"))
    counts = changed(record.info.counts, rebuilt_ids=2)
    write_record(replace(record, info=changed(record.info, counts=counts)), Path("new"))
    zseval("compare", "old", "same", "--check")
    assert "an older zseval" in zseval("compare", "old", "new", "--check", code=2).err


@pytest.mark.parametrize(
    "name", ["A rise in bits of exactly the limit passes", "Equal models fail --check"]
)
def test_the_check_is_wrong_at_most_one_time_in_twenty(name):
    case = false_stops.CASES[name]
    assert false_stops.wrong_share((200,) * 3, case, 300, stops_early=False) <= 0.05


def test_the_output_opens_with_the_checks_outcome_and_then_has_the_figures(zseval):
    base = saved("base", range(60))
    vague = saved("vague", range(60), floor=-4.0)
    failed = zseval("compare", base, vague, "--check", code=3).text
    assert failed.startswith(
        "No model passes the check against base. vague fails: it needs 83.3% more bits per byte"
    )
    assert "60.0% against 60.0% accuracy" in failed
    passed = zseval("compare", base, saved("same", range(2, 61)), "--check").text
    assert passed.startswith("same passes the check against base. ")


@pytest.mark.parametrize(("sample", "is_advised"), [(10, True), (None, False)])
def test_an_undecided_check_of_samples_says_how_to_score_more(sample, is_advised, zseval):
    record = scripted.record("sample:siqa", None, "cloze", "sum", "base", sample=sample)
    write_record(record, Path("base"))
    undecided = zseval("compare", "base", "base", "--check", "--margin", 1, code=3)
    assert undecided.text.startswith("The check against base")
    assert "is undecided" in undecided.text
    assert ("a larger --sample or --limit and a new --out" in undecided.err) == is_advised
