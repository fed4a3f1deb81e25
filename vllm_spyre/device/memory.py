"""Memory that costs nothing until it is written."""

import ctypes
import math
import mmap
from collections.abc import Sequence

import torch


def zeros(shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    """Private anonymous pages all read from the kernel's one zero page. torch.zeros would write to each."""
    pages = mmap.mmap(-1, math.prod(shape) * dtype.itemsize, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    flat = torch.frombuffer(pages, dtype=dtype)
    return torch.empty(0, dtype=dtype).set_(flat.untyped_storage(), 0, tuple(shape))  # the compiler wants no views


def release_freed() -> None:
    """glibc keeps what loading freed, which is about the size of the weights."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
