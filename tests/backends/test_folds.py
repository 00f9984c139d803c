"""Folding: any causal module computes its shared prefixes once, or is still scored rightly."""

from functools import cache

import own_models
import pytest
import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st
from own_models import NanochatLike, NanoGptLike, built
from torch import nn
from torch.nn import functional

import zseval
from zseval.backends.local.caller import Caller
from zseval.backends.local.cpu import onednn
from zseval.backends.local.folds.grid import Grid
from zseval.backends.local.folds.layout import folded_batches
from zseval.backends.local.folds.survey import survey
from zseval.backends.local.logits.head import Head
from zseval.backends.local.runner import Runner
from zseval.scoring.prefixes import sorted_sequences, token_costs
from zseval.types import TokenRequest

OPTIONS = [(7, 8, 9), (7, 10), (11,), (12, 8, 9, 7)]
EXAMPLES = tuple(range(300, 370))
CONTEXTS = [(20, 21), (30, 31, 32, 33, 34), (*EXAMPLES, 5), (*EXAMPLES, 6, 7, 8)]
REQUESTS = [TokenRequest(context, option) for context in CONTEXTS for option in OPTIONS]

shared_model = cache(built)


def requests_filling(rows, positions):
    """Requests that make one batch of this shape, in which the rows share their context."""
    context = tuple(range(40, 40 + positions - 1))
    return [TokenRequest(context, (100 + row, 9)) for row in range(rows)]


def folded_names(model):
    parts = survey(Caller(model)).parts
    return {name for name, module in model.named_modules() if module in parts}


def with_mlp(mlp_class):
    model = built(NanoGptLike)
    model.blocks[0].mlp = mlp_class()
    return model.eval()


@st.composite
def request_lists(draw):
    tokens = st.lists(st.sampled_from([0, 3, 599]), min_size=1, max_size=8).map(tuple)
    return draw(st.lists(st.builds(TokenRequest, tokens, tokens), min_size=1, max_size=12))


@pytest.mark.parametrize("model_class", [NanoGptLike, NanochatLike, own_models.TokenShifting])
@given(requests=request_lists(), budget=st.integers(1, 40) | st.just(2000))
def test_folding_equals_plain_for_any_requests_and_budget(model_class, requests, budget):
    requests = [TokenRequest((1, *context), option) for context, option, _ in requests]
    tiny.assert_equals_plain(shared_model(model_class), requests, "folded", budget)


@pytest.mark.parametrize("model_class", [NanoGptLike, NanochatLike])
@pytest.mark.parametrize("lead", [0, 2])
def test_long_prompts_equal_the_modules_own_loss_with_either_matrix_library(
    model_class, lead, monkeypatch
):
    monkeypatch.setattr(onednn, "_SMALLEST_FOR_ONEDNN", 1)
    monkeypatch.setattr(onednn, "onednn_lead", lambda: lead)
    model = shared_model(model_class)
    expected = []
    for request in REQUESTS:
        ignored = (-100,) * (len(request.context) - 1)
        targets = torch.tensor([ignored + request.continuation])
        output = model(torch.tensor([request.causal_input]), targets)
        loss = output[1] if model_class is NanoGptLike else output
        expected.append(-loss.item() * len(request.continuation))
    runner = Runner(model)
    assert [score.logprob for score in tiny.all_scores(runner, REQUESTS)] == tiny.close_to(expected)
    assert set(runner.work.paths) == {"folded"}


def test_a_single_position_is_padded_for_a_model_that_wants_two():
    model = shared_model(NanochatLike)
    (score,) = tiny.all_scores(Runner(model), [TokenRequest((5,), (6,))])
    expected = model(torch.tensor([[5, 9]]))[0, 0].log_softmax(-1)[6].item()
    assert score.logprob == tiny.close_to(expected)


def test_layers_compute_each_distinct_token_once_and_the_head_only_predictors(monkeypatch):
    model = built(NanochatLike)
    slots_by_layer = {}
    real_forward = own_models.CastingLinear.forward

    def forward(layer, states):
        slots_by_layer[layer] = states.shape[:-1].numel()
        return real_forward(layer, states)

    requests = REQUESTS[8:]
    runner = Runner(model)
    tiny.all_scores(runner, requests[:1])
    monkeypatch.setattr(own_models.CastingLinear, "forward", forward)
    head_rows = []
    real_score = Head.score_inputs

    def score(head, batches, states):
        head_rows.append(len(states[0]))
        return real_score(head, batches, states)

    monkeypatch.setattr(Head, "score_inputs", score)
    tiny.all_scores(runner, requests)
    distinct = sum(token_costs(requests, False))
    block = model.blocks[0]
    for layer in (block.query, block.value_gate, block.output, block.mlp.up, block.mlp.down):
        assert slots_by_layer[layer] == distinct == 84
    assert model.head not in slots_by_layer
    assert head_rows == [12]


@pytest.fixture
def spread_shapes(monkeypatch):
    """Note the shape of each tensor that is copied to whole rows."""
    shapes = []
    real_spread = Grid.spread

    def spread(*arguments):
        whole = real_spread(*arguments)
        shapes.append(whole.shape)
        return whole

    monkeypatch.setattr(Grid, "spread", spread)
    return shapes


@pytest.mark.parametrize(("model_class", "count"), [(NanoGptLike, 0), (NanochatLike, 4)])
def test_only_what_mixes_positions_outside_attention_gets_whole_rows(
    model_class, count, spread_shapes
):
    runner = Runner(built(model_class, layers=3))
    tiny.all_scores(runner, REQUESTS[8:9])
    spread_shapes.clear()
    tiny.all_scores(runner, REQUESTS[8:])
    assert spread_shapes == [(4, 76, 32)] * count


def test_an_mlp_is_folded_whole_and_a_layer_on_shifted_positions_is_not():
    names = folded_names(shared_model(NanochatLike))
    assert {"blocks.0.mlp", "blocks.0.query", "head"} <= names
    assert not {"blocks.0.mlp.up", "blocks.0", "blend_gate"} & names


@given(requests=request_lists(), limit=st.integers(1, 60))
def test_batches_hold_each_request_once_and_keep_their_limits(requests, limit):
    sequences = sorted_sequences(requests, range(len(requests)), None)
    batches = list(folded_batches(sequences, limit, max_slots=2 * limit, max_targets=20))
    assert sorted(sequence for batch in batches for sequence in batch.sequences) == sequences
    for batch in batches:
        slots, _ = batch.grid()
        if len(slots) > 1:
            assert len(batch.tokens) <= limit
            assert len(slots) * (batch.tree.depths.max() + 1) <= 2 * limit
            assert len(batch.targets) <= 20


class Mlp(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(32, 64)
        self.down = nn.Linear(64, 32)

    def forward(self, states):
        return self.down(self.mix(self.up(states)).relu())


class RunningSum(Mlp):
    def mix(self, hidden):
        return hidden.cumsum(1)


class DistantShift(Mlp):
    """It reads further back than the probe's inputs are long."""

    def mix(self, hidden):
        return hidden + functional.pad(hidden, (0, 0, 40, 0))[:, :-40]


class ShiftOnlyWhenLong(Mlp):
    def mix(self, hidden):
        if hidden.size(1) <= 40:
            return hidden
        return hidden + functional.pad(hidden[:, :-40], (0, 0, 40, 0))


class ScaleByPosition(Mlp):
    def mix(self, hidden):
        return hidden * torch.arange(hidden.shape[1])[:, None].div(40, rounding_mode="floor").exp()


@pytest.mark.parametrize(
    "mlp_class", [RunningSum, DistantShift, ShiftOnlyWhenLong, ScaleByPosition]
)
def test_an_mlp_that_mixes_positions_has_only_its_products_folded(mlp_class):
    model = with_mlp(mlp_class)
    tiny.assert_equals_plain(model, REQUESTS, "folded")
    assert {"blocks.0.mlp.up", "blocks.0.mlp.down", "blocks.1.mlp"} <= folded_names(model)


class PositionsFirst(Mlp):
    """A batch as long as it is wide looks the same to its layers either way round."""

    def forward(self, states):
        return self.down(self.up(states.transpose(0, 1))).transpose(0, 1)


class HeadsSecond(nn.Module):
    """Its products see (rows, 4, ...) and (rows, 5, ...), as if those were the positions."""

    def __init__(self):
        super().__init__()
        self.matrix = nn.Parameter(torch.randn(8, 8))
        self.layer = nn.Linear(32, 32)

    def forward(self, states):
        by_head = own_models.join_heads(own_models.split_heads(states, 4) @ self.matrix)
        copies = states[:, None] * torch.arange(5.0)[:, None, None]
        return by_head + self.layer(copies).tanh().mean(1)


@pytest.mark.parametrize(
    ("mlp_class", "rows", "positions"),
    [(PositionsFirst, 12, 12), (HeadsSecond, 3, 4), (HeadsSecond, 3, 5)],
)
def test_sizes_that_match_the_batchs_by_accident(mlp_class, rows, positions):
    tiny.assert_equals_plain(with_mlp(mlp_class), requests_filling(rows, positions), "folded")


class BareHead(NanoGptLike):
    def forward(self, ids):
        return functional.linear(self.hidden_states(ids), self.tokens.weight)


class MatmulHead(NanoGptLike):
    def forward(self, ids):
        return self.hidden_states(ids) @ self.tokens.weight.T


class EinsumHead(NanoGptLike):
    def forward(self, ids):
        return torch.einsum("btd,vd->btv", self.hidden_states(ids), self.tokens.weight)


class ReshapedLogits(NanoGptLike):
    def forward(self, ids):
        return self.head(self.hidden_states(ids)).view(*ids.shape, 600)


class LossFirst(NanoGptLike):
    def forward(self, ids, labels):
        logits, loss = super().forward(ids, labels)
        return loss, logits


@pytest.mark.parametrize(
    ("model_class", "skips_slots"),
    [
        (BareHead, True),
        (MatmulHead, True),
        (LossFirst, True),
        (EinsumHead, False),
        (ReshapedLogits, False),
    ],
)
@pytest.mark.parametrize("width", [32, 600])
def test_heads_of_every_style(model_class, skips_slots, width):
    model = built(model_class, width=width, layers=1)
    oracle = built(NanoGptLike, width=width, layers=1)
    runner = tiny.assert_equals_plain(model, REQUESTS[:9], "folded", oracle=oracle)
    (path,) = (path for path in runner._router.fast_paths if path.name == "folded")
    assert (path._survey.head is not None) == skips_slots


class NormalisedLinear(nn.Linear):
    def forward(self, states):
        return functional.linear(states, functional.normalize(self.weight))


@pytest.mark.parametrize(
    "change_head",
    [
        lambda head: setattr(head, "__class__", NormalisedLinear),
        lambda head: head.register_forward_hook(lambda _, inputs, logits: logits.log_softmax(-1)),
        lambda head: head.register_forward_hook(
            lambda _, inputs, logits: logits + head.weight[:, 0]
        ),
        lambda head: head.register_forward_hook(
            lambda _, inputs, logits: logits * inputs[0][..., :1]
        ),
    ],
)
def test_a_head_that_is_more_than_a_product_is_left_to_the_module(change_head):
    model = built(NanoGptLike)
    change_head(model.head)
    tiny.assert_equals_plain(model, REQUESTS, "folded")


@pytest.mark.parametrize("kind", ["gpt2", "llama", "mamba"])
def test_a_subclass_of_a_transformers_model_is_folded(kind):
    model = tiny.model(kind)
    model.__class__ = type("Subclass", (type(model),), {})
    tiny.assert_equals_plain(model, REQUESTS, "folded")
    if kind != "mamba":
        assert len([name for name in folded_names(model) if name.endswith(".mlp")]) == 2


class Backwards(Mlp):
    """It is causal, but its layers see each row from its end."""

    def forward(self, states):
        return self.down(self.up(states.flip(1))).flip(1)


def test_a_module_that_fails_the_probe_is_still_right_and_is_told_why(caplog):
    tiny.assert_equals_plain(with_mlp(Backwards), REQUESTS, "padded")
    assert caplog.messages[-1] == (
        "Using padded batches, which are slower: its class is not one of transformers' own; "
        "the folded path failed its probe; the folded-layers path failed its probe."
    )


def test_a_module_that_is_not_causal_is_refused():
    class ReadsAhead(Mlp):
        def mix(self, hidden):
            return hidden + hidden.mean(1, keepdim=True)

    with pytest.raises(zseval.InputError, match="no causal"):
        tiny.all_scores(Runner(with_mlp(ReadsAhead)), REQUESTS)


class CastsWithin(NanoGptLike):
    def forward(self, ids):
        with torch.autocast("cpu", torch.bfloat16):
            return self.head(self.hidden_states(ids))


def test_a_module_that_rounds_within_its_forward_pass_counts_as_half_precision():
    runner = Runner(built(CastsWithin))
    tiny.all_scores(runner, REQUESTS)
    assert runner.is_half_precision
    assert set(runner.work.paths) == {"folded"}


@pytest.mark.parametrize("model_class", [NanoGptLike, BareHead])
@pytest.mark.parametrize("how", ["weights", "autocast", "no hardware"])
def test_the_head_gives_float32_in_half_precision(model_class, how, monkeypatch):
    """Logits near -100 that differ by 0.1 would be equal in bfloat16."""
    monkeypatch.setattr(
        "zseval.backends.local.cpu.kernels.lacks_hardware", lambda _: how == "no hardware"
    )
    model = built(model_class)
    with torch.no_grad():
        model.norm.weight[0] = 0
        model.norm.bias[0] = -100
        model.head.weight.normal_(std=0.01)[:, 0] = 1
    requests = [TokenRequest((5, 6), (token,)) for token in range(20)]
    exact = [score.logprob for score in tiny.all_scores(Runner(model), requests)]
    with torch.autocast("cpu", torch.bfloat16, enabled=how == "autocast"):
        runner = Runner(model if how == "autocast" else model.bfloat16())
        half = [score.logprob for score in tiny.all_scores(runner, requests)]
    assert set(runner.work.paths) == {"folded"}
    assert len(set(half)) == 20
    assert half == pytest.approx(exact, abs=0.01)


def evaluate(model):
    return zseval.evaluate(model, tokenizer=tiny.tokenizer(), benchmarks="sample:copa", limit=2)


def snapshot(model):
    modules = [
        (module.training, set(vars(module)), dict(module._forward_hooks))
        for module in model.modules()
    ]
    gradients = [weight.grad.tolist() for weight in model.parameters()]
    torch_state = (
        torch.get_rng_state().tolist(),
        torch.is_grad_enabled(),
        torch._C._len_torch_function_stack(),
    )
    return modules, gradients, torch_state


def test_the_module_comes_back_as_it_was_whichever_pass_is_interrupted():
    model = built(NanoGptLike, layers=1).train()
    ids = torch.tensor([[1, 2, 3]])
    model(ids, ids)[1].backward()
    passes = []

    def interrupt(module, args):
        passes.append(torch.rand(1))
        if len(passes) == interrupted_pass:
            raise KeyboardInterrupt

    model.blocks.register_forward_pre_hook(interrupt)
    before = snapshot(model)
    interrupted_pass = None
    assert evaluate(model).info["engine"] == "folded"
    assert snapshot(model) == before
    for interrupted_pass in range(1, len(passes) + 1):  # noqa: B007
        passes.clear()
        with pytest.raises(KeyboardInterrupt):
            evaluate(model)
        assert snapshot(model) == before


@pytest.mark.parametrize("what", ["wrapped", "in place", "a block"])
def test_a_compiled_module_is_not_compiled_again(what):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph.forward

    torch.compiler.reset()
    model = built(NanoGptLike, layers=1).train()
    if what == "wrapped":
        model = torch.compile(model, backend=backend)
    elif what == "in place":
        model.compile(backend=backend)
    else:
        model.blocks[0] = torch.compile(model.blocks[0], backend=backend)
    ids = torch.tensor([[1, 2, 3]])
    model(ids, ids)
    assert evaluate(model).info["engine"] == "folded"
    model(ids, ids)
    assert len(graphs) == 1
