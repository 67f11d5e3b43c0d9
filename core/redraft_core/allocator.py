"""Tunes glibc's allocator for a process that runs a model on a CPU."""

import ctypes
import platform

M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3


def reuse_freed_memory() -> None:
    """By default large tensors go back to the kernel, and each step faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 32 * 2**20)  # The most that older releases accept.
        mallopt(M_TRIM_THRESHOLD, 2**30)
