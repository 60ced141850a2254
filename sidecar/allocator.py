"""Has glibc grow a large buffer in place, because every stream waits while one is copied.

By default, once a large block has been freed, later ones up to its size come from the heap. Growing
one there may copy all of it to new pages. Remapping a block that has pages of its own is free.
"""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_OWN_PAGES_FROM = 2 * 2**20
# Setting one threshold fixes the other too, and at its default each slice would need new pages.
_FREE_HEAP_KEPT = 8 * 2**20


def keep_large_buffers_apart() -> None:
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, _OWN_PAGES_FROM)
        mallopt(_M_TRIM_THRESHOLD, _FREE_HEAP_KEPT)
