"""KL divergence from a sketch, against two models' whole distributions."""

import math
import random
import shutil
from functools import partial

import numpy as np
import own_models
import pytest
import tiny
import torch

import zseval
from zseval.backends.local.logits import sketching
from zseval.backends.local.logits.sketching import Sketcher
from zseval.backends.local.runner import Runner
from zseval.scoring.prefixes import sorted_sequences
from zseval.scoring.sketch import DEPARTURE, SKETCH
from zseval.stats.estimates import ItemValues
from zseval.stats.paired import estimate
from zseval.types import Sketching, TokenRequest

KL = "t/kl_divergence"


def exact(base_logits, logits):
    log_p, log_q = (values.double().log_softmax(-1) for values in (base_logits, logits))
    return (log_p.exp() * (log_p - log_q)).sum(-1).numpy()


def read(logits, base=None):
    request = TokenRequest((0,), tuple(range(len(logits))), Sketching(base))
    sketcher = Sketcher(sorted_sequences([request], [0], None), np.arange(len(logits)))
    sketcher.read(logits, first_row=0)
    return sketcher.by_token(0)


def departures(base_logits, logits):
    return np.frombuffer(read(logits, read(base_logits)), DEPARTURE)


def random_logits(rows, width, spread=2.0, seed=0):
    return spread * torch.randn(rows, width, generator=torch.Generator().manual_seed(seed))


def test_the_tail_counts_where_it_holds_most_of_the_probability():
    base = random_logits(600, 4000, spread=1.0)
    other = base + random_logits(600, 4000, spread=0.3, seed=1)
    found = departures(base, other)
    assert found["divergence"].mean() == pytest.approx(exact(base, other).mean(), rel=0.02)
    assert found["top_token"].tolist() == other.argmax(-1).tolist()


@pytest.mark.parametrize("width", [2, 64, 65])
def test_a_small_vocabulary_is_exact(width):
    base, other = random_logits(5, width), random_logits(5, width, seed=1)
    assert departures(base, other)["divergence"] == pytest.approx(exact(base, other), abs=1e-4)


def test_unused_tokens_that_pad_one_vocabulary_do_not_count():
    real = random_logits(200, 80, spread=5.0)
    padded = torch.cat([real, real.amax(-1, keepdim=True).expand(-1, 500) - 24], dim=1)
    masked = torch.cat([real, torch.full((200, 500), -math.inf)], dim=1)
    assert (np.frombuffer(read(padded), SKETCH)["tokens"] >= 80).any()
    for base, other in ((padded, real), (padded, masked), (masked, padded), (real, padded)):
        assert departures(base, other)["divergence"].max() < 1e-5


def test_a_likely_token_that_the_model_lacks_does_count():
    base = torch.zeros(1, 100)
    base[0, 99] = 20
    assert departures(base, base[:, :99])["divergence"][0] > 15


def test_tokens_that_tie_for_the_top_agree():
    logits = torch.zeros(50, 300)
    base_tops = np.frombuffer(read(logits), SKETCH)["tokens"][:, 0]
    assert departures(logits, logits)["top_token"].tolist() == base_tops.tolist()


PATHS = {
    "tree": partial(tiny.model, "llama"),
    "fork": partial(tiny.model, "qwen3_next"),
    "folded": partial(own_models.built, own_models.NanochatLike),
    "folded-layers": partial(own_models.built, own_models.NanochatLike),
    "padded": partial(tiny.model, "gpt2"),
    "plain": partial(tiny.model, "gpt2"),
}


@pytest.mark.parametrize("path", PATHS)
def test_every_path_gives_the_exact_divergence_beside_other_requests(path, monkeypatch):
    monkeypatch.setattr(sketching, "ROWS_AT_ONCE", 7)
    monkeypatch.setattr("zseval.backends.local.logits.head.ROWS_AT_ONCE", 7)
    generator = random.Random(0)
    texts = [(1, 2, *generator.choices(range(tiny.VOCABULARY), k=38)) for _ in range(4)]
    ordinary = [TokenRequest(texts[0][:9], (5, 6)), TokenRequest(texts[1][:4], texts[1][4:])]

    def by_token(model, bases):
        runner = Runner(model, 64)
        faster = list(PATHS)[: list(PATHS).index(path)]
        runner.history.faults |= dict.fromkeys(faster, "ruled out")
        pairs = zip(texts, bases, strict=True)
        requests = [TokenRequest(text[:4], text[4:], Sketching(base)) for text, base in pairs]
        scores = tiny.all_scores(runner, requests + ordinary)
        assert set(runner.work.paths) == {path}
        assert [score.by_token for score in scores[4:]] == [b"", b""]
        assert scores[1].logprob == pytest.approx(scores[5].logprob, abs=1e-3)
        return [score.by_token for score in scores[:4]]

    def logits(model):
        with torch.no_grad():
            return Runner(model)._caller.logits(torch.tensor(texts))[:, 3:-1].flatten(0, 1)

    base = PATHS[path]()
    other = tiny.noised(base, 0.02)
    sketches = by_token(base, [None] * 4)
    found = np.frombuffer(b"".join(by_token(other, sketches)), DEPARTURE)
    expected = exact(logits(base), logits(other))
    assert found["divergence"].mean() == pytest.approx(expected.mean(), rel=0.05)
    assert found["top_token"].tolist() == logits(other).argmax(-1).tolist()
    assert np.frombuffer(b"".join(by_token(base, sketches)), DEPARTURE)["divergence"].mean() < 1e-6


def test_the_interval_covers_the_divergence_over_all_windows():
    generator = np.random.default_rng(0)
    # Windows differ in difficulty, and a few tokens hold much of each one's divergence.
    difficulty = generator.lognormal(0, 0.3, size=(20_000, 1))
    windows = (difficulty * generator.lognormal(-4, 1.5, size=(20_000, 255))).mean(axis=1)
    covered = []
    for _ in range(1000):
        found = estimate([ItemValues(generator.choice(windows, 20), np.full(20, 255.0))])
        covered.append(found.low <= windows.mean() <= found.high)
    assert 0.92 <= np.mean(covered) <= 0.98


def test_sketches_and_divergences_come_back_from_the_cache(model_folder):
    other = tiny.save(tiny.noised(tiny.model(), 0.02), "other")
    other_base = tiny.save(tiny.model(seed=5), "other-base")
    zseval.evaluate(model_folder, **tiny.WITH_KL | {"kl": None})  # these scores have no sketch

    def measured(base):
        evaluator = zseval.Evaluator(**tiny.WITH_KL)
        runs = [evaluator(base), evaluator(other)]
        return [run.info["counts"]["cached"] > 0 for run in runs], runs[1].metrics()[KL]

    (first_cached, first), (again_cached, again) = measured(model_folder), measured(model_folder)
    assert (first_cached, again_cached, again) == ([False, False], [True, True], first)
    cached, from_another_base = measured(other_base)
    assert cached == [False, False]
    assert from_another_base > 10 * first


def test_a_training_keeps_its_first_step_as_the_base_until_it_starts_again(monkeypatch):
    options = tiny.WITH_KL | {"tokenizer": tiny.tokenizer(), "out": "curve"}
    first, later = tiny.model(), tiny.noised(tiny.model(), 0.02)
    assert KL not in zseval.evaluate(first, **options, step=0).metrics()
    resumed = zseval.Evaluator(**options)
    assert resumed(later, step=5).metrics()[KL] > 0.01
    assert KL not in resumed(later, step=0).metrics()
    assert resumed(later, step=5).metrics()[KL] < 1e-6


def test_kl_is_refused_where_its_base_would_be_missing(monkeypatch):
    options = tiny.WITH_KL | {"tokenizer": tiny.tokenizer()}
    with pytest.raises(zseval.InputError, match="Drop items="):
        zseval.Evaluator(**options)(tiny.model(), items={"t": [0]})
    evaluator = zseval.Evaluator(**options, out="curve")
    for step in (0, 1):
        evaluator(tiny.model(seed=step), step=step)
    shutil.rmtree("curve/step-0")
    with pytest.raises(zseval.InputError, match="whose run is missing"):
        zseval.Evaluator(**options, out="curve")
