"""Run a path batch by batch, with the model set up for scoring only while a batch runs."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from zseval.backends.local import transfers
from zseval.backends.local.cpu.kernels import Kernels
from zseval.backends.local.logits.float32_head import float32_head
from zseval.backends.local.logits.log_softmax import already_computed
from zseval.backends.local.paths.path import Computed, ScoringPath
from zseval.models.architectures import attention_by, device_of, is_transformers_model, setting
from zseval.scoring.prefixes import TokenSequence

_BATCHES_AHEAD = 2  # the host's work comes unevenly, and one batch would not always cover it
_EMPTY_BATCH = Computed(already_computed([]), tokens=0)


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


def queued_ahead(
    batches: Iterator[Computed], device: torch.device, has_other_work: Callable[[], bool]
) -> Iterator[Computed]:
    """Hand a batch on only once the next ones are queued, which keeps the device busy meanwhile.

    Until the device has finished that batch, a caller that has other work gets empty ones.
    """
    queued: deque[tuple[Computed, transfers.Marker]] = deque()

    def oldest() -> Iterator[Computed]:
        batch, end_of_batch = queued.popleft()
        while has_other_work() and not end_of_batch.is_reached():
            yield _EMPTY_BATCH
        yield batch

    for batch in batches:
        queued.append((batch, transfers.Marker(device)))
        if len(queued) > _BATCHES_AHEAD:
            yield from oldest()
    while queued:
        yield from oldest()
