from dataclasses import replace
from pathlib import Path

import pytest
import tiny
import torch

from zseval.analysis.study import STRATEGIES
from zseval.paper import published, replay
from zseval.scoring.cache import cache_path
from zseval.tasks import selection

FLAN = "google/flan-t5-small"


@pytest.fixture
def two_item_copa(monkeypatch):
    """Two sample items stand in for COPA, which the tests do not have."""
    sample = selection._sample("sample:copa").first(2)
    stand_in = replace(sample, name="copa", source="published", split="dev")
    monkeypatch.setattr(selection, "_published", lambda name, settings: stand_in)


def test_the_table_has_220_accuracies():
    assert len(published.paper_models()) == 11
    assert (
        len([float(row[s.name]) for row in published._published().values() for s in STRATEGIES])
        == 220
    )
    assert published._published()["openai-community/gpt2", "copa"]["ZS"] == "61.0"


@pytest.mark.parametrize(("accuracy", "difference"), [(59.84, 0.0), (59.86, 0.1), (50, -9.8)])
def test_a_difference_is_taken_at_the_papers_precision(accuracy, difference):
    assert published.difference(accuracy, 59.8) == difference


def test_reproduce_puts_measured_beside_published(zseval, two_item_copa):
    results = zseval("reproduce", "flan-t5-small", "-b", "copa", "--json").json["results"]
    assert [result["published"] for result in results] == [59.8, 56.6, 52.0, 49.6]
    assert "59.8 (" in zseval("reproduce", FLAN, "-b", "copa").out
    assert (
        "Did you mean 'google/flan-t5-xl'" in zseval("reproduce", "google/flan-t5-xxl", code=2).err
    )


def test_the_replay_queues_as_the_author_did_and_is_never_cached(
    zseval, two_item_copa, monkeypatch
):
    calls, model = [], tiny.model("t5", vocab_size=32128)
    model.register_forward_pre_hook(lambda _, args, inputs: calls.append(inputs), with_kwargs=True)
    monkeypatch.setattr(replay, "load_model", lambda *_: model)
    output = zseval(
        "reproduce", FLAN, "-b", "copa", "--as-published", "--json", "--out", "run"
    ).json
    # `listed` skips the one-token contexts, which `plain` has already scored.
    assert [len(call["input_ids"]) for call in calls] == [10, 2, 8]
    assert calls[0]["input_ids"][4:6, :2].tolist() == [[25, 0]] * 2
    assert torch.equal(calls[0]["labels"][:2], calls[0]["labels"][4:6])
    assert not any("attention_mask" in call for call in calls)
    assert output["runs"][0]["replay"]
    assert "replay of the paper's conditions" in zseval("report", "run").out
    assert not cache_path().exists()


def test_several_models_open_with_the_findings_and_give_the_figure(zseval, two_item_copa):
    command = ("reproduce", "gpt2", "flan-t5-small", "-b", "copa", "--out", "paper")
    shown = zseval(*command, "--figure", "size.png").text
    assert shown.startswith("On COPA, these 2 models fully support none of the paper's three")
    assert "Neither Flan-T5-Large nor Flan-T5-XL was run." in shown
    assert "61.0 (" in shown
    assert Path("size.png").read_bytes().startswith(b"\x89PNG")
    page = Path("paper/report.html").read_text()
    assert "GPT-2 on COPA, 2 items" in page
    assert "Hollow points are the published figures." in page


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("gpt2", "--figure", "size.png"), "Name two models or more"),
        (("--figure", "size.md"), "End its name with one of .pdf, .png"),
    ],
)
def test_a_figure_that_cannot_be_drawn_is_refused_at_once(arguments, message, zseval, offline):
    assert message in zseval("reproduce", *arguments, code=2).err
    assert not Path("runs").exists()
