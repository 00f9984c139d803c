"""Each run holds its fast path against plain passes on its own requests."""

import json
from pathlib import Path

import numpy as np
import pytest
import tiny
import torch

import zseval
from zseval.backends.local.batches import Batch
from zseval.backends.local.paths import plain
from zseval.backends.local.paths.tree import TreePath
from zseval.backends.local.runner import Runner
from zseval.scoring import tally
from zseval.scoring.cache import ScoreCache
from zseval.scoring.prefixes import token_costs
from zseval.types import TokenRequest

OPTIONS = {"formats": "cloze", "rules": "sum", "batch_tokens": 300, "progress": False}
real_depths = Batch.depths


def questions(long_question_at=None):
    texts = [f"{number} hens lay how many eggs?" for number in range(100, 400)]
    if long_question_at is not None:
        texts[long_question_at] += " q" * 103
    return [{"question": text, "choices": ["few", "too many"], "answer": "A"} for text in texts]


def wrong_past_200(batch):
    return np.minimum(real_depths(batch), 200)


@pytest.fixture
def written(monkeypatch):
    """The log-probabilities that go into the cache."""
    logprobs = []
    real_write = ScoreCache.write

    def write(cache, requests, scores):
        logprobs.extend(score.logprob for score in scores)
        real_write(cache, requests, scores)

    monkeypatch.setattr(ScoreCache, "write", write)
    return logprobs


@pytest.mark.parametrize("long_question_at", [0, 150, 299])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_fault_past_200_tokens_is_caught_before_anything_is_cached(
    long_question_at, dtype, model_folder, written, monkeypatch, caplog
):
    monkeypatch.setattr(Batch, "depths", wrong_past_200)
    options = OPTIONS | {"benchmarks": questions(long_question_at), "dtype": dtype}
    run = zseval.evaluate(model_folder, **options)
    assert run.info["counts"]["by_path"] == {"fork": 600}
    assert sorted(written) == sorted(tiny.logprobs(run))
    (line,) = [record.message for record in caplog.records if record.name.startswith("zseval")]
    assert "starting again on a slower path: the tree path gave a request of 2" in line
    if dtype == "float32":
        monkeypatch.setattr(Batch, "depths", real_depths)
        right = zseval.evaluate(model_folder, **options, cache=False)
        assert tiny.logprobs(run) == tiny.close_to(tiny.logprobs(right))


@pytest.mark.parametrize("is_in_parts", [False, True])
def test_a_fault_in_later_batches_takes_the_earlier_ones_out_of_the_cache(
    is_in_parts, model_folder, written, monkeypatch
):
    options = OPTIONS | {"benchmarks": questions()}
    right = zseval.evaluate(model_folder, **options, cache=False)
    real_forward = TreePath._forward

    def wrong_once_some_are_cached(path, batch, running):
        if len(written) > 100:
            batch.tokens[:] = 7
        return real_forward(path, batch, running)

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(TreePath, "_forward", wrong_once_some_are_cached)
        patch.setattr("zseval.backends.local.paths.fork.ForkPath.objection", interrupt)
        if is_in_parts:  # as on a GPU
            patch.setattr("zseval.backends.local.transfers.works_in_background", lambda _: True)
            patch.setattr(tally, "SMALLEST_PART", 64)
        with pytest.raises(KeyboardInterrupt):
            zseval.evaluate(model_folder, **options)
    assert len(written) > 100
    again = zseval.evaluate(model_folder, **options)
    assert again.info["counts"]["cached"] == 0
    assert tiny.logprobs(again) == tiny.close_to(tiny.logprobs(right))


def test_the_run_and_its_page_say_what_was_checked(zseval, model_folder):
    command = ("run", model_folder, "-b", "sample:copa", "-f", "cloze", "--out")
    zseval(*command, "first")
    checked = json.loads(Path("first/run.json").read_text())["checked"]
    assert checked["requests"] >= 2
    assert 0 < checked["largest_gap"] < 1e-3
    page = Path("first/report.html").read_text()
    assert f"A plain forward pass of {checked['requests']} requests gave the same scores" in page
    zseval(*command, "cached")
    assert json.loads(Path("cached/run.json").read_text())["checked"] is None


def test_checks_get_rarer_and_stay_within_their_share():
    generator = np.random.default_rng(0)
    requests = [
        TokenRequest(tuple(generator.integers(600, size=20).tolist()), (5, 6)) for _ in range(1000)
    ]
    runner = Runner(tiny.model(), batch_tokens=100)
    checked_after_each_batch = [runner.work.checked for _ in runner.score(requests)]
    first, *later = np.flatnonzero(np.diff([0, *checked_after_each_batch])) + 1
    assert (first, later) == (1, [2, 4, 8, 16, 32, 64, 128])
    later_tokens = 21 * (runner.work.checked - checked_after_each_batch[0])
    assert later_tokens <= 0.03 * sum(token_costs(requests, is_encoder_decoder=False))


@pytest.mark.parametrize("known_beforehand", [True, False])
def test_a_request_whose_plain_pass_has_no_room_is_not_checked(
    known_beforehand, monkeypatch, caplog
):
    model = tiny.model()

    def run_out(_, arguments):
        if model.config._attn_implementation == "sdpa" and arguments[0].shape[1] > 100:
            assert not known_beforehand
            raise torch.OutOfMemoryError("planted")

    model.transformer.h[0].register_forward_pre_hook(run_out)
    if known_beforehand:
        monkeypatch.setattr(plain, "_ROOM_FOR_A_PASS", 100 * 600 * plain._BYTES_PER_NUMBER)
    run = zseval.evaluate(model, tokenizer=tiny.tokenizer(), benchmarks=questions(0), **OPTIONS)
    assert run.info["engine"] == "tree"
    assert run.info["checked"]["too_large"] >= 1
    (line,) = caplog.messages
    assert "not checked against a plain pass, which would need too much memory" in line


@pytest.mark.parametrize("slices", [1, 5])
@pytest.mark.parametrize("kind", ["gpt2", "t5", "bart"])
def test_of_tokens_that_tie_only_the_lowest_is_greedy(kind, slices, monkeypatch):
    monkeypatch.setattr("zseval.backends.local.logits.head.CPU_SLICE", 600 // slices)
    model = tiny.model(kind, tie_word_embeddings=False)
    model.lm_head = torch.nn.Linear(32, tiny.VOCABULARY)
    with torch.no_grad():
        model.lm_head.weight.zero_()
        model.lm_head.bias.zero_()[[130, 131, 500]] = 1.0
        if kind == "bart":
            model.final_logits_bias.zero_()
    requests = [TokenRequest((5, 6, 7), (token, 130)) for token in (0, 130, 131, 500)]
    runner = Runner(model)
    assert [score.greedy for score in tiny.all_scores(runner, requests)] == [0, 1, 0, 0]
    assert [plain.plain_score(model, request).greedy for request in requests] == [0, 1, 0, 0]
