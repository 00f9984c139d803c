"""The matrix products that a set of requests cannot avoid, and the machine's rate for them."""

from itertools import groupby

import torch
from measuring import timed
from transformers.pytorch_utils import Conv1D

from zseval.backends.local.batches import separate_rows
from zseval.backends.local.paths.tree import last_layers
from zseval.models.architectures import decoder_start
from zseval.scoring.prefixes import sorted_readings

_BY_TOKEN = tuple(f"block.0.layer.0.SelfAttention.{name}" for name in "qkv")


def necessary_flops(model, requests):
    """Linear layers on each distinct token, but the head and last layers only where they predict.

    Attention's own products are left out, and so are T5's first projections, which depend on the
    token alone. The share reached is therefore a lower bound.
    """
    entries = sorted_readings(requests, range(len(requests)), decoder_start(model))
    trees = list(separate_rows(entries, 10**12))
    encoded = sum(len(source) for source, _ in groupby(tree.source for tree in trees))
    decoded = sum(map(len, trees))
    predicting = sum(len(set(tree.predictors)) for tree in trees)
    last = {model.lm_head, *(part for layer in last_layers(model) for part in layer.modules())}
    flops = 0
    for name, layer in model.named_modules():
        if isinstance(layer, torch.nn.Linear | Conv1D) and not name.endswith(_BY_TOKEN):
            reads_source = name.startswith("encoder") or name.endswith(
                ("EncDecAttention.k", "EncDecAttention.v")
            )
            tokens = predicting if layer in last else encoded if reads_source else decoded
            flops += 2 * layer.weight.numel() * tokens
    return flops


def matrix_rate(device, dtype):
    """The best FLOP/s of a large square product, over the matrix libraries that torch has."""
    size = 2048 if device == "cpu" else 8192
    matrix = torch.randn(size, size, device=device).to(getattr(torch, dtype))
    products = [lambda: matrix @ matrix]
    if device == "cpu" and dtype == "float32" and torch.backends.mkldnn.is_available():
        products.append(
            lambda: torch.ops.mkldnn._linear_pointwise(matrix, matrix, None, "none", [], "")
        )
    return 2 * size**3 / min(timed(product)[0] for product in products * 10)
