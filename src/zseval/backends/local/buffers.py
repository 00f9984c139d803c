"""Keep a forward pass from changing a model's buffers, as observers and running means do."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from torch import Tensor, nn

from zseval.models.architectures import is_library_code, is_stock

_MOST_ELEMENTS_OF_A_COUNTER = 1 << 20


def buffer_holders(model: nn.Module) -> list[nn.Module]:
    """List the modules whose buffers a pass may change. transformers' own models change none."""
    holders = [module for module in model.modules() if module._buffers]
    if is_stock(model):
        return [module for module in holders if not is_library_code(module)]
    return holders


@contextmanager
def buffers_kept(holders: Sequence[nn.Module]) -> Iterator[None]:
    """Give the modules copies of their buffers, so that the real ones are never written to."""
    with ExitStack() as stack:
        for module in holders:
            stack.callback(_put_back, module, dict(module._buffers.items()), dict(vars(module)))
            for name, buffer in module._buffers.items():
                if buffer is not None and not _is_quantised_weight(buffer):
                    module._buffers[name] = buffer.clone()
        yield


def _is_quantised_weight(buffer: Tensor) -> bool:
    """Say whether a buffer holds packed weights, which no pass changes and none should copy."""
    is_packed = (
        not (buffer.is_floating_point() or buffer.is_complex()) or buffer.element_size() == 1
    )
    return is_packed and buffer.numel() > _MOST_ELEMENTS_OF_A_COUNTER


def _put_back(
    module: nn.Module, buffers: dict[str, Tensor | None], attributes: dict[str, object]
) -> None:
    for name, _ in list(module._buffers.items()):
        if name not in buffers:
            del module._buffers[name]
    for name, buffer in buffers.items():
        module._buffers[name] = buffer
    # Other attributes often describe a buffer, as the length of a table that grows does.
    vars(module).clear()
    vars(module).update(attributes)
