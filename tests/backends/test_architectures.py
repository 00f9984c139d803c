"""Each row of the table in docs/models.md."""

import peft
import pytest
import tiny
import torch

from zseval.backends.local.cpu.chunks import SHORT_CHUNK
from zseval.backends.local.paths.plain import plain_score
from zseval.backends.local.runner import CPU_BATCH_TOKENS, GPU_BATCH_TOKENS, Runner
from zseval.models.architectures import position_limit
from zseval.scoring.prefixes import token_costs
from zseval.types import TokenRequest

HYBRID = "qwen3_5_text qwen3_5 qwen3_5_moe qwen3_next granitemoehybrid falcon_h1 nemotron_h mamba2"
OTHERS = {
    "tree": "gpt2 gpt_neox gptj opt phi mistral cohere starcoder2 exaone4 olmoe glm4 seed_oss",
    "fork": "mpt gpt_neo bloom falcon",
    "padded": "bart mt5",
}


def requests(*context_lengths, lead=0):
    options = [(7, 8, 9), (7, 10), (11,), (12, 8, 9, 7)]
    shared = tuple(range(300, 300 + lead))
    contexts = [shared + tuple(range(20 + length, 20 + 2 * length)) for length in context_lengths]
    return [TokenRequest(context, option) for context in contexts for option in options]


# Far past every window, with and without shared examples, and over several batches.
VARIED = requests(1, 9, 10, 23) + requests(2, 9, 11, lead=70)


@pytest.mark.parametrize("name", tiny.FAMILIES)
def test_todays_families_equal_an_eager_forward_pass(name):
    path = "fork" if name in HYBRID.split() else "tree"
    tiny.assert_equals_plain(tiny.family(name), VARIED, path, 90, tiny.family(name, "eager"))


@pytest.mark.parametrize("name", tiny.FAMILIES)
def test_no_family_loses_its_path_to_rounding_in_bfloat16(name):
    runner = Runner(tiny.family(name).bfloat16(), 90)
    tiny.all_scores(runner, VARIED)
    assert set(runner.work.paths) == {"fork" if name in HYBRID.split() else "tree"}
    assert runner.work.checked >= 2


@pytest.mark.parametrize(("path", "kind"), [(p, k) for p in OTHERS for k in OTHERS[p].split()])
def test_other_families(path, kind):
    window = {"sliding_window": 8} if kind in ("mistral", "starcoder2", "exaone4") else {}
    tiny.assert_equals_plain(tiny.model(kind, **window), VARIED, path, 90)


@pytest.mark.parametrize("kind", ["lfm2_moe", "lfm3"])
def test_convolutions_between_other_layers(kind):
    layers = ["conv", "full_attention", "conv", "conv"]
    experts = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
    model = tiny.model(
        kind, num_hidden_layers=4, layer_types=layers, **(experts if "moe" in kind else {})
    )
    tiny.assert_equals_plain(model, VARIED, "tree", 90)


@pytest.mark.parametrize("kind", ["mamba", "jamba", "bart"])
def test_a_model_that_a_tree_would_get_wrong_is_still_right(kind):
    runner = Runner(model := tiny.model(kind, causal=True))
    tiny.all_scores(runner, requests(3))
    assert "tree" not in runner.work.paths
    tiny.assert_equals_plain(model, VARIED, *runner.work.paths)


def test_a_row_may_be_wider_than_the_models_limit():
    tiny.assert_equals_plain(tiny.model(max_position_embeddings=16), requests(1, 4, 9, 12), "tree")


def test_llama_4_never_scales_a_query_by_its_slot():
    model = tiny.family("llama4_text", floor_scale=16, attn_scale=5.0)
    tiny.assert_equals_plain(model, requests(3, 5, 9, 11, 30), "tree fork")


def test_a_cap_on_attention_holds_whatever_the_model_was_loaded_with():
    model = tiny.family("gemma2")
    model.config._attn_implementation = "sdpa"
    tiny.assert_equals_plain(model, VARIED, "tree", oracle=tiny.family("gemma2", "eager"))
    assert model.config._attn_implementation == "sdpa"


def test_longrope_is_never_batched_across_its_switch():
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [9.0] * 4}
    model = tiny.model("phi3", original_max_position_embeddings=16, rope_parameters=rope)
    tiny.assert_equals_plain(model, requests(3, 12, 14, 30) + requests(2, 20, lead=10), "tree", 20)


@pytest.mark.parametrize("kind", ["yarn", "dynamic"])
def test_scaled_rope_has_its_real_limit_and_no_batch_mates(kind):
    def make():
        rope = {"rope_type": kind, "factor": 4.0, "rope_theta": 1e4}
        return tiny.model("llama", max_position_embeddings=16, rope_parameters=rope)

    model, asked = make(), requests(50, 3, 14, 20)
    assert position_limit(model.config) == 64
    alone = [plain_score(make(), request).logprob for request in asked]
    runner = Runner(model)
    for first in (0, 8):  # the second call meets the frequencies that the first left
        assert [s.logprob for s in tiny.all_scores(runner, asked[first:])] == tiny.close_to(
            alone[first:]
        )


def test_a_subclass_keeps_its_own_forward_pass():
    model = tiny.model("llama")

    class Sharpened(type(model)):
        def forward(self, **inputs):
            output = super().forward(**inputs)
            output.logits = output.logits * 2
            return output

    model.__class__ = Sharpened
    tiny.assert_equals_plain(model, requests(4, 9), "folded")


@pytest.mark.parametrize(
    ("name", "path"), [("llama", "tree"), ("lfm2", "tree"), ("qwen3_next", "fork")]
)
def test_unmerged_adapters_on_every_layer_and_on_the_head(name, path):
    targets = r".*(_proj|\.w\d|lm_head)"
    config = peft.LoraConfig(init_lora_weights=False, r=2, target_modules=targets)
    model = peft.get_peft_model(
        tiny.family(name, tie_word_embeddings=False), config
    ).get_base_model()
    tiny.assert_equals_plain(model.eval(), VARIED, path, 90)


@pytest.mark.parametrize("budget", [40, CPU_BATCH_TOKENS, GPU_BATCH_TOKENS])
def test_the_tree_computes_each_distinct_token_about_once(budget):
    asked = requests(*range(5, 60), lead=150)
    distinct = len({r.causal_input[:n] for r in asked for n in range(1, r.input_length + 1)})
    assert sum(token_costs(asked, False)) == distinct
    runner = Runner(tiny.model("llama"), budget)
    tiny.all_scores(runner, asked)
    assert distinct <= runner.work.tokens <= 1.05 * distinct


def test_a_fork_computes_shared_examples_once():
    runner = Runner(tiny.family("qwen3_next"))
    tiny.all_scores(runner, asked := requests(*range(20, 40), lead=150))
    assert runner.work.tokens < 1.5 * sum(token_costs(asked, False))


@pytest.mark.parametrize(
    ("name", "settings"),
    [("qwen3_5_text", {}), ("qwen3_next", {}), ("mamba2", {"chunk_size": 256})],
)
@pytest.mark.usefixtures("no_plain_checks")
def test_recurrent_layers_get_short_chunks_and_equal_a_plain_pass(name, settings, monkeypatch):
    chunk_lengths = set()
    real_cumsum = torch.Tensor.cumsum

    def cumsum(decays, dim, **options):
        chunk_lengths.add(decays.shape[dim])
        return real_cumsum(decays, dim, **options)

    model = tiny.family(name, **settings)
    runner = tiny.assert_equals_plain(model, VARIED, "fork")
    monkeypatch.setattr(torch.Tensor, "cumsum", cumsum)
    monkeypatch.setattr(torch, "cumsum", cumsum)
    tiny.all_scores(runner, VARIED)
    assert max(chunk_lengths) == SHORT_CHUNK
