"""The matrix products that a set of requests cannot avoid, and the machine's rate for them."""

import sys

import torch
from transformers.pytorch_utils import Conv1D

from perf.shared.measurements import timed
from zseval.backends.local.paths.tree import last_layers
from zseval.backends.local.rows import separate_rows
from zseval.models.architectures import decoder_start
from zseval.scoring.prefixes import sorted_sequences

_T5_FIRST_PROJECTIONS = tuple(f"block.0.layer.0.SelfAttention.{name}" for name in "qkv")
_T5_SOURCE_PROJECTIONS = ("EncDecAttention.k", "EncDecAttention.v")


def necessary_flops(model, requests):
    """Count the linear layers' work on distinct tokens; the last layers' only where they predict.

    Attention's own products are left out, and so are T5's first projections, which depend on the
    token alone. The share reached is therefore a lower bound.
    """
    sequences = sorted_sequences(requests, range(len(requests)), decoder_start(model))
    # With no limit on its size, there is one tree for each source.
    trees = list(separate_rows(sequences, max_slots=sys.maxsize))
    source_tokens = sum(len(tree.source) for tree in trees)
    input_tokens = sum(len(tree) for tree in trees)
    predicting_tokens = sum(len(set(tree.predictors)) for tree in trees)

    final_modules = {model.lm_head}
    for layer in last_layers(model):
        final_modules.update(layer.modules())

    flops = 0
    for name, layer in model.named_modules():
        if not isinstance(layer, torch.nn.Linear | Conv1D) or name.endswith(_T5_FIRST_PROJECTIONS):
            continue
        if layer in final_modules:
            tokens = predicting_tokens
        elif name.startswith("encoder") or name.endswith(_T5_SOURCE_PROJECTIONS):
            tokens = source_tokens
        else:
            tokens = input_tokens
        flops += 2 * layer.weight.numel() * tokens
    return flops


def matrix_rate(device, dtype):
    """Measure the best FLOP/s of a large square product, over torch's matrix libraries."""
    size = 2048 if device == "cpu" else 8192
    matrix = torch.randn(size, size, device=device).to(getattr(torch, dtype))

    def by_default():
        return matrix @ matrix

    def by_onednn():
        return torch.ops.mkldnn._linear_pointwise(matrix, matrix, None, "none", [], "")

    products = [by_default]
    if device == "cpu" and dtype == "float32" and torch.backends.mkldnn.is_available():
        products.append(by_onednn)
    timings = []
    for _ in range(10):
        for product in products:
            seconds, _ = timed(product)
            timings.append(seconds)
    return 2 * size**3 / min(timings)
