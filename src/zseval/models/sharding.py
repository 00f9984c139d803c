"""Models that are split over processes. FSDP2's can be scored, if every rank takes part."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn

from zseval.errors import InputError

_FSDP1_CLASSES = ("FullyShardedDataParallel", "FlatParameter")


def _is_a(part: object, *class_names: str) -> bool:
    """Check a class by its name, so that torch.distributed need not be imported."""
    return any(ancestor.__name__ in class_names for ancestor in type(part).__mro__)


def sharded_units(model: nn.Module) -> list[Any]:
    """List the modules that FSDP2's `fully_shard` was applied to."""
    return [module for module in model.modules() if _is_a(module, "FSDPModule")]


def is_sharded(model: nn.Module) -> bool:
    """Whether FSDP2 holds the weights, which can then be read only within a forward pass."""
    return bool(sharded_units(model))


def sharded_dtype(model: nn.Module) -> str | None:
    """Give the dtype that FSDP2's mixed precision casts the weights to, if it does."""
    for unit in sharded_units(model):
        if dtype := unit._get_fsdp_state()._mp_policy.param_dtype:
            return str(dtype).removeprefix("torch.")
    return None


def _is_tensor_parallel(model: nn.Module) -> bool:
    """Whether ranks compute parts of one product, for which they need the same inputs."""
    if (getattr(model, "tp_size", None) or 1) > 1:
        return True
    held_by_fsdp = {id(weight) for unit in sharded_units(model) for weight in unit.parameters()}
    split_weights: list[Any] = [weight for weight in model.parameters() if _is_a(weight, "DTensor")]
    for weight in split_weights:
        # FSDP2 shards along the mesh's last dimension alone.
        is_split_twice = not all(place.is_replicate() for place in weight.placements[:-1])
        if is_split_twice or id(weight) not in held_by_fsdp:
            return True
    return False


def check_can_be_scored(model: nn.Module, is_distributed: bool) -> None:
    """Refuse a split model that would leave a rank waiting for the others, or give wrong scores."""
    parts = (*model.modules(), *model.parameters())
    if any(_is_a(part, *_FSDP1_CLASSES) for part in parts) or _is_tensor_parallel(model):
        raise InputError(
            "This model is split over processes by FSDP1 or tensor parallelism, and zseval can "
            "score only FSDP2's. Save a checkpoint, and score that with `zseval run FOLDER`."
        )
    if is_sharded(model) and not is_distributed:
        raise InputError(
            "This model is split over processes by FSDP, so one rank cannot score it alone. Pass "
            "distributed=True and call on every rank, or score a checkpoint with `zseval run "
            "FOLDER`."
        )


@contextmanager
def resharded(model: nn.Module) -> Iterator[None]:
    """Leave FSDP2 ready for training, whatever passes are made or broken off in the block.

    After a pass with no backward, the root keeps its gathered weights. It would go on using those
    even after an optimizer's step.
    """
    units = sharded_units(model)
    try:
        yield
    except BaseException:
        reset = getattr(model, "reset_iter_state", None)  # older versions of torch lack it
        if reset:
            reset()
        raise
    finally:
        for unit in units:
            unit.reshard()
