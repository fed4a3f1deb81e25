import pytest
from packaging.version import Version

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
