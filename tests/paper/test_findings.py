"""Which of the paper's findings some runs support, and the figure of gain against size."""

from dataclasses import replace

import msgspec
import pytest
import scripted

from zseval.analysis.run.analysis import analyse
from zseval.analysis.study.sizes import model_families
from zseval.paper import published
from zseval.paper.findings import Support, findings
from zseval.paper.study_report import study_report
from zseval.plans.plan import make_plan
from zseval.report.figures.canvas import sheet
from zseval.settings import TaskSettings
from zseval.tasks import selection
from zseval.types import Score

PARAMETERS = {"gpt2": 124e6, "gpt2-medium": 355e6, "t5-small": 61e6, "flan-t5-large": 783e6}
# How many of a benchmark's 30 items are right: zero-shot, calibrated, engineered prompt, both.
CALIBRATION_HELPS = (5, 28, 5, 5)
CALIBRATION_HURTS = (28, 5, 28, 28)
PROMPT_HELPS = (5, 5, 28, 5)
ONLY_BOTH_HELP = (5, 5, 5, 28)
NOTHING_HELPS = (15, 15, 15, 15)


def scores_for(plan, counts):
    """Make each strategy right on its first items, through the scores of both views."""
    zero_shot, calibrated, engineered, both = counts
    right_counts = {"plain": (zero_shot, calibrated), "listed": (engineered, both)}
    golds = {(item["benchmark"], item["item"]): item["gold"] for item in plan.items.to_pylist()}
    scores = []
    for row in plan.requests.to_pylist():
        by_sum, by_pmi = (1 if row["item"] < count else -1 for count in right_counts[row["format"]])
        advantage = by_sum if row["view"] == "question" else by_sum - by_pmi
        is_gold = row["option"] == golds[row["benchmark"], row["item"]]
        scores.append(Score(len(scores), -5.0 + (advantage if is_gold else 0), 1, False))
    return scores


def papers_run(name, counts, benchmarks=("copa",)):
    plan = make_plan(TaskSettings(list(benchmarks)))
    record = scripted.record_of(plan, scores_for(plan, counts), name)
    model = scripted.model_info(
        id=published.paper_model(name),
        revision="main",
        parameters=int(PARAMETERS[name]),
        is_encoder_decoder="t5" in name,
    )
    return replace(record, info=msgspec.structs.replace(record.info, model=model))


@pytest.fixture(autouse=True)
def samples_for_benchmarks(monkeypatch):
    def stand_in(name, settings):
        sample = selection._sample(f"sample:{name}")
        items = tuple(enumerate(item for _, item in sample.items))
        return replace(sample, name=name, source="published", split="dev", items=items)

    monkeypatch.setattr(selection, "_published", stand_in)


def analysed(counts_by_model):
    return analyse([papers_run(name, counts) for name, counts in counts_by_model.items()])


@pytest.mark.parametrize(
    ("counts_by_model", "expected"),
    [
        (
            {"gpt2": CALIBRATION_HELPS, "t5-small": NOTHING_HELPS, "flan-t5-large": PROMPT_HELPS},
            (Support.FULL, Support.FULL, Support.FULL),
        ),
        (
            {"gpt2": CALIBRATION_HELPS, "t5-small": CALIBRATION_HELPS},
            (Support.PARTIAL, Support.UNDECIDED, Support.FULL),
        ),
        (
            {"gpt2": CALIBRATION_HURTS, "gpt2-medium": PROMPT_HELPS},
            (Support.CONTRADICTED, Support.CONTRADICTED, Support.UNDECIDED),
        ),
        (
            {"gpt2": ONLY_BOTH_HELP, "flan-t5-large": ONLY_BOTH_HELP},
            (Support.UNDECIDED, Support.UNDECIDED, Support.CONTRADICTED),
        ),
        (
            {"gpt2": CALIBRATION_HELPS, "gpt2-medium": (15, 16, 15, 15)},
            (Support.PARTIAL, Support.UNDECIDED, Support.PARTIAL),
        ),
    ],
)
def test_each_finding_gets_the_support_of_the_runs(counts_by_model, expected):
    found = findings(model_families(analysed(counts_by_model)))
    assert tuple(finding.support for finding in found) == expected


def test_the_answer_names_the_findings_that_are_supported():
    report = study_report(analysed({"gpt2": CALIBRATION_HELPS, "t5-small": NOTHING_HELPS}))
    assert report.answer == (
        "On COPA, these 2 models fully support 1 of the paper's three findings: that calibration "
        "helps GPT-2, and T5 less consistently. To test the findings as the paper did, run all "
        "five benchmarks."
    )
    on_calibration = report.lead[0].lines[0]
    assert "It significantly helps GPT-2, and hurts no model." in on_calibration
    assert on_calibration.endswith("It makes no significant difference to T5-Small.")


def test_the_answer_says_when_every_finding_is_supported():
    counts = {"gpt2": CALIBRATION_HELPS, "t5-small": NOTHING_HELPS, "flan-t5-large": PROMPT_HELPS}
    answer = study_report(analysed(counts)).answer
    assert answer.startswith("On COPA, these 3 models fully support all three of the paper's")


def test_each_family_has_a_panel_on_the_benchmarks_that_its_models_share():
    records = [
        papers_run("gpt2-medium", PROMPT_HELPS, ["copa", "piqa", "obqa"]),
        papers_run("gpt2", CALIBRATION_HELPS, ["copa", "piqa"]),
        papers_run("t5-small", NOTHING_HELPS),
    ]
    _, figure = study_report(analyse(records)).lead
    titles = [panel.title for panel in figure.panels]
    assert titles == ["GPT-2 on COPA and PIQA, 60 items", "T5 on COPA, 30 items"]

    _zero_line, ours, theirs, *_ = sheet([figure]).axes[0].lines
    assert list(ours.get_ydata()) == pytest.approx([100 * 23 / 30, 0])
    # The paper gives GPT-2 61.0 and 62.8 on COPA, and 62.1 and 57.1 on PIQA.
    assert theirs.get_ydata()[0] == pytest.approx((1.8 - 5.0) / 2)


def test_a_folder_with_another_models_run_gets_the_usual_report():
    report = study_report(analyse([papers_run("gpt2", NOTHING_HELPS), scripted.record("copa")]))
    assert "findings" not in report.answer
