"""The matrix products that a set of requests cannot avoid, and the machine's rate for them."""

from itertools import groupby

import torch
from measuring import timed
from transformers.pytorch_utils import Conv1D

from zseval.backends.local.packing import separate_rows
from zseval.models.architectures import decoder_start
from zseval.scoring.sharing import sorted_entries


def necessary_flops(model, requests):
    """Linear layers on each distinct token, but the head and last MLP only where they predict.

    Attention's own products are left out, so the share reached is a lower bound.
    """
    entries = sorted_entries(requests, range(len(requests)), decoder_start(model))
    trees = list(separate_rows(entries, 10**12))
    encoded = sum(len(source) for source, _ in groupby(tree.source for tree in trees))
    decoded = sum(map(len, trees))
    predicting = sum(len(set(tree.predictors)) for tree in trees)
    last_mlp = [
        f"{name}." for name, _ in model.named_modules() if name.endswith((".mlp", ".feed_forward"))
    ][-1:]
    flops = 0
    for name, layer in model.named_modules():
        if isinstance(layer, torch.nn.Linear | Conv1D):
            reads_source = name.startswith("encoder") or name.endswith(
                ("EncDecAttention.k", "EncDecAttention.v")
            )
            tokens = (
                predicting
                if name.startswith(("lm_head", *last_mlp))
                else encoded
                if reads_source
                else decoded
            )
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
