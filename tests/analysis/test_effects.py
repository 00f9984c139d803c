import math
import random
from pathlib import Path

import numpy as np
import pytest
import scripted
import tiny

from zseval.analysis.records.runs import effect_record
from zseval.analysis.study.effects import study_effects
from zseval.prompts.strategies import STRATEGIES
from zseval.report.answers.study import questions
from zseval.results.run import Run
from zseval.scoring.identity import ChatInfo
from zseval.store.run_files import write_record


def effects(outcomes_by_benchmark):
    roles = {strategy.name: strategy for strategy in STRATEGIES}
    cells = [
        scripted.cell(correct, benchmark=str(index), role=roles[strategy])
        for index, outcomes in enumerate(outcomes_by_benchmark)
        for strategy, correct in outcomes.items()
    ]
    return list(map(effect_record, study_effects(cells).per_benchmark))


def test_the_five_effects_are_different_claims():
    right = {"ZS": 20, "CA": 60, "PE": 50, "FULL": 45}
    found = effects([{strategy: np.arange(100) < count for strategy, count in right.items()}])
    assert {e["effect"]: (e["points"], e["verdict"]) for e in found} == {
        "calibration": (40, "helps"),
        "prompt": (30, "helps"),
        "both": (25, "helps"),
        "interaction": (-45, "hurts"),
        "both-vs-best": (-15, "hurts"),
    }


def test_the_family_keeps_its_size_when_effects_are_absent():
    first, _ = effects([{"ZS": [0] * 500, "CA": [1] * 10 + [0] * 490}] * 2)
    assert (first["family_size"], first["p_adjusted"]) == (10, pytest.approx(10 * 2 / 2**10))


def test_false_alarms_under_the_null():
    generator, trials = np.random.default_rng(0), 400

    def benchmark():
        ease = generator.random(300)
        return {strategy: generator.random(300) < ease for strategy in ("ZS", "CA", "PE", "FULL")}

    alarms = sum(
        any(e["p_adjusted"] < 0.05 for e in effects([benchmark(), benchmark()]))
        for _ in range(trials)
    )
    assert 0 < alarms / trials <= 0.05 + 2 * math.sqrt(0.05 * 0.95 / trials)


def test_an_effect_of_the_detectable_size_is_found_four_times_in_five():
    generator, n, differing = np.random.default_rng(0), 2000, 0.3

    def trial(points):
        shares = [(differing + points / 100) / 2, (differing - points / 100) / 2, 1 - differing]
        drawn = generator.choice([1, -1, 0], n, p=shares)
        return effects([{"ZS": drawn < 0, "CA": drawn > 0}])[0]

    size = trial(0)["detectable"]
    assert np.mean([trial(size)["verdict"] == "helps" for _ in range(600)]) == pytest.approx(
        0.8, abs=0.05
    )


def test_measures_under_uniform_scores_on_two_and_five_options():
    rows = [
        {"question": "Q", "choices": [*"vwxyz"][:k], "answer": answer}
        for k, answer in ((2, "A"), (5, "C"))
    ]
    printed = scripted.printed(rows, lambda *_: -2 * math.log(2), ["cloze"], ["sum", "per-char"])
    result, per_char = printed["results"]
    expected = {
        "brier": 0.65,
        "chance": 35,
        "gold_probability": 0.35,
        "bits_per_byte": 1,
        "ties": 2,
    }
    assert {key: result[key] for key in expected} == pytest.approx(expected)
    assert per_char["brier"] is per_char["ece"] is None


def test_the_calibration_error_is_the_gap_between_confidence_and_accuracy():
    logprob = scripted.right_on(range(6), margin=math.log(3))  # always 75% sure
    (result,) = scripted.printed(scripted.questions(range(10)), logprob, "cloze", "sum")["results"]
    assert result["ece"] == pytest.approx(0.15)


def test_a_key_that_is_always_a_earns_nothing_from_ties():
    rows = [{"question": f"Q{n}", "choices": [*"wxyz"], "answer": "A"} for n in range(400)]
    (result,) = scripted.printed(rows, lambda *_: -1.0, "cloze", "sum")["results"]
    assert result["ties"] == 400
    assert result["ci_low"] < 25 < result["ci_high"]
    backwards = scripted.printed(rows[::-1], lambda *_: -1.0, "cloze", "sum")["results"]
    assert backwards[0]["correct"] == result["correct"]


def test_only_tied_options_can_win_and_in_a_benchmark_the_first_does():
    rows = [{"question": f"Q{n}", "choices": [*"wxyz"], "answer": "A"} for n in range(40)]
    (cell,) = scripted.analysed(rows, lambda _, text: -1 - (text in " w y"), "cloze", "sum").cells
    assert set(cell.predictions) == {1, 3}
    (cell,) = scripted.analysed("sample:csqa", lambda *_: -1.0, "cloze", "sum").cells
    assert set(cell.predictions) == {0}


def test_position_and_length_bias():
    rows = [{"question": "Q", "choices": ["long", "s"], "answer": "A"}]
    bias = scripted.printed(rows, lambda _, text: -len(text))["bias"][0]
    assert bias["predicted"] == {"positions": [0, 100], "shortest": 100}
    assert bias["gold"] == {"positions": [100, 0], "shortest": 0}


def test_the_studys_questions_are_answered_in_sentences():
    def logprob(context, text):  # prefers "wrong", and far more so without a question
        if "wrong" not in text:
            return -9
        return -8 if "Question" in context else -4

    def reply(benchmarks):
        (line,) = questions(scripted.analysed(benchmarks, logprob, ["plain"]))
        return line.removeprefix("Does calibration help? ")

    assert reply(scripted.questions(range(40))).startswith("Yes: +100.0 points, 95% interval +8")
    assert reply(scripted.questions(range(2))) == "There are too few items to tell."
    assert reply(scripted.questions(range(6))) == (
        "No significant difference: +100.0 points, 95% interval +29.2 to +100.0. Alone this "
        "would be significant, but not as one of 5 tests."
    )
    sets = {"many": scripted.questions(range(40)), "few": scripted.questions([50])}
    assert reply(sets).endswith("There is a significant gain on many (+100.0).")


def saved(folder, name, numbers, right_when, formats=("cloze",)):
    def logprob(context, text):
        return -2.0 + (("right" in text) == right_when(int(context.split()[2].rstrip("?"))))

    write_record(
        scripted.record({name: scripted.questions(numbers)}, logprob, formats, ["sum"]), folder
    )
    return folder


def test_compare_pairs_shuffled_and_partly_overlapping_runs(zseval, tmp_path):
    first = saved(tmp_path / "a", "quiz", [*range(60), 30], lambda n: n % 2 == 0)
    shuffled = random.Random(0).sample(range(20, 100), 80)
    second = saved(tmp_path / "b", "renamed", shuffled, lambda n: n % 2 == 0 or n < 40)
    (effect,) = zseval("compare", first, second, "--json").json["effects"]
    assert (effect["n"], effect["points"], effect["p"]) == (40, 25, pytest.approx(2 / 2**10))
    assert (effect["format"], effect["rule"], effect["verdict"]) == ("cloze", "sum", "helps")
    assert (effect["model"], effect["baseline"]) == ("model (b)", "model (a)")
    assert "the 40 that they all share" in zseval("compare", first, second).text
    apart = saved(tmp_path / "c", "quiz", range(200, 210), bool)
    assert "share no items" in zseval("compare", first, apart, code=2).err


def test_baseline_comparisons_form_their_own_family(zseval, tmp_path):
    write_record(scripted.record(["sample:copa", "sample:piqa"]), tmp_path / "run")
    plain = zseval("report", "run", "--json").json
    output = zseval("report", "run", "--json", "--baseline", "ZS").json
    assert output["effects"] == plain["effects"]
    assert [e["family_size"] for e in output["baseline_effects"]] == [6] * 6
    assert output["baseline_effects"][0]["points"] == plain["effects"][0]["points"]
    assert (
        "Did you mean 'plain:sum'" in zseval("report", "run", "--baseline", "plain:sun", code=2).err
    )


def test_bits_per_byte_counts_the_space_that_joint_tokenisation_moves():
    record = scripted.record(scripted.questions([0]), lambda *_: -2 * math.log(2), ["lettered"])
    assert Run(record).results[0]["bits_per_byte"] == pytest.approx(1)


def test_compare_warns_of_other_wording_under_other_names(zseval, tmp_path):
    for name in ("a", "b"):
        (tmp_path / "own.yaml").write_text(
            f'context: "{name} {{{{ question }}}}"\ncontinuation: "{{{{ option }}}}"'
        )
        write_record(
            scripted.record({name: scripted.questions([0])}, formats="own.yaml"), tmp_path / name
        )
    assert "differ in the wording" in zseval("compare", "a", "b", "--json").err
    assert "differ in" not in zseval("compare", "a", "a", "--json").err


def test_a_mean_says_which_benchmarks_it_covers_and_is_theirs(zseval, model_folder):
    """On a user's file, separate tokenisation is not the format's own, so it has no effects."""
    what = ("-b", "sample:csqa", "-b", "sample:obqa", "-b", tiny.INPUTS / "clean.csv")
    arguments = (
        "run",
        model_folder,
        *what,
        "-f",
        "plain",
        "--tokenize",
        "separate",
        "--out",
        "run",
    )
    output = zseval(*arguments, "--json").json
    (mean,), (first, second) = output["mean_effects"], output["effects"]
    assert mean["benchmarks"] == ["sample:csqa", "sample:obqa"]
    assert (
        first["points"] != mean["points"] == pytest.approx((first["points"] + second["points"]) / 2)
    )
    scope = "on average over CommonsenseQA-like and OpenBookQA-like"
    assert f"{scope}, {mean['points']:+.1f}" in Path("run/report.html").read_text("utf-8")


def test_the_spread_names_the_lowest_and_the_highest_format():
    def logprob(context, text):  # always right under cloze; under plain, on even questions only
        is_right = context.endswith("Answer:") or int(context.split()[1][0]) % 2 == 0
        return -2.0 + (("right" in text) == is_right)

    (spread,) = scripted.printed(scripted.questions(range(4)), logprob, ["cloze", "plain"], "sum")[
        "spreads"
    ]
    assert (spread["lowest_format"], spread["highest_format"], spread["points"]) == (
        "plain",
        "cloze",
        50,
    )


def test_under_chat_bits_per_byte_counts_only_the_space_that_was_scored():
    record = scripted.record(scripted.questions([0]), lambda *_: -30 * math.log(2), ["cloze"])
    for writes_space, expected in ((False, 6), (True, 5)):
        chat = ChatInfo(system=None, writes_space=writes_space)
        record = scripted.with_settings(record, chat=chat)
        assert Run(record).results[0]["bits_per_byte"] == pytest.approx(expected)
