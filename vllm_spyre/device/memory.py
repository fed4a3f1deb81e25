"""The host's memory: tensors that cost nothing until written, and the allocator's habits."""

import ctypes
import math
import mmap
from collections.abc import Sequence
from contextlib import suppress

import torch

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def zeros(shape: Sequence[int], dtype: torch.dtype, huge_pages: bool = False) -> torch.Tensor:
    """Private anonymous pages all read from the kernel's one zero page. torch.zeros would write to each."""
    pages = mmap.mmap(-1, math.prod(shape) * dtype.itemsize, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    if huge_pages:
        with suppress(AttributeError, OSError):  # only Linux has them, and not in every build
            pages.madvise(mmap.MADV_HUGEPAGE)
    flat = torch.frombuffer(pages, dtype=dtype)
    return torch.empty(0, dtype=dtype).set_(flat.untyped_storage()).resize_(shape)  # the compiler wants no views


def settle() -> None:
    """After loading, give back what it freed. From then on keep freed memory, or each step faults its pages in anew."""
    libc = ctypes.CDLL(None)
    if hasattr(libc, "malloc_trim"):  # glibc
        libc.malloc_trim(0)
        libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(M_TRIM_THRESHOLD, 128 << 20)
