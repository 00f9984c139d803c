"""Settings that speed a CPU up. They last for the process, so only our own processes make them."""

import atexit
import ctypes
import gc
import os
import platform
import threading
from pathlib import Path

# The numbers of these settings, from malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8

_LARGEST_HEAP_BLOCK = 32 << 20  # bytes; the most that glibc would choose itself
_KEPT_FREE = 256 << 20  # bytes
_OBJECTS_BETWEEN_COLLECTIONS = 200_000
_HUGE_PAGES = Path("/sys/kernel/mm/transparent_hugepage")
_tuned = threading.Event()


def is_tuned() -> bool:
    return _tuned.is_set()


def tune_process() -> None:
    """Set up the memory allocators for scoring. Call it before the first tensor is made."""
    _tuned.set()
    # Requests are millions of small tuples with no cycles. By default, Python would search through
    # them all again and again, which takes a third of the time around the forward passes.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)  # or Python would end with a search through all of torch's objects
    # oneDNN keeps a plan for each of its last 1,024 shapes. Every batch has new ones, and the plans
    # fragment the heap by a gigabyte. It reads these once, at its first use.
    for capacity in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(capacity, "16")
    _use_huge_pages()
    _keep_freed_memory()


def _use_huge_pages() -> None:
    # Huge pages fault less. torch reads this at its first tensor, and warns if there are none.
    if _HUGE_PAGES.exists():
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def _keep_freed_memory() -> None:
    # glibc hands a layer's activations back to the system, and the next layer faults them in.
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, _LARGEST_HEAP_BLOCK)
        mallopt(_M_TRIM_THRESHOLD, _KEPT_FREE)
        # A thread's separate heap would be handed back in spite of those two, so use one heap.
        mallopt(_M_ARENA_MAX, 1)
