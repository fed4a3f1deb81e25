"""A step's work and memory do not depend on the cache's size."""

import ctypes
import mmap

import pytest
from torch.profiler import profile

from tests.support.engines import SMALL, cpu_engine, replies, tokens
from vllm_spyre.device import memory

BLOCKS = 8192


def touched_pages(tensor):
    """For each page, whether it was ever read or written."""
    pages = (ctypes.c_ubyte * (tensor.nbytes // mmap.PAGESIZE))()
    assert ctypes.CDLL(None).mincore(ctypes.c_void_p(tensor.data_ptr()), ctypes.c_size_t(tensor.nbytes), pages) == 0
    return [bool(page & 1) for page in pages]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("family", ["llama", "granite-swa"])
def test_steps_neither_touch_nor_copy_the_unused_cache(family, dtype, tiny, monkeypatch):
    caches, zeros = [], memory.zeros

    def recorded(*args, **options):
        caches.append(zeros(*args, **options))
        return caches[-1]

    monkeypatch.setattr(memory, "zeros", recorded)
    with cpu_engine(tiny(family), dtype=dtype, num_gpu_blocks_override=BLOCKS, **SMALL) as llm:
        with profile(profile_memory=True) as steps:
            replies(llm, [tokens(300), tokens(5)])  # chunks with a past and without, and rows of two lengths
        assert len(caches) == 4
        for pages in map(touched_pages, caches):
            assert any(pages) and not any(pages[len(pages) // 2 :])
        assert 0 < max(event.self_cpu_memory_usage for event in steps.events()) < caches[0].nbytes // 10
