"""Models with the 8-bit layers of bitsandbytes, whose outliers depend on the batch."""

import bitsandbytes
import pytest
import tiny
from torch import nn

from zseval.backends.local.runner import Runner
from zseval.errors import InputError
from zseval.types import TokenRequest

REQUESTS = [TokenRequest((5, 6, n), (7, 8 + option)) for n in range(3) for option in range(2)]


def in_eight_bits(model):
    """The threshold is low enough for a tiny model to have outliers."""
    for name, layer in list(model.base_model.named_modules()):
        if type(layer) is nn.Linear:
            quantised = bitsandbytes.nn.Linear8bitLt(
                layer.in_features,
                layer.out_features,
                bias=layer.bias is not None,
                has_fp16_weights=False,
                threshold=2.0,
            )
            quantised.load_state_dict(layer.state_dict())
            model.base_model.set_submodule(name, quantised.to("cpu"))
    return model.eval()


def test_it_is_scored_one_request_at_a_time_and_is_told_why(caplog):
    model = in_eight_bits(tiny.model("llama"))
    tiny.assert_equals_plain(model, REQUESTS, "plain")
    assert caplog.messages[-1] == (
        "Scoring one request at a time, which is much slower: its 8-bit layers would make each "
        "score depend on the rest of its batch."
    )
    assert model.model.layers[0].mlp.up_proj.state.threshold == 2.0


def test_one_that_reads_ahead_is_still_refused():
    with pytest.raises(InputError, match="no causal"):
        tiny.all_scores(Runner(in_eight_bits(tiny.model("bert"))), REQUESTS)
