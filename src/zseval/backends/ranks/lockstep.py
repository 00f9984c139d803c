"""Keep the ranks in step while each scores its share, and pass their scores around."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from torch import nn

from zseval.backends.ranks.group import Ranks, Stopped
from zseval.models.sharding import sharded_units
from zseval.types import Score

# Where a rank is when the ranks meet. Inside a forward pass, that is the name of a module.
WORKING = "before a pass"
FINISHED = "finished"
_AFTER_A_PASS = "after a pass"


class Lockstep:
    """Meetings of all ranks. At each, a rank says where it is and hands over its new scores."""

    def __init__(self, ranks: Ranks) -> None:
        self._ranks = ranks
        self._unsent: list[Score] = []
        self._received: list[Score] = []
        self._has_joined_the_pass = False

    def send(self, scores: list[Score]) -> None:
        """Hand these over at the next meeting."""
        self._unsent += scores

    def take_received(self) -> list[Score]:
        """Give the scores, of any rank, that have arrived since this was last called."""
        scores = self._received
        self._received = []
        return scores

    def meet(self, place: str) -> bool:
        """Wait for every rank, and say whether any still has work."""
        messages = self._ranks.exchange((place, self._unsent))
        self._unsent = []
        places = []
        for place_of_rank, scores in messages:
            places.append(place_of_rank)
            self._received += scores
        if len(set(places)) > 1 and set(places) != {WORKING, FINISHED}:
            raise Stopped(_out_of_step(places))
        is_work_left = set(places) != {FINISHED}
        self._has_joined_the_pass = place == FINISHED and is_work_left
        return is_work_left

    @contextmanager
    def through_each_pass(self, model: nn.Module) -> Iterator[None]:
        """Meet before each part of a sharded model gathers its weights from all ranks.

        A rank that has failed is then noticed before the others wait for its weights.
        """
        names = {module: name for name, module in model.named_modules()}
        with ExitStack() as stack:
            # These must run before FSDP's own hooks.
            stack.enter_context(model.register_forward_pre_hook(self._start_pass, prepend=True))
            for unit in sharded_units(model):
                if unit is not model:
                    hook = partial(self._meet_in_hook, f"at {names[unit]}")
                    stack.enter_context(unit.register_forward_pre_hook(hook, prepend=True))
            last_hook = partial(self._meet_in_hook, _AFTER_A_PASS)
            stack.enter_context(model.register_forward_hook(last_hook))
            yield

    def _start_pass(self, *_: Any) -> None:
        # A rank that is finished has met the others already, to learn whether they need this pass.
        if not self._has_joined_the_pass:
            self.meet(WORKING)
        self._has_joined_the_pass = False

    def _meet_in_hook(self, place: str, *_: Any) -> None:
        self.meet(place)


def _out_of_step(places: list[str]) -> str:
    other_rank = next(rank for rank, place in enumerate(places) if place != places[0])
    return (
        f"The ranks of this sharded model fell out of step: rank 0 is {places[0]}, and rank "
        f"{other_rank} is {places[other_rank]}. A forward pass failed on one of them, or skipped a "
        "module. If it ran out of memory, pass a lower batch_tokens=."
    )
