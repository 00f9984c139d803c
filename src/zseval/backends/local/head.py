"""From hidden states to the targets' log-probabilities, in float32 and bounded memory."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from zseval.backends.local.kernels import linear
from zseval.backends.local.packing import Batch
from zseval.models.architectures import is_transformers_model, setting
from zseval.patching import replaced
from zseval.types import Score

# Vocabulary rows per slice. On a CPU a slice's logits should stay in the cache.
CPU_SLICE = 1024
GPU_SLICE = 16_384
_LOG2_E = math.log2(math.e)


def output_head(model: Any) -> Any:
    return model.get_output_embeddings() if is_transformers_model(model) else None


def has_sliceable_head(model: Any) -> bool:
    """A wrapped, quantised or offloaded head is not just its weight matrix."""
    head = output_head(model)
    return type(head) is nn.Linear and not head.weight.is_meta


def _logit_slices(head: nn.Linear, hidden: Tensor) -> Iterator[tuple[int, Tensor]]:
    hidden = hidden.to(head.weight.device, torch.float32)
    size = CPU_SLICE if hidden.is_cpu else GPU_SLICE
    for start in range(0, len(head.weight), size):
        rows = slice(start, start + size)
        bias = None if head.bias is None else head.bias[rows].float()
        yield start, linear(hidden, head.weight[rows].float(), bias)


@contextmanager
def float32_head(model: Any) -> Iterator[None]:
    """Make a half-precision head give float32: near -100, bfloat16 steps by 0.5 and options tie."""
    head = output_head(model)
    if not has_sliceable_head(model) or head.weight.dtype == torch.float32:
        yield
        return

    def forward(hidden: Tensor) -> Tensor:
        return torch.cat([logits for _, logits in _logit_slices(head, hidden)], dim=-1)

    with replaced(head, "forward", forward):
        yield


def score_hidden(model: Any, hidden: Tensor, batch: Batch) -> list[Score]:
    """Score a batch from the final hidden states of its needed positions."""
    head = output_head(model)
    cap = setting(model.config, "final_logit_softcapping")
    readers = torch.as_tensor(batch.readers, device=head.weight.device)
    targets = torch.as_tensor(batch.targets, device=head.weight.device)
    chosen = torch.zeros(len(targets), device=targets.device)
    peaks, masses = [], []
    for start, logits in _logit_slices(head, hidden):
        if cap:
            logits.div_(cap).tanh_().mul_(cap)
        column = (targets - start).clamp(0, logits.shape[1] - 1)
        chosen = torch.where(targets >= start, logits[readers, column], chosen)
        peak = logits.amax(-1, keepdim=True)
        peaks.append(peak)
        # torch's exp2 is faster than its exp on a CPU.
        masses.append(logits.sub_(peak).mul_(_LOG2_E).exp2_().sum(-1, keepdim=True))
    peak = torch.cat(peaks, dim=-1)
    top = peak.amax(-1)
    log_mass = (torch.cat(masses, dim=-1) * (peak - top[:, None]).exp()).sum(-1).log()
    below_top = chosen - top[readers]
    logprobs = below_top - log_mass[readers]
    return batch.scores(logprobs.cpu().numpy(), (below_top == 0).cpu().numpy())


def score_logits(logits: Tensor, batch: Batch) -> list[Score]:
    """Score a batch from the logits of its needed positions."""
    readers = torch.as_tensor(batch.readers, device=logits.device)
    targets = torch.as_tensor(batch.targets, device=logits.device)
    logprobs = logits.float().log_softmax(-1)[readers, targets]
    greedy = logits[readers, targets] == logits.amax(-1)[readers]
    return batch.scores(logprobs.cpu().numpy(), greedy.cpu().numpy())
