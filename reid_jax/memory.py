"""Keeping the memory of one CPU step for the next.

XLA asks for a step's gigabytes anew each time. glibc would map and unmap them, and the page faults cost a third of
the step.
"""

import contextlib
import ctypes
import platform
import threading
from collections.abc import Iterator

from reid_jax.runtime import on_cpu

M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD, M_MMAP_MAX = -1, -2, -3, -4  # From malloc.h.
SPARE_BYTES = ctypes.c_size_t(2**29)
_ACTIVE = threading.Lock()


@contextlib.contextmanager
def recycling() -> Iterator[None]:
    if not on_cpu() or platform.libc_ver()[0] != "glibc" or not _ACTIVE.acquire(blocking=False):
        yield
        return
    libc = ctypes.CDLL(None)
    libc.malloc.restype = libc.realloc.restype = ctypes.c_void_p
    libc.mallopt(M_MMAP_MAX, 0)
    libc.mallopt(M_TRIM_THRESHOLD, -1)
    libc.mallopt(M_TOP_PAD, 2**27)  # Other threads have heaps of 64 MB, which only this keeps.
    # An untouched gap takes the small allocations. Above the step's block, they would make the heap grow by another.
    gap, fence = (ctypes.c_void_p(libc.malloc(SPARE_BYTES)) for _ in range(2))
    fence = ctypes.c_void_p(libc.realloc(fence, ctypes.c_size_t(1)))
    libc.free(gap)
    try:
        yield
    finally:  # The values that glibc would have settled on.
        libc.mallopt(M_MMAP_MAX, 2**16)
        libc.mallopt(M_MMAP_THRESHOLD, 2**25)
        libc.mallopt(M_TRIM_THRESHOLD, 2**26)
        libc.mallopt(M_TOP_PAD, 2**17)
        libc.free(fence)
        _ACTIVE.release()
