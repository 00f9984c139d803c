"""A worked example for each rule, and the grid of formats and rules."""

from dataclasses import replace

import numpy as np
import pytest
import scripted
import tiny

import zseval
from zseval.analysis.run.analysis import Analysis
from zseval.backends.local.runner import Runner
from zseval.errors import InputError
from zseval.prompts.formats import BUILT_IN
from zseval.prompts.rules import CHOICE_RULES, RULES, Views

NAN = np.nan
# The first item has two options and the second three.
VIEWS = Views(
    scores={
        "question": np.log([[[0.2, 0.2, NAN], [0.1, 0.3, 0.1]]]),
        "domain": np.log([[[0.4, 0.1, NAN], [0.1, 0.6, 0.2]]]),
        "empty": np.log([[[0.1, 0.8, NAN], [0.5, 0.1, 0.1]]]),
        "filler": np.log(
            [
                [[0.1, 0.1, NAN], [1, 1, 2]],
                [[0.3, 0.1, NAN], [1, 1, 2]],
                [[0.3, 0.1, NAN], [1, 1, 2]],
            ]
        ),
        "rotation": np.log([[[0.1, 0.4, NAN], [2, 1, 1]], [[NAN, NAN, NAN], [1, 1, 8]]]),
    },
    tokens=np.array([[1, 2, NAN], [1, 1, 1]]),
    characters=np.array([[2, 4, NAN], [1, 1, 1]]),
    bytes=np.array([[3, 5, NAN], [1, 1, 1]]),
    continuation_bytes=np.array([[4, 6, NAN], [2, 3, 2]]),
)
# Times their 2 and 3 options, the items give 0 and 2 · ln 3 over spreads of 4 and 2.
PER_BYTE = 3 ** (1 / 3)
EXPONENTIALS = {
    "sum": [[0.2, 0.2, NAN], [0.1, 0.3, 0.1]],
    "pmi": [[0.5, 2, NAN], [1, 0.5, 0.5]],
    "per-token": [[0.2, 0.2 ** (1 / 2), NAN], [0.1, 0.3, 0.1]],
    "per-char": [[0.2 ** (1 / 2), 0.2 ** (1 / 4), NAN], [0.1, 0.3, 0.1]],
    "per-byte": [[0.2 ** (1 / 3), 0.2 ** (1 / 5), NAN], [0.1, 0.3, 0.1]],
    "length-fit": [
        [0.2 / PER_BYTE**4, 0.2 / PER_BYTE**6, NAN],
        [0.1 / PER_BYTE**2, 0.3 / PER_BYTE**3, 0.1 / PER_BYTE**2],
    ],
    "pmi-empty": [[2, 0.25, NAN], [0.2, 3, 1]],
    "contextual": [[0.2 / (2 / 3), 0.2 / (1 / 3), NAN], [0.4, 1.2, 0.2]],
    "batch": [[(5 / 2) ** 0.5, (5 / 6) ** 0.5, NAN], [(2 / 5) ** 0.5, (6 / 5) ** 0.5, 1]],
    "cyclic": [[0.35, 0.65, NAN], [0.8 / 3, 0.95 / 3, 1.25 / 3]],
    "blind": [[0.4, 0.1, NAN], [0.1, 0.6, 0.2]],
}


@pytest.mark.parametrize("rule", CHOICE_RULES)
def test_worked_example(rule):
    np.testing.assert_allclose(np.exp(RULES[rule].apply(VIEWS)), EXPONENTIALS[rule])


def test_length_fit_is_the_sum_where_no_lengths_differ():
    views = replace(VIEWS, continuation_bytes=np.array([[4, 4, NAN], [2, 2, 2]]))
    np.testing.assert_array_equal(RULES["length-fit"].apply(views), VIEWS["question"])


def test_cafe_has_four_characters_and_five_bytes():
    rows = [{"question": "Q", "choices": ["café", "tea"], "answer": "A"}]
    record = scripted.record(rows, lambda *_: -20.0, ["cloze"], ["per-char", "per-byte"])
    assert [cell.results[0, 0] for cell in Analysis(record).cells] == [-5, -4]


def test_cyclic_removes_a_bias_for_the_first_letter():
    def logprob(context, letter):
        bias = 2 if letter == " A" else 0
        knowledge = 1 if f"{letter}. right" in context else 0
        return -3.0 + bias + knowledge

    rows = [{"question": "Q", "choices": ["x", "y", "right"], "answer": "C"}]
    results = scripted.printed(rows, logprob, ["letters"], ["sum", "cyclic"])["results"]
    assert [result["correct"] for result in results] == [0, 1]


def test_every_pair_runs_and_each_distinct_request_is_scored_once(
    model_folder, monkeypatch, caplog
):
    caplog.set_level("INFO")
    sent, score = [], Runner.score
    monkeypatch.setattr(
        Runner, "score", lambda self, requests: score(self, sent.extend(requests) or requests)
    )
    run = zseval.evaluate(
        model_folder,
        benchmarks=["sample", tiny.INPUTS / "ragged.csv"],
        formats="all",
        rules="all",
        limit=2,
    )
    assert len(sent) == len(set(sent)) < run.info["counts"]["requests"]
    always = {"sum", "pmi", "pmi-empty", "contextual", "blind"}
    text, letter = {"per-token", "per-char", "per-byte", "length-fit"}, {"batch", "cyclic"}
    extra = {
        "plain": text,
        "listed": text | {"cyclic"},
        "lettered": letter,
        "cloze": text,
        "letters": letter,
    }
    for benchmark, harness in (("sample:csqa", letter), ("sample:piqa", text), ("ragged", None)):
        for name in BUILT_IN:
            rules = {
                r["rule"] for r in run.results if (r["benchmark"], r["format"]) == (benchmark, name)
            }
            applicable = extra.get(name, harness)
            assert rules == (always | applicable if applicable else set())
    assert all(np.isfinite(value) for value in run.metrics().values())
    assert "Skipping batch for plain, listed, cloze, harness on sample:copa" in caplog.text


def test_adding_a_rule_changes_no_other_cell_or_verdict():
    few, many = (scripted.printed(rules=rules) for rules in (None, ["all"]))
    assert [result for result in many["results"] if result["strategy"]] == few["results"]
    assert many["effects"] == few["effects"]


@pytest.mark.parametrize(("formats", "rules"), [(["plain"], ["batch"]), (["harness"], None)])
def test_what_does_not_apply_is_an_error_when_asked_for_alone(formats, rules):
    with pytest.raises(InputError, match="Choose another"):
        scripted.record(tiny.INPUTS / "clean.csv", formats=formats, rules=rules)
