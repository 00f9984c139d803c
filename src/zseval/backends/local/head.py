"""From a forward pass to its targets' log-probabilities, in float32 and bounded memory."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from zseval.backends.local.forward import call_for_logits
from zseval.backends.local.packing import Batch, Integers, summed
from zseval.backends.local.products import Product, float32_product, is_autocasting
from zseval.models.architectures import (
    device_of,
    is_encoder_decoder,
    is_stock,
    is_transformers_model,
)
from zseval.patching import replaced
from zseval.types import Score

# Vocabulary rows per slice. On a CPU a slice's logits should stay in the cache.
CPU_SLICE = 1024
GPU_SLICE = 16_384
MAX_LOGITS = 1 << 26  # per batch, where the head cannot be sliced: 256 MB in float32
_LOG2_E = math.log2(math.e)

Forward = Callable[[], Tensor]  # runs the model on a batch, and gives its logits


class Finish(NamedTuple):
    """What a model does to its head's output: Granite and Cohere scale it, and Gemma caps it."""

    scale: float = 1.0
    cap: float | None = None

    def apply_(self, logits: Tensor) -> Tensor:
        if self.cap:
            return logits.mul_(self.scale / self.cap).tanh_().mul_(self.cap)
        return logits if self.scale == 1 else logits.mul_(self.scale)


def output_head(model: Any) -> Any:
    return model.get_output_embeddings() if is_transformers_model(model) else None


def _is_matrix(head: Any) -> bool:
    """A wrapped, quantised or offloaded head is not just its weights."""
    return type(head) is nn.Linear and not head.weight.is_meta


def _without_autocast(like: Tensor) -> AbstractContextManager[Any]:
    return (
        torch.autocast(like.device.type, enabled=False) if is_autocasting(like) else nullcontext()
    )


def _slices(head: nn.Linear) -> list[Product]:
    size = CPU_SLICE if head.weight.is_cpu else GPU_SLICE
    weights = head.weight.detach().split(size)
    biases = [None] * len(weights) if head.bias is None else head.bias.detach().split(size)
    return list(map(float32_product, weights, biases))


@contextmanager
def float32_head(model: Any) -> Iterator[None]:
    """Make a half-precision head give float32: near -100, bfloat16 steps by 0.5 and options tie."""
    head = output_head(model)
    if not _is_matrix(head) or (
        head.weight.dtype == torch.float32 and not is_autocasting(head.weight)
    ):
        yield
        return

    def forward(hidden: Tensor) -> Tensor:
        with _without_autocast(head.weight):
            flat = hidden.to(head.weight.device).flatten(0, -2)
            logits = torch.cat([product(flat) for product in _slices(head)], dim=-1)
        return logits.view(*hidden.shape[:-1], -1)

    with replaced(head, "forward", forward):
        yield


def _observed_finish(model: Any, head: nn.Linear) -> Finish | None:
    """Hand the model made-up logits, and see what it returns. None if it is no scale or cap."""
    given = torch.linspace(-90, 90, len(head.weight), device=head.weight.device)
    given[0], given[1] = 2.0**-20, 2.0**40
    ids = torch.zeros((1, 1), dtype=torch.long, device=device_of(model))
    extras = {"attention_mask": torch.ones_like(ids)}
    extras |= {"decoder_input_ids": ids} if is_encoder_decoder(model.config) else {}
    with torch.no_grad(), replaced(head, "forward", lambda _: given.clone()[None, None]):
        seen = call_for_logits(model, ids, extras)[0, 0].to(given)
    scale, largest = float(seen[0] / given[0]), float(seen[1])
    finish = Finish(scale, largest if largest < scale * 2.0**39 else None)
    fits = seen.shape == given.shape and torch.allclose(finish.apply_(given), seen, 1e-6, 1e-5)
    return finish if fits else None


class Head:
    """Computes logits only where they are read, and if it can, in slices of the vocabulary."""

    def __init__(self, model: Any, vocabulary: int) -> None:
        self._model = model
        self._module = output_head(model)
        self._vocabulary = vocabulary

    @cached_property
    def _finish(self) -> Finish | None:
        is_known = is_stock(self._model) and _is_matrix(self._module)
        return _observed_finish(self._model, self._module) if is_known else None

    @cached_property
    def _slices(self) -> list[Product]:
        return _slices(self._module)

    @property
    def is_sliced(self) -> bool:
        return self._finish is not None

    @property
    def max_targets(self) -> float:
        """Per batch."""
        return math.inf if self.is_sliced else max(1, MAX_LOGITS // self._vocabulary)

    def skipped(
        self, look: Callable[[Tensor], Tensor] = lambda states: states
    ) -> AbstractContextManager[None]:
        """The model runs with no head; `look` sees what would have gone into it."""
        shape = (1, 1, getattr(self._module, "out_features", self._vocabulary))
        return replaced(self._module, "forward", lambda states: look(states).new_zeros(shape))

    def read(self, forward: Forward, batch: Batch) -> Tensor:
        """The needed positions' states for `score`: the head's input if it is sliced, or logits."""
        selected: list[Tensor] = []

        def select(states: Tensor) -> Tensor:
            # Counted from the right, since prompt tuning puts virtual tokens on the left.
            flat = states[:, -batch.tokens.shape[1] :].flatten(0, 1)
            selected.append(flat.index_select(0, torch.as_tensor(batch.needed, device=flat.device)))
            return selected[0][None]

        if self.is_sliced:
            with self.skipped(select):
                forward()
            return selected[0]
        with ExitStack() as stack:
            if self._module is not None:
                hook = self._module.register_forward_pre_hook(lambda _, args: select(args[0]))
                stack.callback(hook.remove)
            logits = forward()
        return (logits if selected else select(logits))[0]

    def score(self, batches: Sequence[Batch], states: Sequence[Tensor]) -> list[Score]:
        """Several small batches may be scored together, so that the weights are read once."""
        device = self._module.weight.device if self.is_sliced else states[0].device
        offsets = np.cumsum([0, *map(len, states[:-1])])
        readers = np.concatenate([b.readers + at for b, at in zip(batches, offsets, strict=True)])
        targets = np.concatenate([batch.targets for batch in batches])
        with _without_autocast(states[0]):
            below_top, log_mass = self._reduce(torch.cat(list(states)).to(device), readers, targets)
            logprobs, greedy = (below_top - log_mass).cpu().numpy(), (below_top == 0).cpu().numpy()
        return summed([entry for batch in batches for entry in batch.entries], logprobs, greedy)

    def _logit_slices(self, states: Tensor) -> Iterator[Tensor]:
        if self._finish is None:
            return iter([states.float()])
        return (self._finish.apply_(product(states)) for product in self._slices)

    def _reduce(
        self, states: Tensor, readers: Integers, targets: Integers
    ) -> tuple[Tensor, Tensor]:
        """For each target, its logit less the highest, and the log-sum of all on that scale."""
        order = np.argsort(targets, kind="stable")  # so that each slice has a range of them
        rows, columns = (
            torch.as_tensor(part[order], device=states.device) for part in (readers, targets)
        )
        start, chosen, peaks, masses = 0, [], [], []
        for logits in self._logit_slices(states):
            own = slice(*np.searchsorted(targets[order], [start, start + logits.shape[1]]))
            chosen.append(logits[rows[own], columns[own] - start])
            peaks.append(logits.amax(-1, keepdim=True))
            # torch's exp2 is faster than its exp on a CPU.
            masses.append(logits.sub_(peaks[-1]).mul_(_LOG2_E).exp2_().sum(-1, keepdim=True))
            start += logits.shape[1]
        peak = torch.cat(peaks, dim=-1)
        top = peak.amax(-1)
        log_mass = (torch.cat(masses, dim=-1) * (peak - top[:, None]).exp()).sum(-1).log()
        back = torch.as_tensor(np.argsort(order), device=states.device)
        return (torch.cat(chosen) - top[rows])[back], log_mass[rows][back]
