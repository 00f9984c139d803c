"""The one pipeline: prepared once, and called on any part of its plan and any model."""

import gc
import json
import pickle
import shutil
import weakref
from pathlib import Path

import numpy as np
import pytest
import tiny
import torch

import zseval
from zseval import evaluate
from zseval.backends.scorers import live_scorer
from zseval.models import stored
from zseval.scoring import progress
from zseval.scoring.encode.token_ids import TokenIds

SMALL = {"benchmarks": "sample:copa", "formats": "cloze", "limit": 4, "progress": False}


def test_a_second_call_reads_and_encodes_nothing_but_sees_new_weights(monkeypatch):
    shutil.copy(tiny.INPUTS / "clean.csv", "quiz.csv")
    options = {**SMALL, "benchmarks": "quiz.csv", "tokenizer": tiny.tokenizer()}
    expected = zseval.evaluate(tiny.model(seed=1), **options)
    evaluator, model = zseval.Evaluator(**options), tiny.model()
    first = evaluator(model, step=10)
    model.load_state_dict(tiny.model(seed=1).state_dict())
    Path("quiz.csv").unlink()
    monkeypatch.setattr(TokenIds, "_encode", None)
    second = evaluator(model, step=20)
    assert tiny.logprobs(first) != tiny.logprobs(second) == tiny.logprobs(expected)
    assert [run.results[0]["step"] for run in (first, second)] == [10, 20]


def test_a_part_has_the_prompts_and_scores_that_it_has_in_the_whole(model_folder):
    options = {**SMALL, "benchmarks": ["sample:copa", "sample:piqa"], "shots": 2, "cache": False}
    evaluator = zseval.Evaluator(**options)
    part = evaluator(model_folder, items={"sample:piqa": [3, 1]})
    rows = evaluator(model_folder).scores().to_pylist()
    expected = [row for row in rows if row["benchmark"] == "sample:piqa" and row["item"] in (1, 3)]
    assert part.scores().to_pylist() == [pytest.approx(row, abs=1e-4) for row in expected]
    part.save("part")
    assert zseval.load_run("part").results == part.results
    for items in ({"sample:piqa": [4]}, {"piqa": [0]}, {}):
        with pytest.raises(zseval.InputError, match="item"):
            evaluator(model_folder, items=items)


def test_models_that_encode_differently_share_no_tokens(model_folder):
    evaluator = zseval.Evaluator(**SMALL, cache=False)
    short = tiny.save(tiny.model(max_position_embeddings=32), Path("short"))
    other = tiny.save(tiny.model(), Path("other"))
    tokenizer = tiny.tokenizer()
    tokenizer.add_bos_token = True
    tokenizer.save_pretrained(other)
    found = []
    for folder in (model_folder, short, other, model_folder):
        found.append(tiny.logprobs(evaluator(folder)))
        assert found[-1] == tiny.logprobs(zseval.evaluate(folder, **SMALL, cache=False))
    assert len(set(map(tuple, found))) == 3


def test_a_sweep_loads_one_tokenizer_for_all_of_its_checkpoints(zseval, monkeypatch):
    for step in (1, 2, 3):
        tiny.save(tiny.model(seed=step), Path(f"training/checkpoint-{step}"))
    loads, load = [], stored.load_tokenizer
    monkeypatch.setattr(stored, "load_tokenizer", lambda *a: loads.append(a) or load(*a))
    zseval("run", "training", "-b", "sample:copa", "--limit", 2, "-f", "cloze", "--json")
    assert len(loads) == 1


def test_nothing_outlives_an_evaluator(model_folder):
    evaluator = zseval.Evaluator(**SMALL)
    evaluator(model_folder)
    encoder = evaluator.recorder._encoder_cache._encoder
    held = [weakref.ref(part) for part in (evaluator.plan, encoder, encoder.tokenizer)]
    del evaluator, encoder
    gc.collect()
    assert [reference() for reference in held] == [None] * 3


def test_an_evaluator_can_be_sent_to_another_process(model_folder):
    evaluator = zseval.Evaluator(**SMALL)
    received = pickle.loads(pickle.dumps(evaluator))
    assert received(model_folder).metrics() == evaluator(model_folder).metrics()


def test_each_call_of_a_scorer_has_its_own_counts():
    evaluator = zseval.Evaluator(**SMALL, tokenizer=tiny.tokenizer())
    with live_scorer(tiny.model(), evaluator.settings) as scorer:
        first = scorer.score(evaluator.plan.groups).info
        before = (first.tokens.computed, dict(first.counts.by_path))
        second = scorer.score(evaluator.plan.groups).info
    assert (first.tokens.computed, first.counts.by_path) == before
    assert (second.tokens, second.counts) == (first.tokens, first.counts)


def test_autocast_is_used_recorded_and_refused_for_a_stored_model(model_folder):
    options = {**SMALL, "tokenizer": tiny.tokenizer()}
    plain = zseval.evaluate(tiny.model(), **options)
    mixed = zseval.evaluate(tiny.model(), **options, autocast=torch.bfloat16)
    assert tiny.logprobs(plain) != tiny.logprobs(mixed)
    assert (plain.info["autocast"], mixed.info["autocast"]) == (None, "bfloat16")
    assert "(autocast bfloat16)" in repr(zseval.compare(plain, mixed))
    with pytest.raises(zseval.InputError, match="give --dtype"):
        zseval.evaluate(model_folder, **SMALL, autocast="bfloat16")


def test_a_run_from_the_cache_says_so(zseval, model_folder):
    arguments = ("run", model_folder, "-b", "sample:copa", "-f", "cloze", "-r", "sum", "--json")
    assert "cache" not in zseval(*arguments, "--limit", 2).err
    assert "All 4 scores come from the cache." in zseval(*arguments, "--limit", 2).err
    before_scoring, _, _ = zseval(*arguments, "--limit", 3).err.partition("Scoring 2 requests")
    assert "4 of the 6 scores come from the cache." in before_scoring


def test_max_length_lowers_the_limit_but_cannot_raise_it(zseval, model_folder):
    short = tiny.model(max_position_embeddings=16)
    weights = tiny.model().state_dict()
    short.load_state_dict(
        weights | {"transformer.wpe.weight": weights["transformer.wpe.weight"][:16]}
    )
    options = {**SMALL, "benchmarks": "sample:csqa"}
    expected = evaluate(short, tokenizer=tiny.tokenizer(), **options)
    run = evaluate(model_folder, max_length=16, **options)
    assert tiny.logprobs(run) == tiny.close_to(tiny.logprobs(expected))
    assert run.info["counts"]["truncated"] > 0
    assert run.info["max_length"] == 16
    refusal = zseval("run", model_folder, "-b", "sample:copa", "--max-length", 257, code=2).err
    assert "at most 256 tokens" in refusal


def test_a_step_may_be_numpys_integer_but_a_suite_no_list():
    run = evaluate(tiny.model(), tokenizer=tiny.tokenizer(), step=np.int64(5), **SMALL)
    run.save("run")
    assert json.loads(Path("run/run.json").read_text())["step"] == 5
    with pytest.raises(zseval.InputError, match="suite= takes one name or path"):
        zseval.Evaluator(suite=["core", "pretraining"])


def test_weights_that_are_nan_are_named_as_the_cause():
    model = tiny.model()
    model.transformer.ln_f.weight.data[0] = float("nan")
    with pytest.raises(zseval.ZsevalError, match=r"So are its weights, in transformer\.ln_f"):
        evaluate(model, tokenizer=tiny.tokenizer(), **SMALL)


def test_progress_in_a_log_is_whole_lines(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0)
    with progress.progress_bar("Scoring", 4) as bar:
        bar.update(1)
        bar.update(3)
    log = capsys.readouterr().err
    assert "\r" not in log
    assert [line.split()[1] for line in log.splitlines()] == ["25%,", "100%,"]


def test_a_cut_prompt_and_an_overlong_option_name_their_benchmark(zseval, model_folder):
    header = "question,A,B,answer\n"
    Path("short.csv").write_text(header + "Ice is,cold,hot,A\n")
    Path("long.csv").write_text(header + "Ice is cold. " * 40 + "Ice is,cold,hot,A\n")
    Path("wordy.csv").write_text(header + "Ice is," + "cold " * 80 + ",hot,A\n")
    one_method = ["-f", "cloze", "-r", "sum"]
    command = ["run", model_folder, *one_method, "--max-length", 64, "-b", "short.csv"]

    output = zseval(*command, "-b", "long.csv", "--out", "cut")
    assert "2 requests of long lost the prompt's start, to fit 64 tokens." in output.err
    reopened = " ".join(zseval("report", "cut").out.split())
    assert "For 2 scored options of long, the prompt was too long" in reopened

    assert "wordy: The option ' cold cold" in zseval(*command, "-b", "wordy.csv", code=2).err
