"""How ranks talk to each other, so that one's failure never leaves the others waiting."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, TypeVar

from torch import distributed

from zseval.errors import InputError, ZsevalError, first_line

Value = TypeVar("Value")


class Stopped(BaseException):
    """Ends a rank's work when all ranks know of a fault, and so need not be told of it.

    It is no `Exception`, since the engine takes one from a forward pass for a path that is unfit.
    """


class _Failure(NamedTuple):
    message: str


class Ranks:
    def __init__(self, group: distributed.ProcessGroup) -> None:
        self._group = group
        self.rank = distributed.get_rank()
        self.count = distributed.get_world_size()

    def exchange(self, value: Value) -> list[Value]:
        """Send a value, and give each rank's. Stop if a rank sends its failure instead.

        Ranks use no other collective, so a failure always meets what the others are waiting in.
        """
        values: list[Any] = [None] * self.count
        try:
            distributed.all_gather_object(values, value, group=self._group)
        except RuntimeError as error:
            raise Stopped(f"Another rank no longer answers ({first_line(error)}).") from error
        for received in values:
            if isinstance(received, _Failure):
                raise Stopped(received.message)
        return values


def _has_other_ranks() -> bool:
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_world_size() > 1
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise InputError(
            "distributed=True needs a process group. Call torch.distributed.init_process_group "
            "first."
        )
    return False


@contextmanager
def together() -> Iterator[Ranks | None]:
    """Run a block on every rank, so that all raise if one does. A lone process gets None."""
    if not _has_other_ranks():
        yield None
        return
    # In a group of our own, a message cannot be taken for the weights that FSDP is waiting for.
    # Gloo needs no GPU, so it still works after a GPU has failed.
    group = distributed.new_group(backend="gloo")
    ranks = Ranks(group)
    try:
        yield ranks
        ranks.exchange(None)  # a rank that is failing this late must still find a listener
    except Stopped as stop:
        raise ZsevalError(str(stop)) from None
    except Exception as error:
        cause = f"{type(error).__name__}: {first_line(error)}"
        with suppress(Stopped):
            ranks.exchange(_Failure(f"Rank {ranks.rank} failed, so every rank stops. {cause}."))
        raise
    finally:
        distributed.destroy_process_group(group)
