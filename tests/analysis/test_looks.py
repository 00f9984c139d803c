"""`--stop-early`: its looks, their levels, what settles one, and how often that is wrong."""

import math
import re
from dataclasses import replace
from pathlib import Path

import msgspec
import pytest
import scripted
from scipy import stats

from perf.simulations import false_stops
from zseval.analysis.compare import early_stopping
from zseval.analysis.compare.check import check
from zseval.analysis.compare.early_stopping import Looks, is_settled
from zseval.results.compare import against_first
from zseval.settings import BudgetSettings
from zseval.store.record import RoundsInfo
from zseval.store.run_files import write_record


def test_the_early_looks_share_half_of_the_level():
    paper = Looks(1954)
    assert paper.sizes == [50, 100, 200, 400, 800, 1600, 1954]
    assert [paper.level_at(size) for size in paper.sizes] == [0.025 / 6] * 6 + [0.025]
    assert Looks(100).sizes == [50, 100]
    assert Looks(30).sizes == [30]
    assert Looks(1954, has_time_limit=True).level_at(73) == 0.025 / 7


def run_of(label, right, level=None, floor=-2.0):
    """A run on 400 questions, whose bits per byte hardly depend on what it gets right."""
    logprob = scripted.right_on(set(right), margin=0.001, floor=floor)
    questions = {"quiz": scripted.questions(range(400))}
    record = scripted.record(questions, logprob, "cloze", "sum", label)
    if level is None:
        return record
    rounds = RoundsInfo(items_available=4000, level=level)
    return replace(record, info=msgspec.structs.replace(record.info, rounds=rounds))


def objections(comparison):
    (checked,) = check(comparison)
    reasons = [] if checked.outcome == "passed" else checked.reasons
    return [f"{reason.outcome.value} {reason.change.measure.name}" for reason in reasons]


@pytest.mark.parametrize(
    ("right", "floor", "options", "settled", "causes"),
    [
        (230, -2.0, {}, True, []),
        (207, -2.0, {}, False, []),  # p is 0.016, which would do at the usual level
        (230, -2.0, {"check": True}, False, []),
        (170, -2.0, {"check": True}, True, ["failed accuracy"]),
        (200, -3.0, {"check": True}, True, ["failed bits_per_byte"]),
        (200, -2.0, {"margin": 3}, True, []),
        (195, -2.0, {"margin": 3}, False, ["undecided accuracy"]),
        (188, -2.0, {"margin": 4}, False, ["failed accuracy"]),  # it may yet be within 4 points
        (150, -2.0, {"margin": 3}, True, ["failed accuracy"]),
        (195, -3.0, {"margin": 3}, True, ["failed bits_per_byte"]),
    ],
)
def test_what_settles_an_early_look(right, floor, options, settled, causes):
    budget = BudgetSettings(against="base", **options)
    records = [run_of("base", range(200)), run_of("other", range(right), 0.005, floor)]
    comparison = against_first(records, budget.margin)
    assert is_settled(comparison, budget) == settled
    assert objections(comparison) == causes


def test_no_early_pass_while_bits_per_byte_may_be_over_their_limit():
    def logprob(context, text):
        penalty = 0.001 if "wrong" in text else 0.0
        return -2.0 * (0.5 + 0.11 * -scripted.noise(0)(context, "")) - penalty

    questions = {"quiz": scripted.questions(range(400))}
    unsteady = scripted.record(questions, logprob, "cloze", "sum", "other")
    comparison = against_first([run_of("base", range(400)), unsteady], margin=3)
    assert objections(comparison) == ["undecided bits_per_byte"]
    assert not is_settled(comparison, BudgetSettings(against="base", margin=3))
    assert is_settled(comparison, BudgetSettings(against="base", check=True, margin=3, max_bits=20))


def test_later_comparisons_use_the_looks_level(zseval):
    for name, level in (("usual", None), ("stopped", 0.005)):
        write_record(run_of(name, range(193), level), Path(name))
    write_record(run_of("base", range(200)), Path("base"))
    usual = zseval("compare", "base", "usual", "--json").json
    stopped = zseval("compare", "base", "stopped", "--check", "--json").json
    assert (usual["level"], stopped["level"]) == (0.05, 0.005)
    assert usual["effects"][0]["verdict"] == "hurts"
    assert stopped["effects"][0]["verdict"] == "no clear difference"

    def widening(records):
        widths = [
            printed[records][0]["ci_high"] - printed[records][0]["ci_low"]
            for printed in (usual, stopped)
        ]
        return widths[1] / widths[0]

    assert widening("effects") == pytest.approx(stats.norm.ppf(0.9975) / 1.96)
    assert widening("measures") == pytest.approx(stats.t.ppf(0.9975, 399) / stats.t.ppf(0.975, 399))
    text = zseval("compare", "stopped", "base", "--export", "c.tex").text
    assert "99.5% interval" in text
    assert "stopped took 400 of the 4,000 items" in text
    titles = re.findall(r"caption\[([^]]*change[^]]*intervals)]", Path("c.tex").read_text(), re.I)
    assert {title.rpartition(": ")[2] for title in titles} == {r"99.5\% intervals"}


TRIALS = 100
ALLOWED = 0.05 + 2 * math.sqrt(0.05 * 0.95 / TRIALS)


@pytest.mark.parametrize(
    "name", ["Equal models get a verdict", "A loss of exactly the margin passes"]
)
def test_stopping_early_is_wrong_at_most_one_time_in_twenty(name):
    assert false_stops.wrong_share((800,), false_stops.CASES[name], TRIALS) <= ALLOWED


def test_the_simulation_catches_looks_that_are_too_lax(monkeypatch):
    monkeypatch.setattr(early_stopping.Looks, "level_at", lambda self, size: 0.2)
    case = false_stops.CASES["Equal models get a verdict"]
    assert false_stops.wrong_share((800,), case, 30) > ALLOWED
