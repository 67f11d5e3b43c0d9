"""Tunes the allocators of a process that runs a model."""

import ctypes
import os
import platform

M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3


def resist_gpu_fragmentation() -> None:
    """Batches of ever new lengths leave gaps. Call it before the first tensor goes to a GPU."""
    if "PYTORCH_ALLOC_CONF" not in os.environ:
        os.environ.setdefault("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")


def reuse_freed_memory() -> None:
    """By default large tensors go back to the kernel, and each step faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 32 * 2**20)  # The most that older releases accept.
        mallopt(M_TRIM_THRESHOLD, 2**30)
