"""A patch to the queues between the engine and its ranks."""

from collections.abc import Callable
from typing import Any

from vllm_spyre.adapter.shims import around, shim, vllm_source
from vllm_spyre.core.startup.checks import RING_SLOT_BYTES, RING_SLOTS


@shim(condition=lambda: "MessageQueue(1, 1)" in vllm_source("v1/executor/multiproc_executor.py"))
def keep_the_rings_small() -> None:
    """vLLM takes 240 MiB of /dev/shm for each rank, with no setting, and a pod that mounts none has 64 MiB.

    Our steps are small. A message that outgrows a slot, such as an image, goes through vLLM's socket.
    """
    from vllm.distributed.device_communicators.shm_broadcast import ShmRingBuffer

    @around(ShmRingBuffer, "__init__")
    def init(upstream: Callable, self: Any, n_reader: int, max_chunk_bytes: int, max_chunks: int, *args: Any) -> None:
        upstream(self, n_reader, min(max_chunk_bytes, RING_SLOT_BYTES), min(max_chunks, RING_SLOTS), *args)
