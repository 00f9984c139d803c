"""Keep freed memory for the next layer, on a CPU."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h
_LARGEST_HEAP_BLOCK = 32 << 20  # bytes; the most that glibc would choose itself
_KEPT_FREE = 256 << 20


def keep_freed_memory() -> None:
    """glibc hands a layer's activations back to the system, and the next layer faults them in."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, _LARGEST_HEAP_BLOCK)
        mallopt(_M_TRIM_THRESHOLD, _KEPT_FREE)
