"""What every path offers the runner."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from zseval.backends.local.head import Head
from zseval.models.architectures import device_of
from zseval.scoring.sharing import Reading
from zseval.types import Score, TokenRequest


class Computed(NamedTuple):
    scores: list[Score]
    tokens: int  # that went through the model, padding included


class ScoringPath:
    name: ClassVar[str]

    def __init__(self, model: Any, head: Head) -> None:
        self.model = model
        self.head = head
        self.device = device_of(model)

    def objection(self) -> str | None:
        """Why the model, by what it is made of, cannot take this path."""
        return None

    def accepts(self, request: TokenRequest, rope_regime: int) -> bool:
        return True

    def score(self, entries: Sequence[Reading], budget: int) -> Iterator[Computed]:
        """Score sorted entries lazily, one batch of about `budget` tokens at a time."""
        raise NotImplementedError

    def tensor(self, array: Any) -> Tensor:
        return torch.as_tensor(array, device=self.device)
