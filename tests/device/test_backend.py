"""A back end is chosen once, and is all that the rest of the plugin knows of a device."""

import subprocess
import sys

import pytest

from tests.support.engines import SMALL, cpu_engine, replies, tokens
from vllm_spyre.core.config import settings
from vllm_spyre.core.config.machine import Machine
from vllm_spyre.core.errors import Refusal
from vllm_spyre.core.startup import facts
from vllm_spyre.device import backend


@pytest.mark.parametrize("prefix", settings.PREFIXES)
@pytest.mark.parametrize("typed", ["eager", " Eager\r\n", '"EAGER"', "inductor"])
def test_a_name_is_read_as_people_type_it(prefix, typed):
    assert backend.choose(facts.read_host({f"{prefix}DYNAMO_BACKEND": typed}, ranks=1)).name == "eager"


def test_an_unknown_name_is_refused_with_the_known_ones():
    with pytest.raises(Refusal, match=r"VLLM_SPYRE_DYNAMO_BACKEND='gpu'.*eager"):
        backend.choose(facts.read_host({"VLLM_SPYRE_DYNAMO_BACKEND": "gpu"}, ranks=1))


@pytest.mark.parametrize(
    ("asked", "cards", "runtime", "expected"),
    [
        (None, None, False, "eager"),
        (None, None, True, "sendnn"),
        ("eager", 1, True, "eager"),
        (None, 1, False, Refusal),
        ("sendnn", None, False, Refusal),
    ],
)
def test_whoever_has_a_card_never_gets_the_cpu_silently(asked, cards, runtime, expected):
    host = facts.Host(Machine(2, 1 << 33, False, cards, runtime), settings.Settings(dynamo_backend=asked), {}, ranks=1)
    if expected is Refusal:
        with pytest.raises(Refusal, match=r"torch_sendnn is not installed.*=eager"):
            backend.choose(host)
    else:
        assert backend.choose(host).name == expected


def test_the_choice_needs_no_torch():
    script = "import sys, vllm_spyre.cli; vllm_spyre.cli.backend.named('eager'); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_a_third_back_end_is_one_folder_and_one_line(tiny, monkeypatch):
    monkeypatch.setattr(backend, "PACKAGES", (*backend.PACKAGES, "tests.support.counting"))
    with cpu_engine(tiny("llama"), {"VLLM_SPYRE_DYNAMO_BACKEND": "counting"}, **SMALL) as llm:
        assert replies(llm, [[7], [*tokens(300), 40]]) == [[8, 9, 10, 11], [41, 42, 43, 44]]
