"""Every fast path against the plain scorer."""

from functools import cache, partial

import pytest
import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st

from zseval.backends.local.cpu import kernels, onednn
from zseval.backends.local.layers import attention, stretches, tiles
from zseval.backends.local.layers.tile_sizes import GPU_TILING, tiling_on
from zseval.backends.local.logits import head
from zseval.backends.local.paths import shared_encoder
from zseval.backends.local.paths.plain import plain_score
from zseval.backends.local.rows import tree_rows
from zseval.backends.local.runner import Runner
from zseval.backends.workers import contiguous_shards
from zseval.errors import InputError, ZsevalError
from zseval.scoring.prefixes import sorted_sequences
from zseval.types import TokenRequest

MODELS = {
    "gpt2": ("tree", lambda: tiny.model("gpt2")),
    "llama": ("tree", lambda: tiny.model("llama")),
    "t5": ("shared-encoder", lambda: tiny.model("t5")),
    "flan-t5": (
        "shared-encoder",
        lambda: tiny.model("t5", feed_forward_proj="gated-gelu", tie_word_embeddings=False),
    ),
    "lfm2": ("tree", lambda: tiny.family("lfm2")),
    "lfm2-wide": (
        "tree",
        lambda: tiny.family(
            "lfm2", layer_types=["full_attention", "conv"], conv_L_cache=6, conv_bias=True
        ),
    ),
    "qwen3_next": ("fork", lambda: tiny.family("qwen3_next")),
    "gpt_oss": ("tree", lambda: tiny.family("gpt_oss")),
    "bloom": ("fork", lambda: tiny.model("bloom")),
    "bart": ("padded", lambda: tiny.model("bart")),
}
built = cache(lambda name: MODELS[name][1]())


@st.composite
def request_lists(draw):
    """Few distinct tokens, so that requests share prefixes by chance as well as by design."""
    tokens = st.lists(st.sampled_from([0, 3, 4, 599]), min_size=1, max_size=7).map(tuple)
    requests = []
    for context in draw(st.lists(tokens, min_size=1, max_size=4)):
        options = draw(st.lists(tokens, min_size=1, max_size=3))
        options += [options[0], options[0][:1], (*options[0], 5)]
        requests += [TokenRequest(context, option) for option in options]
    return draw(st.permutations(requests))


def long_requests(count=40):
    generator = torch.Generator().manual_seed(0)

    def tokens(length):
        return tuple(torch.randint(1, tiny.VOCABULARY, (length,), generator=generator).tolist())

    lead = tokens(9)
    contexts = [lead + tokens(3 * n) for n in range(count // 4)]
    return [TokenRequest(context, tokens(1 + 3 * n)) for context in contexts for n in range(4)]


@pytest.mark.parametrize("name", MODELS)
@given(requests=request_lists(), budget=st.integers(1, 40) | st.just(2000))
def test_path_equals_plain_for_any_order_and_budget(name, requests, budget):
    tiny.assert_equals_plain(built(name), requests, MODELS[name][0], budget)


@pytest.mark.parametrize("name", ["gpt2", "llama", "lfm2-wide", "qwen3_next", "flan-t5"])
@pytest.mark.parametrize("budget", [60, 2048])
def test_many_rows_tiles_and_head_slices(name, budget, monkeypatch):
    monkeypatch.setattr(head, "CPU_SLICE", 128)
    monkeypatch.setattr("zseval.backends.local.fork_points.SHORTEST_TRUNK", 4)
    tiny.assert_equals_plain(built(name), long_requests(), MODELS[name][0], budget)


@pytest.mark.parametrize("name", ["llama", "gpt_oss"])
def test_tiles_in_stacks_as_on_a_cpu_with_many_cores(name, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 6)
    tiny.assert_equals_plain(built(name), long_requests(), "tree", 2048)


@pytest.mark.parametrize("name", ["llama", "gpt_oss"])
@pytest.mark.parametrize("many_keys", [GPU_TILING.many_keys, 0])
def test_tiles_in_stacks_as_on_a_gpu(name, many_keys, monkeypatch):
    tile_shapes = []
    real_attend = tiles.TileStack.attend

    def attend(stack, *arguments):
        tile_shapes.append(stack._visible.shape[:2])
        return real_attend(stack, *arguments)

    monkeypatch.setattr(tiles.TileStack, "attend", attend)
    monkeypatch.setattr(stretches, "tiling_on", lambda _: GPU_TILING._replace(many_keys=many_keys))
    tiny.assert_equals_plain(built(name), long_requests(80), "tree", 2048)
    assert tile_shapes[-1] == (4, GPU_TILING.tile_size)


@pytest.mark.parametrize(
    ("name", "layer", "rows"),
    [
        ("gpt2", "transformer.h.1.attn.c_proj", 2),
        ("gpt2", "transformer.h.1.mlp.c_fc", 2),
        ("llama", "model.layers.1.self_attn.q_proj", 2),
        ("llama", "model.layers.1.self_attn.o_proj", 2),
        ("llama", "model.layers.1.self_attn.k_proj", 11),
        ("t5", "encoder.block.0.layer.0.SelfAttention.k", 2),
        ("t5", "encoder.block.1.layer.0.SelfAttention.k", 10),
    ],
)
@pytest.mark.usefixtures("no_plain_checks")
def test_a_layer_computes_only_the_rows_that_count(name, layer, rows, monkeypatch):
    model, seen, requests = MODELS[name][1](), [], [TokenRequest((5, 6) * 5, (7, 8))]
    module = model.get_submodule(layer)
    real_forward = type(module).forward

    def forward(self, inputs):
        if self is module:
            seen.append(inputs.shape[-2])
        return real_forward(self, inputs)

    monkeypatch.setattr(type(module), "forward", forward)
    tiny.all_scores(Runner(model), requests)
    assert seen[-1] == rows


def test_tiles_hold_only_the_keys_that_they_see():
    requests = long_requests()
    (row,) = tree_rows(sorted_sequences(requests, range(len(requests)), None), 10_000)
    tiling = tiling_on(torch.device("cpu"))
    depths = torch.tensor(row.depths)
    stack = tiles.TileStack(range(len(row)), row.ends(), depths, lambda *_: True, tiling)
    keys_per_query = stack.mask_size / len(row)
    assert keys_per_query < tiling.tile_size + 64 < len(row)


@pytest.mark.parametrize("name", ["gpt2", "llama", "lfm2", "t5", "flan-t5"])
@pytest.mark.parametrize("lead", [0, 2])
def test_both_matrix_libraries(name, lead, monkeypatch):
    monkeypatch.setattr(onednn, "_SMALLEST_FOR_ONEDNN", 1)
    monkeypatch.setattr(onednn, "onednn_lead", lambda: lead)
    runner = tiny.assert_equals_plain(built(name), long_requests(8), MODELS[name][0])
    assert ("onednn" in runner.work.kernels) == (lead > 1)
    assert not any("forward" in vars(module) for module in built(name).modules())


@pytest.mark.parametrize("name", ["gpt2", "t5", "bloom"])
def test_greedy_flag(name):
    model, context = built(name), (5, 6, 7)
    with torch.no_grad():
        inputs = {"decoder_input_ids": torch.tensor([[0]])} if name == "t5" else {}
        best = model(torch.tensor([context]), **inputs).logits[0, -1].argmax().item()
    requests = [TokenRequest(context, (best,)), TokenRequest(context, ((best + 1) % 600,))]
    assert [score.greedy for score in tiny.all_scores(Runner(model), requests)] == [True, False]


@pytest.mark.parametrize("name", ["gpt2", "t5", "bart"])
def test_oracle_equals_the_models_own_loss(name):
    context, continuation = (5, 6, 7), (8, 9, 10, 11)
    if name == "gpt2":
        inputs, labels = context + continuation, (-100,) * len(context) + continuation
    else:
        inputs, labels = context, continuation
    with torch.no_grad():
        loss = built(name)(input_ids=torch.tensor([inputs]), labels=torch.tensor([labels])).loss
        score = plain_score(built(name), TokenRequest(context, continuation))
    assert score.logprob == pytest.approx(-4 * loss.item(), abs=1e-4)


@pytest.fixture
def leaky(monkeypatch):
    for module in (tiles, shared_encoder):
        monkeypatch.setattr(
            module, "sees", lambda queries, keys, ends: (keys <= queries) & (ends > 0)
        )


@pytest.mark.parametrize(("name", "path"), [("gpt2", "fork"), ("llama", "fork"), ("t5", "padded")])
def test_a_broken_mask_trips_the_probe(name, path, leaky, caplog):
    caplog.set_level("INFO", "zseval")
    tiny.assert_equals_plain(built(name), long_requests(8), path, budget=1)
    assert f"The {MODELS[name][0]} path failed its probe" in caplog.text


def _own_kernel(inputs, weight, bias, padding, groups, dilation=1):
    return torch.convolution(inputs, weight, bias, [1], [padding], [dilation], False, [0], groups)


@pytest.mark.parametrize(
    ("convolve", "reason"),
    [
        (_own_kernel, "have a kernel of their own"),
        (partial(torch.conv1d, stride=1), "are of another kind"),
    ],
)
def test_a_convolution_that_the_tree_cannot_follow_forks(convolve, reason, monkeypatch, caplog):
    caplog.set_level("INFO", "zseval")
    monkeypatch.setattr(torch.nn.functional, "conv1d", convolve)
    tiny.assert_equals_plain(built("lfm2"), long_requests(8), "fork")
    assert reason in caplog.text


@pytest.mark.parametrize("seed", range(10))
def test_a_small_leak_trips_the_probe_in_bfloat16(seed, leaky):
    runner = Runner(tiny.model("llama", seed, initializer_range=0.05).bfloat16())
    tiny.all_scores(runner, long_requests(4))
    assert set(runner.work.paths) == {"fork"}


def test_out_of_memory_inside_the_probe_does_not_turn_the_path_off():
    model, failed = tiny.model(), []

    def run_out_once(module, args):
        if model.config._attn_implementation == attention.IMPLEMENTATION and not failed:
            failed.append(True)
            raise torch.OutOfMemoryError("CUDA out of memory")

    model.transformer.h[0].register_forward_pre_hook(run_out_once)
    tiny.assert_equals_plain(model, long_requests(8), "tree")
    assert failed


def test_a_model_that_reads_ahead_is_refused():
    with pytest.raises(InputError, match="no causal"):
        tiny.all_scores(Runner(tiny.model("bert")), long_requests(4))


@given(requests=request_lists(), workers=st.integers(1, 3))
def test_shards_are_contiguous_ranges_of_the_sorted_requests(requests, workers):
    order = [index for shard in contiguous_shards(requests, workers, 10) for index in shard]
    assert sorted(order) == list(range(len(requests)))
    assert [requests[index] for index in order] == sorted(requests)


def test_shards_hold_equal_work():
    requests = [TokenRequest((n,) * 5, (1,)) for n in range(24)]
    assert list(map(len, contiguous_shards(requests, workers=1, tokens=20))) == [4] * 6
    assert list(map(len, contiguous_shards(requests, workers=2, tokens=999))) == [3] * 8


@pytest.mark.parametrize(("kind", "path"), [("gpt2", "tree"), ("bloom", "fork")])
def test_the_head_gives_float32_in_half_precision(kind, path):
    """Logits near -100 that differ by 0.1 would all be equal in bfloat16."""
    model = tiny.model(kind, tie_word_embeddings=False)
    model.lm_head = torch.nn.Linear(32, tiny.VOCABULARY)
    with torch.no_grad():
        model.lm_head.weight.normal_(std=0.01)
        model.lm_head.bias.fill_(-100)
    requests = [TokenRequest((5, 6), (n,)) for n in range(20)]
    exact = tiny.all_scores(Runner(model), requests)
    runner = Runner(model.to(torch.bfloat16))
    half = [score.logprob for score in tiny.all_scores(runner, requests)]
    assert set(runner.work.paths) == {path}
    assert len(set(half)) == 20
    assert half == pytest.approx([score.logprob for score in exact], abs=0.01)


def test_overflow_in_float16_names_the_dtype_to_use():
    model = tiny.model("t5")
    with torch.no_grad():
        model.shared.weight.mul_(1e6)
    with pytest.raises(ZsevalError, match="--dtype bfloat16"):
        tiny.all_scores(Runner(model.half()), long_requests(4))


@pytest.mark.parametrize(("kind", "path"), [("gpt2", "tree"), ("bloom", "fork")])
def test_logits_of_a_huge_vocabulary_stay_bounded(kind, path, monkeypatch):
    monkeypatch.setattr(head, "MAX_LOGITS", 1 << 22)
    sizes = []

    class Largest(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            result = func(*args, **(kwargs or {}))
            if isinstance(result, torch.Tensor) and result.shape[-1:] != (8,):
                sizes.append(result.numel())
            return result

    runner = Runner(tiny.model(kind, vocab_size=256_000, hidden_size=8))
    with Largest():
        scores = tiny.all_scores(runner, long_requests(16))
    assert set(runner.work.paths) == {path}
    assert max(sizes) <= 1 << 22 < sum(score.tokens for score in scores) * 256_000


def test_out_of_memory_halves_the_budget_and_goes_on(caplog):
    model, batches = tiny.model(), []

    def run_out_later(module, args):
        batches.append(args[0].numel())
        if len(batches) > 15 and batches[-1] > 100:
            raise torch.OutOfMemoryError("CUDA out of memory")

    model.transformer.wte.register_forward_pre_hook(run_out_later)
    tiny.assert_equals_plain(model, long_requests(80), "tree", budget=256)
    assert "going on with --batch-tokens 128" in caplog.text


def test_out_of_memory_on_the_smallest_batch_is_an_error():
    def run_out(module, args):
        raise RuntimeError("DefaultCPUAllocator: can't allocate memory")

    model = tiny.model()
    model.transformer.wte.register_forward_pre_hook(run_out)
    with pytest.raises(ZsevalError, match="smallest batch"):
        tiny.all_scores(Runner(model), long_requests(4))


def test_a_token_past_the_vocabulary_names_the_tokenizer():
    with pytest.raises(InputError, match="--tokenizer"):
        tiny.all_scores(Runner(built("gpt2")), [TokenRequest((1,), (600,))])


@pytest.mark.parametrize("block", [64, kernels.GELU_BLOCK])
def test_the_cpu_gelu_equals_torchs_even_at_extremes(block, monkeypatch):
    monkeypatch.setattr(kernels, "GELU_BLOCK", block)
    inputs = torch.cat([torch.linspace(-12, 12, 999), torch.tensor([-1e4, 1e4])]).view(7, -1).t()
    expected = torch.nn.functional.gelu(inputs.double(), approximate="tanh").float()
    torch.testing.assert_close(kernels._gelu_(inputs), expected, rtol=1e-6, atol=1e-6)


def test_a_model_that_reads_its_gelus_input_again_is_still_right_and_is_told_why(caplog):
    model = tiny.model("gpt2")
    for block in model.transformer.h:
        block.mlp.act.register_forward_hook(lambda _, inputs, output: output - inputs[0])
    tiny.assert_equals_plain(model, long_requests(8), "plain")
    notice = caplog.messages[-1]
    assert notice.startswith("Scoring one request at a time, which is much slower: the tree path")
    assert notice.endswith("the padded path failed its probe.")
