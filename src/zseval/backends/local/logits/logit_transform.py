"""Learn what a model does to its head's output, so that we can do the head's work for it."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from zseval.patches import replaced

# A cap leaves the tiny logit as it is, so that shows the scale. The huge one shows the cap.
_TINY_LOGIT = 2.0**-20
_HUGE_LOGIT = 2.0**40


class LogitTransform(NamedTuple):
    """What a model does to its head's output: Granite and Cohere scale it, and Gemma caps it."""

    scale: float = 1.0
    cap: float | None = None
    width: int | None = None  # the logits that it keeps, where the head is padded past them

    def apply_in_place(self, logits: Tensor) -> Tensor:
        if self.cap:
            return logits.mul_(self.scale / self.cap).tanh_().mul_(self.cap)
        if self.scale != 1:
            return logits.mul_(self.scale)
        return logits


def observed_transform(head: nn.Linear, run_model: Callable[[], Tensor]) -> LogitTransform | None:
    """Make the head give made-up logits, and see what the model returns for them.

    The result is None if no scale and cap explain that.
    """
    made_up = torch.linspace(-90, 90, len(head.weight), device=head.weight.device)
    made_up[0] = _TINY_LOGIT
    made_up[1] = _HUGE_LOGIT
    with torch.no_grad(), replaced(head, "forward", lambda _: made_up.clone()[None, None]):
        returned = run_model()[0, 0].to(made_up)
    width = len(returned)
    if width > len(made_up):
        return None

    # Two of the logits give the scale and the cap.
    scale = float(returned[0]) / _TINY_LOGIT
    largest = float(returned[1])
    is_capped = largest < scale * _HUGE_LOGIT / 2
    transform = LogitTransform(scale, largest if is_capped else None, width)

    # All the others must agree.
    expected = transform.apply_in_place(made_up[:width])
    return transform if torch.allclose(expected, returned, rtol=1e-6, atol=1e-5) else None
