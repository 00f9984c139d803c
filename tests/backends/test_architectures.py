"""Each row of the table in docs/models.md."""

import pytest
import tiny

from zseval.models.architectures import TREE_MODEL_TYPES
from zseval.types import TokenRequest

PADDED = "mpt gpt_neo bloom falcon mamba jamba lfm2 qwen3_next granite cohere bart mt5"


def requests(*context_lengths):
    options = [(7, 8, 9), (7, 10), (11,), (12, 8, 9, 7)]
    contexts = [tuple(range(20, 20 + length)) for length in context_lengths]
    return [TokenRequest(context, option) for context in contexts for option in options]


@pytest.mark.parametrize("attention", [None, "eager"])
@pytest.mark.parametrize("kind", sorted(TREE_MODEL_TYPES))
def test_tree_families(kind, attention):
    # The row is wider than the model's limit, though no path in it is.
    model = tiny.model(kind, attention=attention, max_position_embeddings=16)
    tiny.assert_equals_plain(model, requests(1, 4, 9, 12), "tree")


@pytest.mark.parametrize("kind", PADDED.split())
def test_padded_families(kind):
    tiny.assert_equals_plain(tiny.model(kind), requests(1, 4, 12), "padded")


def test_barts_decoder_alone_is_padded():
    tiny.assert_equals_plain(tiny.model("bart", causal=True), requests(1, 12), "padded")


@pytest.mark.parametrize("kind", ["mistral", "gemma2", "gemma3_text", "phi3", "qwen2", "qwen3"])
def test_only_requests_inside_the_window_take_the_tree(kind):
    qwen = {"use_sliding_window": True, "max_window_layers": 0} if "qwen" in kind else {}
    model = tiny.model(kind, sliding_window=10, **qwen)
    tiny.assert_equals_plain(model, requests(3, 7), "tree")
    tiny.assert_equals_plain(model, requests(8, 20), "tree padded")


@pytest.mark.parametrize(("window", "paths"), [(None, "tree"), (10, "tree padded")])
def test_longrope_is_never_batched_across_its_switch(window, paths):
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [9.0] * 4}
    model = tiny.model(
        "phi3", original_max_position_embeddings=16, rope_parameters=rope, sliding_window=window
    )
    tiny.assert_equals_plain(model, requests(3, 12, 14, 30), paths)


def test_a_subclass_keeps_its_own_forward_pass():
    model = tiny.model("llama")

    class Sharpened(type(model)):
        def forward(self, **inputs):
            output = super().forward(**inputs)
            output.logits = output.logits * 2
            return output

    model.__class__ = Sharpened
    tiny.assert_equals_plain(model, requests(4, 9), "padded")
