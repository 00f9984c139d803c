from dataclasses import replace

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
    stand_in = replace(selection._sample("sample:copa").first(2), name="copa")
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
