from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import pytest
import tiny
import torch

from zseval.analysis.study import STRATEGIES
from zseval.backends.local.batches import padded
from zseval.paper import published, replay
from zseval.scoring.cache import cache_path
from zseval.tasks import selection
from zseval.types import TokenRequest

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
    monkeypatch.setattr(replay, "load_model", lambda *_: tiny.model("t5", vocab_size=32128))
    score_batch = Mock(wraps=replay._score_batch)
    monkeypatch.setattr(replay, "_score_batch", score_batch)
    output = zseval(
        "reproduce", FLAN, "-b", "copa", "--as-published", "--json", "--out", "run"
    ).json
    # `listed` skips the one-token contexts, which `plain` has already scored.
    batches = [call.args[1] for call in score_batch.call_args_list]
    assert [len(batch) for batch in batches] == [10, 2, 8]
    assert batches[0][4:6] == [((25,), continuation) for _, continuation in batches[0][:2]]
    assert output["runs"][0]["replay"]
    assert "replay of the paper's conditions" in zseval("report", "run").out
    assert not cache_path().exists()


def test_the_replay_scores_as_one_unmasked_pass_over_the_whole_batch():
    model = tiny.model("t5")
    batch = [
        TokenRequest((5, 6, 1), (7, 1)),
        TokenRequest((5, 6, 1), (8, 9, 10, 1)),
        TokenRequest(replay.FILLER_CONTEXT, (7, 1)),
        TokenRequest((5, 9, 9, 8, 7, 6, 1), (7, 1)),
    ]
    inputs, labels = (torch.as_tensor(padded(column)) for column in zip(*batch, strict=True))
    logprobs = model(input_ids=inputs, labels=labels).logits.log_softmax(-1)
    answers = replay._score_batch(model, batch)
    for row in (0, 1, 3):
        tokens = enumerate(batch[row].continuation)
        expected = sum(logprobs[row, position, token].item() for position, token in tokens)
        assert answers[batch[row]][0] == tiny.close_to(expected)
    unpadded = replay._score_batch(model, batch[:1])
    assert unpadded[batch[0]][0] != tiny.close_to(answers[batch[0]][0])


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
