"""Turn the many errors of loading other people's files into messages that name the fix."""

from collections.abc import Iterator
from contextlib import contextmanager

from zseval.errors import InputError, ZsevalError, first_line

# Only CUDA's allocator has an error class of its own. The others raise a plain RuntimeError.
_OUT_OF_MEMORY_PHRASES = (
    "out of memory",
    "can't allocate memory",
    "cannot allocate memory",
    "not enough memory",
    "invalid buffer size",  # MPS, for one tensor that is larger than Metal allows
    "_status_alloc_failed",  # cuBLAS, cuDNN and their kin, which allocate outside torch
)


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return True
    message = str(error).lower()
    return any(phrase in message for phrase in _OUT_OF_MEMORY_PHRASES)


def _is_access_denied(error: BaseException | None) -> bool:
    response = getattr(error, "response", None)
    return getattr(response, "status_code", None) in (401, 403)


def _cause_and_fix(error: Exception) -> str:
    if "trust_remote_code" in str(error):
        return "It runs code of its own. If you trust that code, add --trust-remote-code"
    if is_out_of_memory(error):
        return "There is not enough memory. Use --dtype bfloat16, --device auto or a larger device"
    if isinstance(error, ImportError):
        return f"It needs another package: {first_line(error)}. Install that, and run again"
    if _is_access_denied(error) or _is_access_denied(error.__cause__):
        return "It is gated or private. Accept its terms on the Hub, then run `hf auth login`"
    return f"{first_line(error)}. Check that its files are whole"


@contextmanager
def explained(action: str) -> Iterator[None]:
    """Raise any library's error as an InputError. `action` is like "load gpt2"."""
    try:
        yield
    except ZsevalError:
        raise
    except Exception as error:
        raise InputError(f"Cannot {action}. {_cause_and_fix(error)}.") from error
