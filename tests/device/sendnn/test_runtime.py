"""What the simulated card cannot show of the start-up rules."""

import signal
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from vllm_spyre.core.config.settings import Settings
from vllm_spyre.device import ranks
from vllm_spyre.device.sendnn import runtime


def test_signal_handlers_outlive_a_runtime_that_takes_them(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch_sendnn", SimpleNamespace())
    before = signal.getsignal(signal.SIGTERM)
    with runtime.starting(SimpleNamespace(settings=Settings())):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    assert signal.getsignal(signal.SIGTERM) is before


@pytest.mark.parametrize(("rank", "order"), [(1, "trace compile wait wait"), (2, "trace wait compile wait")])
def test_ranks_trace_together_and_compile_in_turns(rank, order, monkeypatch):
    seen = []

    @contextmanager
    def warmup_mode():
        yield
        seen.append("compile")

    monkeypatch.setitem(sys.modules, "torch_sendnn", SimpleNamespace(warmup_mode=warmup_mode))
    group = SimpleNamespace(
        is_initialized=lambda: True,
        get_rank=lambda: rank,
        get_world_size=lambda: 4,
        barrier=lambda: seen.append("wait"),
    )
    monkeypatch.setattr(ranks, "dist", group)
    with runtime.compiling(SimpleNamespace(settings=Settings(max_load_processes=2)), "a graph"):
        seen.append("trace")
    assert seen == order.split()
