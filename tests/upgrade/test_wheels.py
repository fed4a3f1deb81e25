"""The lock's check for each processor."""

import pytest

from tools import wheels


def package(*tags, source=True, marker=""):
    files = [{"url": f"https://example.com/a-1-{tag}.whl"} for tag in tags]
    return {"name": "a", "wheels": files, "marker": marker} | ({"sdist": {}} if source else {})


@pytest.mark.parametrize(
    ("found", "compiled"),
    [
        (package("py3-none-any"), False),
        (package("cp39-abi3-manylinux2014_s390x"), False),
        (package("cp312-cp312-manylinux_2_28_x86_64"), True),
        (package("cp313-cp313-manylinux_2_28_s390x", "cp312-cp312-musllinux_1_2_s390x"), True),
        (package("cp312-cp312-manylinux_2_39_s390x"), True),
        (package(marker="platform_machine == 'x86_64'"), False),
    ],
)
def test_what_must_be_compiled(found, compiled):
    assert wheels.to_compile([found], "s390x") == ["a"] * compiled


def test_a_package_that_cannot_be_had_stops_the_lock():
    with pytest.raises(SystemExit, match="a has neither a wheel for s390x"):
        wheels.to_compile([package("cp312-cp312-win_amd64", source=False)], "s390x")
