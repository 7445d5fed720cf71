"""Tuning glibc's allocator to keep freed memory, which speeds up training on a CPU.

XLA allocates its working memory anew for each step. By default glibc returns it to the kernel in
between, and faulting it in again takes a tenth to a quarter of the step.
"""

import ctypes
import glob
import platform

_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8  # from malloc.h
_ACCELERATORS = ("/dev/accel[0-9]*", "/dev/vfio/[0-9]*", "/dev/nvidia[0-9]*", "/dev/kfd")


def keep_freed_memory() -> None:
    """Sets the options. Call it before any thread starts: only the first arena has large blocks."""
    if platform.libc_ver()[0] == "glibc" and not any(map(glob.glob, _ACCELERATORS)):
        for option, value in ((_ARENA_MAX, 1), (_MMAP_MAX, 0), (_TRIM_THRESHOLD, -1)):
            ctypes.CDLL(None).mallopt(option, value)
