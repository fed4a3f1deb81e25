import io
import logging

import pytest

from tests.support.servers import eventually
from vllm_spyre.core import phases


@pytest.fixture
def lines(monkeypatch, caplog):
    monkeypatch.setattr(phases, "logger", logging.getLogger(__name__))
    caplog.set_level(logging.INFO, __name__)
    return lambda: caplog.messages


def test_the_innermost_long_phase_keeps_speaking_and_each_ends_with_its_time(lines, monkeypatch):
    monkeypatch.setattr(phases, "REMINDER_S", 0.01)
    with phases.phase("Warming up"), phases.phase("Compiling"):
        eventually(lambda: sum(line.startswith("Compiling: ") for line in lines()) >= 3)
    told = [line for line in lines() if not line.endswith("s so far.")]
    assert [line.split(" took ")[0] for line in told] == ["Warming up.", "Compiling.", "Compiling", "Warming up"]


def test_a_phase_that_fails_claims_no_time(lines):
    with pytest.raises(OSError), phases.phase("Loading"):
        raise OSError
    assert lines() == ["Loading."]


@pytest.mark.parametrize("terminal", [True, False])
def test_only_a_terminal_gets_a_bar(terminal, monkeypatch):
    stream = type("Stream", (io.StringIO,), {"isatty": lambda _: terminal})()
    monkeypatch.setattr("sys.stderr", stream)
    assert list(phases.bar([1, 2], "layer")) == [1, 2]
    assert ("0/2" in stream.getvalue()) == terminal
