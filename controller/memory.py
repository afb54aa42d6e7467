"""Sets Python's collector and the C allocator for a process that reads large lists and runs for months."""

import ctypes
import gc

M_MMAP_THRESHOLD = -3  # from glibc's malloc.h


def tune() -> None:
    gc.set_threshold(50_000)  # above what a page of a list allocates, or each would cause a full collection
    # Left alone, glibc raises this threshold, and network buffers then fragment a heap that never shrinks.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(M_MMAP_THRESHOLD, 128 * 1024)
