from dataclasses import replace
from pathlib import Path

import pytest
import tiny
import torch

from zseval.backends.local.runner import Runner
from zseval.paper import published, replay
from zseval.prompts.strategies import STRATEGIES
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


def test_the_study_can_be_scored_without_the_cache(zseval, two_item_copa):
    zseval("reproduce", FLAN, "-b", "copa", "--no-cache", "--json")
    assert not cache_path().exists()


def test_a_replay_says_what_it_is_and_is_never_cached(zseval, two_item_copa):
    command = ("reproduce", FLAN, "-b", "copa", "--as-published", "--json", "--out", "run")
    assert zseval(*command).json["runs"][0]["replay"]
    assert "replay of the paper's conditions" in zseval("report", "run").out
    assert not cache_path().exists()


def test_the_replay_pads_each_context_as_the_authors_batches_did():
    rows = []
    for format, lengths in (("plain", [2, 3, 4, 7]), ("listed", [8, 9, 5, 6])):
        for item, length in enumerate(lengths):
            for option in (10 + item, 20 + item):
                request = TokenRequest((5,) * length, (option, 1))
                rows.append(replay._Row("copa", format, item, request))
    padded = replay._padded_as_in_batches(rows)
    # With its two fillers, an item takes four of a batch's ten places. `listed` has no new fillers.
    assert [len(request.context) for request in padded] == [4] * 6 + [7] * 2 + [9] * 8
    assert padded[0] == TokenRequest((5, 5, 0, 0), (10, 1))


def test_the_engine_reads_a_contexts_padding_as_an_unmasked_pass_does():
    model = tiny.model("t5")
    requests = [TokenRequest((5, 6, 1, 0, 0), (7, 1)), TokenRequest((5, 6, 1), (7, 1))]
    with_padding, without = tiny.all_scores(Runner(model), requests)
    loss = model(input_ids=torch.tensor([[5, 6, 1, 0, 0]]), labels=torch.tensor([[7, 1]])).loss
    assert with_padding.logprob == tiny.close_to(-2 * loss.item())
    assert without.logprob != tiny.close_to(with_padding.logprob)


def test_several_models_open_with_the_findings_and_give_the_figure(zseval, two_item_copa):
    command = ("reproduce", "gpt2", "flan-t5-small", "-b", "copa", "--out", "paper")
    shown = zseval(*command, "--figure", "size.png").text
    assert shown.startswith("On COPA, these 2 models fully support none of the paper's three")
    assert "Neither Flan-T5-Large nor Flan-T5-XL was run." in shown
    assert "61.0 (" in shown
    assert Path("size.png").read_bytes().startswith(b"\x89PNG")
    page = Path("paper/report.html").read_text()
    assert "Each is scored on COPA, 2 items" in page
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
