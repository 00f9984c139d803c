"""What every path offers the runner."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

from torch import Tensor

from zseval.backends.local.caller import Caller
from zseval.backends.local.logits.head import Head
from zseval.backends.local.logits.log_softmax import PendingScores
from zseval.backends.local.transfers import upload
from zseval.models.architectures import device_of
from zseval.scoring.kept import Kept
from zseval.scoring.prefixes import TokenSequence
from zseval.types import Score


class Computed(NamedTuple):
    wait_for_scores: PendingScores
    tokens: int  # that went through the model, padding included


class ScoredBatch(NamedTuple):
    """A computed batch whose scores have reached the host."""

    scores: list[Score]
    tokens: int


class ScoringPath:
    name: ClassVar[str]
    # A path that relies on the model's insides is only for transformers' own classes.
    needs_stock_model: ClassVar[bool] = False
    may_take_two_lanes: ClassVar[bool] = False
    uses_kernels: ClassVar[bool] = True
    slow_notice: ClassVar[str | None] = None  # what the user is told, before the reasons

    def __init__(self, caller: Caller, head: Head, kept: Kept | None = None) -> None:
        self.caller = caller
        self.model = caller.model
        self.head = head
        self.kept = kept or Kept()
        self.device = device_of(caller.model)

    def objection(self) -> str | None:
        """Say why the model, by what it is made of, cannot take this path."""
        return None

    def accepts(self, input_length: int, rope_regime: int) -> bool:
        return True

    def score(self, sequences: Sequence[TokenSequence], budget: int) -> Iterator[Computed]:
        """Score sorted sequences in batches of about `budget` tokens.

        It must be a generator: the model is set up for scoring only while a batch is asked for.
        """
        raise NotImplementedError

    def tensor(self, array: Any) -> Tensor:
        return upload(array, self.device)
