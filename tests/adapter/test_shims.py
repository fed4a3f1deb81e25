from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from packaging.version import Version
from vllm.distributed.device_communicators.shm_broadcast import MessageQueue

from vllm_spyre.adapter import shims
from vllm_spyre.core.config import versions


@pytest.mark.parametrize("shim", shims.registered(), ids=lambda shim: shim.patch.__name__)
def test_no_shim_is_dead(shim):
    lower_bound = next(Version(bound.version) for bound in versions.window() if bound.operator == ">=")
    assert Version(shim.until) > lower_bound if shim.until else shim.condition(), (
        "no supported vLLM needs it: delete it"
    )


def test_a_version_outside_the_window_gets_one_line(monkeypatch):
    assert versions.outside_window() is None
    monkeypatch.setattr(versions, "vllm", lambda: Version("0.32.0"))
    assert versions.outside_window().startswith("vLLM 0.32.0 is outside the tested versions")


def test_a_ranks_ring_is_small_and_a_larger_message_still_arrives():
    shims.apply()
    writer = MessageQueue(1, 1)
    reader = MessageQueue.create_from_handle(writer.export_handle(), 0)
    with ThreadPoolExecutor() as pool:
        list(pool.map(MessageQueue.wait_until_ready, (writer, reader)))
    assert writer.buffer.shared_memory.size < 6 << 20
    messages = ["before", torch.arange(1 << 20), "after"]
    for message in messages:
        writer.enqueue(message)
    before, large, after = (reader.dequeue(timeout=60) for _ in messages)
    assert (before, after) == ("before", "after") and large.equal(messages[1])
