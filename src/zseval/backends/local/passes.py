"""Run a path batch by batch, with the model set up for scoring only while a batch runs."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from zseval.backends.local.cpu.kernels import Kernels
from zseval.backends.local.float32_head import float32_head
from zseval.backends.local.paths.path import Computed, ScoringPath
from zseval.models.architectures import attention_by, device_of, is_transformers_model, setting
from zseval.scoring.prefixes import TokenSequence

_BATCHES_AHEAD = 2  # the host's work comes unevenly, and one batch would not always cover it


@contextmanager
def _without_cudnn_attention() -> Iterator[None]:
    """Turn off a kernel that compiles a plan for each new shape, since every batch has one."""
    was_enabled = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(was_enabled)


@contextmanager
def scoring_mode(model: Any) -> Iterator[None]:
    """Turn gradients off, and give a model that caps its attention scores eager attention.

    Some of transformers' other attention functions drop that cap without a word.
    """
    with ExitStack() as stack:
        stack.enter_context(torch.no_grad())
        if device_of(model).type == "cuda":
            stack.enter_context(_without_cudnn_attention())
        if is_transformers_model(model) and setting(model.config, "attn_logit_softcapping"):
            stack.enter_context(attention_by(model, "eager"))
        yield


def run_path(
    path: ScoringPath, kernels: Kernels, sequences: Sequence[TokenSequence], budget: int
) -> Iterator[Computed]:
    """Yield each batch's scores. The model is put back first, so the caller never sees a patch."""
    batches = path.score(sequences, budget)
    while True:
        with ExitStack() as stack:
            stack.enter_context(scoring_mode(path.model))
            stack.enter_context(float32_head(path.head))
            if path.uses_kernels:
                stack.enter_context(kernels.installed())
            computed = next(batches, None)
        if computed is None:
            return
        yield computed


def queued_ahead(batches: Iterator[Computed]) -> Iterator[Computed]:
    """Hand a batch on only once the next ones are queued, which keeps the device busy meanwhile."""
    queued: deque[Computed] = deque()
    for batch in batches:
        queued.append(batch)
        if len(queued) > _BATCHES_AHEAD:
            yield queued.popleft()
    yield from queued
