"""An Evaluator in a training loop: what it leaves alone, and the curve that it writes."""

import subprocess
import sys
from datetime import datetime
from pathlib import Path

import filelock
import own_models
import pytest
import scripted
import tiny
import torch

from zseval import Evaluator, InputError, load_run
from zseval.analysis.compare.curves import learning_curves
from zseval.backends.local.folds.layout import FoldedBatch
from zseval.results.steps import steps_to_show
from zseval.scoring.encode.token_ids import TokenIds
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


@pytest.mark.draws_curves
def test_training_gives_the_same_weights_with_and_without_it(zseval):
    evaluator = Evaluator(**SMALL, out="d12")
    assert torch.equal(trained_weights(evaluator), trained_weights(None))
    evaluator.wait_for_page()
    page = Path("d12/report.html").read_text()
    assert "“d12” goes from" in page
    assert "at step 2" in page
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


class ClockThatIsBehind(datetime):
    @classmethod
    def now(cls, zone):
        return datetime(2020, 1, 1, tzinfo=zone)


def test_a_resumed_training_keeps_both_runs_of_a_step_and_draws_the_later(curve_pages, monkeypatch):
    evaluator = Evaluator(**SMALL, out="d12")
    evaluator(model(0), step=0)
    earlier = evaluator(model(1), step=10)
    monkeypatch.setattr("zseval.store.record.datetime", ClockThatIsBehind)
    for seed in (2, 3):
        later = Evaluator(**SMALL, out="d12")(model(seed), step=10)

    assert tiny.logprobs(load_run("d12/step-10")) == tiny.logprobs(earlier)
    assert tiny.logprobs(load_run("d12/step-10-take-3")) == tiny.logprobs(later)
    (series,) = learning_curves(scripted.systems(read_runs([Path("d12")]))).series
    for drawn in ([system.runs[0] for system in series.systems], curve_pages[-1].analyses):
        assert [run.record.folder.name for run in drawn] == ["step-0", "step-10-take-3"]


def train(seeds_by_step, out="d12", **options):
    evaluator = Evaluator(**SMALL | options, out=out)
    for step, seed in seeds_by_step.items():
        evaluator(model(seed), step=step)
    return evaluator


def test_a_step_that_comes_again_sets_aside_the_old_later_steps(curve_pages, zseval):
    for seed in (0, 1):
        train({0: seed, 10: 2, 20: 3}, f"recipe/seed-{seed}")
    train({0: 0, 10: 4}, "recipe/seed-0")

    stored = sorted(path.name for path in Path("recipe/seed-0").glob("step-*"))
    assert stored == ["step-0", "step-10", "step-10-take-2", "step-20"]
    assert [run.record.folder.name for run in curve_pages[-1].analyses] == [
        "step-0",
        "step-10-take-2",
    ]
    assert "sets aside step-20" in curve_pages[-1].caveats[-1]
    alone = zseval("report", "recipe/seed-0", "--json")
    assert [result["step"] for result in alone.json["results"]] == [0, 10]
    of_seeds = zseval("report", "recipe", "--seeds", "--json")
    assert {result["step"] for result in of_seeds.json["comparison"]["recipe_results"]} == {10}
    assert "sets aside step-20" in alone.err
    assert "sets aside step-20" in of_seeds.err


def test_a_step_that_comes_again_with_the_same_scores_changes_nothing(curve_pages):
    train({0: 0, 10: 1, 20: 2})
    train({10: 1})
    assert len(list(Path("d12").glob("step-*"))) == 3
    assert [run.info.step for run in curve_pages[-1].analyses] == [0, 10, 20]


@pytest.mark.parametrize(
    ("options", "sizes", "named"),
    [
        ({}, {"layers": 1}, "model's size"),
        ({"bos_token_id": 1}, {}, "bos_token_id"),
        ({"max_length": 64}, {}, "max_length"),
    ],
)
def test_a_resume_with_another_model_is_refused(options, sizes, named, curve_pages):
    train({0: 0})
    other = own_models.built(own_models.NanoGptLike, **sizes)
    with pytest.raises(InputError, match=f"differ from this evaluation in their {named}"):
        Evaluator(**SMALL | options, out="d12")(other, step=10)
    assert not Path("d12/step-10").exists()


def test_two_trainings_cannot_share_a_folder(curve_pages):
    first = train({0: 0})
    try_the_lock = "import filelock; filelock.FileLock('d12/.training.lock').acquire(timeout=0)"
    assert (
        b"Timeout"
        in subprocess.run([sys.executable, "-c", try_the_lock], capture_output=True).stderr
    )
    train({5: 1})
    with pytest.raises(InputError, match="Another training is writing"):
        first(model(), step=10)

    Path("d20").mkdir()
    with filelock.FileLock("d20/.training.lock"), pytest.raises(InputError, match="Another"):
        train({0: 0}, "d20")


def test_a_long_trainings_page_has_some_steps_and_says_so(curve_pages, monkeypatch):
    assert steps_to_show(list(range(1000))) == [*range(0, 999, 64), 999]
    monkeypatch.setattr("zseval.results.steps.MOST_STEPS_ON_THE_PAGE", 3)
    evaluator = Evaluator(**SMALL, out="d12")
    for step in range(6):
        evaluator(model(), step=step)
    assert [run.info.step for run in curve_pages[-1].analyses] == [0, 4, 5]
    assert "3 of the 6 saved steps" in curve_pages[-1].caveats[-1]


def test_a_failure_to_write_is_told_and_loses_nothing(curve_pages, caplog):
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


def test_a_bad_out_fails_before_training(curve_pages):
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


def test_the_example_learns_and_leaves_a_current_page_when_it_is_interrupted():
    example = Path(__file__).parents[1] / "examples/train.py"
    # Ctrl-C comes straight after the last call, in the place of the wait for the page.
    script = f"""
import os, runpy, signal, zseval
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
zseval.Evaluator.wait_for_page = lambda _: os.killpg(0, signal.SIGINT)
runpy.run_path({str(example)!r}, run_name="__main__")
"""
    arguments = "--seed 1 --width 16 --steps 20 --every 20 --out sums"
    command = [sys.executable, "-c", script, *arguments.split()]
    ended = subprocess.run(command, capture_output=True, text=True, start_new_session=True)
    assert "KeyboardInterrupt" in ended.stderr
    assert "text significantly better" in Path("sums/report.html").read_text()


def test_a_later_call_makes_no_batch_again_even_for_another_model(monkeypatch):
    made = []
    real_grid = FoldedBatch.grid
    monkeypatch.setattr(FoldedBatch, "grid", lambda batch: made.append(batch) or real_grid(batch))
    evaluator = Evaluator(**SMALL)
    evaluator(model(0))
    largest = max(made, key=lambda batch: len(batch.tokens))
    made.clear()
    later = evaluator(model(1))
    assert largest in made
    assert tiny.logprobs(later) == tiny.logprobs(Evaluator(**SMALL)(model(1)))
    some = {"sample:copa": [1, 3]}
    assert tiny.logprobs(evaluator(model(1), items=some)) == tiny.close_to(
        tiny.logprobs(later)[2:4] + tiny.logprobs(later)[6:]
    )
