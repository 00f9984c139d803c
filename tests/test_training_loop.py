"""An Evaluator in a training loop: what it leaves alone, and the curve that it writes."""

import runpy
import sys
from datetime import datetime
from pathlib import Path

import own_models
import pytest
import tiny
import torch

from zseval import Evaluator, InputError, load_run
from zseval.analysis.curves import learning_curves
from zseval.analysis.run_analysis import analyse
from zseval.results import curve_folder
from zseval.scoring.token_ids import TokenIds
from zseval.store.folders import read_runs

SMALL = {"benchmarks": "sample:copa", "formats": "cloze", "limit": 4, "progress": False}
SMALL |= {"rules": "sum", "tokenizer": tiny.tokenizer()}


def model(seed=0):
    return own_models.built(own_models.NanoGptLike, seed)


def trained_weights(evaluator):
    network = model().train()  # it has dropout
    optimizer = torch.optim.AdamW(network.parameters())
    for step in range(3):
        ids = torch.randint(tiny.VOCABULARY, (2, 8))
        network(ids, ids)[1].backward()
        if evaluator:
            evaluator(network, step=step)
        optimizer.step()
        optimizer.zero_grad()
    return torch.cat([weight.detach().flatten() for weight in network.parameters()])


def test_training_gives_the_same_weights_with_and_without_it(zseval):
    assert torch.equal(trained_weights(Evaluator(**SMALL, out="d12")), trained_weights(None))
    page = Path("d12/report.html").read_text()
    assert "the accuracy of “d12” goes from" in page
    assert "at step 2" in zseval("report", "d12").text


@pytest.mark.parametrize("tokenizer", ["folder", "folder/tokenizer.json"])
def test_a_second_call_opens_no_file_and_encodes_nothing(tokenizer, monkeypatch):
    tiny.tokenizer().save_pretrained("folder")
    benchmarks = ["sample:copa", tiny.INPUTS / "clean.csv"]
    evaluator = Evaluator(**SMALL | {"tokenizer": tokenizer, "benchmarks": benchmarks})
    first = evaluator(model())
    Path("folder").rename("gone")  # which shows the reads that are made outside Python
    monkeypatch.setattr(TokenIds, "_encode", None)
    opened, is_watching = [], True

    def watch(event, arguments):
        if is_watching and event == "open":
            opened.append(arguments[0])

    sys.addaudithook(watch)
    try:
        second = evaluator(model())
    finally:
        is_watching = False  # a hook cannot be removed
    assert opened == []
    assert tiny.logprobs(second) == tiny.logprobs(first)


@pytest.fixture
def pages(monkeypatch):
    """The report of each page that is written. Drawing one is slow, so none is drawn."""
    reports = []
    monkeypatch.setattr(curve_folder, "as_html", lambda report, _: reports.append(report) or b"")
    return reports


class ClockThatIsBehind(datetime):
    @classmethod
    def now(cls, zone):
        return datetime(2020, 1, 1, tzinfo=zone)


def test_a_resumed_training_keeps_both_runs_of_a_step_and_draws_the_later(pages, monkeypatch):
    evaluator = Evaluator(**SMALL, out="d12")
    evaluator(model(0), step=0)
    earlier = evaluator(model(1), step=10)
    monkeypatch.setattr("zseval.store.record.datetime", ClockThatIsBehind)
    for seed in (2, 3):
        later = Evaluator(**SMALL, out="d12")(model(seed), step=10)

    assert tiny.logprobs(load_run("d12/step-10")) == tiny.logprobs(earlier)
    assert tiny.logprobs(load_run("d12/step-10-take-3")) == tiny.logprobs(later)
    (series,) = learning_curves(analyse(read_runs([Path("d12")]))).series
    for drawn in (series.runs, pages[-1].analyses):
        assert [run.record.folder.name for run in drawn] == ["step-0", "step-10-take-3"]


def test_a_long_trainings_page_has_some_steps_and_says_so(pages, monkeypatch):
    assert curve_folder.steps_to_show(list(range(1000))) == [*range(0, 999, 64), 999]
    monkeypatch.setattr("zseval.results.steps.MOST_STEPS_ON_THE_PAGE", 3)
    monkeypatch.setattr(curve_folder, "read_record", None)  # nothing is read again
    evaluator = Evaluator(**SMALL, out="d12")
    for step in range(6):
        evaluator(model(), step=step)
    assert [run.info.step for run in pages[-1].analyses] == [0, 4, 5]
    assert "3 of the 6 saved steps" in pages[-1].caveats[-1]


def test_a_failure_to_write_is_told_and_loses_nothing(pages, caplog):
    evaluator = Evaluator(**SMALL, out="d12")
    Path("d12").touch()
    run = evaluator(model(), step=0)
    assert "Step 0 is not saved" in caplog.text
    Path("d12").unlink()
    Path("d12/report.html").mkdir(parents=True)
    evaluator(model(1), step=1)
    assert "Step 1 is saved, but its curve is not drawn" in caplog.text
    assert load_run("d12/step-0").results == run.results
    assert load_run("d12/step-1").info["step"] == 1


def test_a_bad_out_fails_before_training(pages):
    Path("file").touch()
    evaluator = Evaluator(**SMALL, out="d12")
    evaluator(model(), step=0)
    for options, message in [
        ({"out": ""}, "is empty"),
        ({"out": "file"}, "Cannot write"),
        ({"out": "file/inside"}, "Cannot write"),
        ({"out": "d12/step-0"}, "one finished run"),
        ({"out": "d12", "limit": 3}, "differ from this evaluation in their items"),
        ({"out": "d12", "label": "d20"}, "no step of the training d20"),
    ]:
        with pytest.raises(InputError, match=message):
            Evaluator(**SMALL | options)
    with pytest.raises(InputError, match="pass step="):
        evaluator(model())
    with pytest.raises(InputError, match="Drop items="):
        evaluator(model(), step=1, items={"sample:copa": [0]})


def test_the_example_learns_and_ends_with_a_curve(monkeypatch, capsys):
    arguments = "--seed 1 --width 16 --steps 20 --every 20 --out sums"
    monkeypatch.setattr(sys, "argv", ["train.py", *arguments.split()])
    runpy.run_path(str(Path(__file__).parents[1] / "examples/train.py"), run_name="__main__")
    assert capsys.readouterr().out.endswith("The curve is in sums/report.html\n")
    assert "fewer bits per byte" in Path("sums/report.html").read_text()
