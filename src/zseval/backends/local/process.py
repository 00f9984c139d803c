"""Settings that speed a CPU up. They last for the process, so only our own processes make them."""

import ctypes
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h
_LARGEST_HEAP_BLOCK = 32 << 20  # bytes; the most that glibc would choose itself
_KEPT_FREE = 256 << 20


def tune_process() -> None:
    # oneDNN keeps a plan for each of its last 1,024 shapes. Every batch has new ones, and the plans
    # fragment the heap by a gigabyte. It reads these once, at its first use.
    for capacity in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(capacity, "16")
    # glibc hands a layer's activations back to the system, and the next layer faults them in.
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, _LARGEST_HEAP_BLOCK)
        mallopt(_M_TRIM_THRESHOLD, _KEPT_FREE)
