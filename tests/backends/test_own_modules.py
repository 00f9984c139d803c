"""An own module gets a plain pass's scores, or is refused by the real cause."""

import copy
import subprocess
import sys
from functools import partial

import odd_models
import own_models
import pytest
import tiny
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from odd_models import (
    AlwaysDropout,
    BlockLeak,
    Experts,
    Float8Linear,
    GrowingTable,
    KeepsKeys,
    Model,
    RunningMean,
    WholeBlocks,
)
from torch.nn import functional

import zseval

OPTIONS = {
    "benchmarks": "sample:piqa",
    "formats": "cloze",
    "rules": "sum",
    "limit": 12,
    "tokenizer": odd_models.Bytes(),
    "bos": True,
    "progress": False,
}


def plain_scores(model, run, length_step=1):
    """Score each request alone, on a fresh copy of the module."""
    scores = []
    for request in run.scores().to_pylist():
        ids = [256, *(request["context"] + request["continuation"]).encode()]
        inputs = torch.tensor([ids[:-1]])
        inputs = functional.pad(inputs, (0, -inputs.shape[1] % length_step))
        with torch.no_grad():
            logprobs = copy.deepcopy(model).eval()(inputs)[0].log_softmax(-1)
        by_token = logprobs[torch.arange(len(ids) - 1), ids[1:]]
        scores.append(by_token[-request["tokens"] :].sum().item())
    return scores


def assert_scored_plainly(model, length_step=1, **options):
    untouched = copy.deepcopy(model)
    run = zseval.evaluate(model, **OPTIONS | options)
    expected = plain_scores(untouched, run, length_step)
    assert run.scores()["logprob"].to_pylist() == pytest.approx(expected, rel=1e-5, abs=1e-4)
    return run


def test_a_rotary_base_that_grows_with_the_length(caplog):
    run = assert_scored_plainly(Model(stretch_after=64))
    assert run.info["engine"] == "plain"
    assert caplog.messages == [
        "Scoring one request at a time, which is much slower: its scores change with the length of "
        "the input."
    ]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("factor", "least_capacity"), [(2, 0), (3, 0), (2, 32), (3, 32)])
def test_experts_with_a_capacity(factor, least_capacity, seed, caplog):
    model = Model(partial(Experts, factor, least_capacity), seed=seed)
    assert assert_scored_plainly(model, limit=4).info["engine"] == "plain"
    (line,) = caplog.messages
    assert line.startswith("Scoring one request at a time")


@pytest.mark.parametrize("autocast", [None, torch.bfloat16])
def test_experts_keep_their_path_only_without_a_capacity(autocast):
    options = OPTIONS | {"autocast": autocast}
    assert zseval.evaluate(Model(Experts), **options).info["engine"] == "folded"
    assert zseval.evaluate(Model(partial(Experts, 3, 32)), **options).info["engine"] == "plain"


@pytest.mark.parametrize("autocast", [None, torch.bfloat16])
@pytest.mark.parametrize("size", [8, 16, 32, 64])
def test_a_leak_within_blocks_is_refused(size, autocast):
    with pytest.raises(zseval.InputError, match="depends on the tokens after it"):
        zseval.evaluate(Model(partial(BlockLeak, size)), **OPTIONS, autocast=autocast)


@pytest.mark.parametrize("autocast", [None, torch.bfloat16])
def test_dropout_that_ignores_eval_is_always_refused_by_its_cause(autocast):
    for seed in range(8):
        with pytest.raises(zseval.InputError, match="dropout that ignores eval"):
            zseval.evaluate(Model(AlwaysDropout, seed=seed), **OPTIONS, autocast=autocast)


@pytest.mark.parametrize("autocast", [None, torch.bfloat16])
def test_state_that_is_kept_between_calls_is_refused_by_its_cause(autocast):
    with pytest.raises(zseval.InputError, match="keeps state between calls"):
        zseval.evaluate(Model(KeepsKeys), **OPTIONS, autocast=autocast)


@pytest.mark.parametrize("size", [2, 16, 128])
def test_a_module_that_takes_only_whole_blocks_is_padded_on_the_right(size):
    assert_scored_plainly(Model(partial(WholeBlocks, size)), length_step=size)


def test_a_module_that_takes_no_usual_length_gets_its_own_error_and_the_fix():
    with pytest.raises(zseval.ZsevalError, match=r"AssertionError.*Wrap it so that it takes"):
        zseval.evaluate(Model(partial(WholeBlocks, 7)), **OPTIONS)


@pytest.mark.parametrize("part", [odd_models.fake_quantize, RunningMean, GrowingTable])
def test_buffers_are_put_back_before_each_pass_and_at_the_end(part):
    model = Model(part)
    model(torch.tensor([[1, 2, 3]]))
    before = {name: (buffer, buffer.clone()) for name, buffer in model.named_buffers()}
    assert_scored_plainly(model)
    for name, buffer in model.named_buffers():
        same_object, values = before[name]
        assert buffer is same_object
        assert torch.equal(buffer, values)


def test_an_observer_within_one_of_transformers_models_is_put_back_too():
    model = tiny.model("llama")
    observer = odd_models.fake_quantize()
    mlp = model.model.layers[0].mlp
    mlp.act_fn = torch.nn.Sequential(mlp.act_fn, observer)
    before = copy.deepcopy(observer.state_dict())
    assert zseval.evaluate(model, **OPTIONS | {"limit": 2}).info["engine"] == "plain"
    torch.testing.assert_close(observer.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize("autocast", [None, torch.bfloat16])
def test_fp8_is_named_with_what_to_do(autocast, caplog):
    run = zseval.evaluate(Model(Float8Linear), **OPTIONS, autocast=autocast)
    assert run.info["engine"] == "plain"
    (line,) = caplog.messages
    assert "turn fp8 off while evaluating" in line


def test_a_module_that_casts_within_is_recorded_in_the_precision_of_its_products():
    class CastsWithin(Model):
        def forward(self, ids):
            with torch.autocast("cpu", torch.bfloat16):
                return super().forward(ids)

    assert zseval.evaluate(CastsWithin(), **OPTIONS).info["dtype"] == "bfloat16"
    assert zseval.evaluate(Model(Float8Linear), **OPTIONS).info["dtype"] == "float8"
    assert zseval.evaluate(Model(), **OPTIONS).info["dtype"] == "float32"


def test_a_leak_that_training_opens_is_refused_by_a_later_call():
    model = Model(partial(BlockLeak, 16, strength=0.0))
    evaluator = zseval.Evaluator(**OPTIONS | {"benchmarks": "sample", "limit": None})
    evaluator(model)
    model.parts[1].strength = 1.0
    with pytest.raises(zseval.InputError, match="depends on the tokens after it"):
        evaluator(model)


def test_an_untrained_module_that_shows_nothing_is_checked_in_full_again():
    model = Model(partial(BlockLeak, 64))
    trained_head = model.head.weight.detach().clone()
    torch.nn.init.zeros_(model.head.weight)
    evaluator = zseval.Evaluator(**OPTIONS)
    evaluator(model)
    model.head.weight.data = trained_head
    with pytest.raises(zseval.InputError, match="depends on the tokens after it"):
        evaluator(model)


def test_later_calls_spend_at_most_three_percent_on_checks():
    model = Model()
    plain_tokens = []

    def count_single_rows(_, arguments):
        if len(arguments[0]) == 1:
            plain_tokens.append(arguments[0].numel())

    model.register_forward_pre_hook(count_single_rows)
    evaluator = zseval.Evaluator(**OPTIONS | {"benchmarks": "sample", "limit": None})
    evaluator(model)
    plain_tokens.clear()
    info = evaluator(model).info
    assert info["checked"]["requests"] > 0
    assert 0 < sum(plain_tokens) <= 0.03 * info["tokens"]["computed"]


# Each part, with the words of its refusal if it cannot be scored.
PARTS = st.sampled_from(
    [
        (Experts, None),
        *((partial(Experts, factor, least), None) for factor in (1, 2, 3) for least in (0, 32)),
        (odd_models.fake_quantize, None),
        (Float8Linear, None),
        (RunningMean, None),
        (GrowingTable, None),
        *((partial(BlockLeak, size), "tokens after it") for size in (4, 16, 48)),
        (AlwaysDropout, "dropout"),
        (KeepsKeys, "keeps state"),
    ]
)


@settings(max_examples=60)
@given(
    parts=st.lists(PARTS, max_size=3),
    stretch_after=st.none() | st.integers(20, 100),
    seed=st.integers(0, 99),
    batch_tokens=st.sampled_from([64, 400, None]),
)
def test_any_module_is_scored_as_a_plain_pass_scores_it_or_is_refused_by_its_cause(
    parts, stretch_after, seed, batch_tokens
):
    model = Model(*(make for make, _ in parts), seed=seed, stretch_after=stretch_after)
    causes = [cause for _, cause in parts if cause]
    try:
        assert_scored_plainly(model, limit=4, batch_tokens=batch_tokens)
    except zseval.InputError as refusal:
        refused_for = str(refusal)
    else:
        # A leak beside a router or a scale cannot be told from theirs, and gets the plain scores.
        assert set(causes) <= {"tokens after it"}
        assert not causes or len(parts) > len(causes)
        return
    assert any(cause in refused_for for cause in causes), refused_for


def test_a_bare_module_imports_neither_transformers_nor_accelerate():
    script = """
import sys, torch, zseval

class Bytes:
    def encode(self, text):
        return list(text.encode())

model = torch.nn.Sequential(torch.nn.Embedding(256, 8), torch.nn.Linear(8, 256))
zseval.evaluate(model, tokenizer=Bytes(), benchmarks="sample:copa", limit=2, bos=False).metrics()
assert not {"transformers", "accelerate"} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_a_model_that_is_set_to_take_less_than_its_config_says_gets_no_more():
    model = own_models.built(own_models.NanoGptLike)
    model.max_seq_length = 12
    run = zseval.evaluate(
        model, tokenizer=tiny.tokenizer(), benchmarks="sample:siqa", formats="cloze", limit=1
    )
    assert run.info["model"]["length_limit"] == 12
    assert run.info["counts"]["truncated"] > 0
