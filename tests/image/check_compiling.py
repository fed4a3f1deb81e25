"""`make test-compiling`: the build as it goes on Power and Z, where wheels are missing, forced on this processor."""

import platform
import re

import pytest

from tests.image import served, support
from tests.image.support import BASES, CHAT_MODEL, CHUNK, ROOT, SMALL, build, container, output, run, smoke
from tests.support import folders

FILE, TAG = "Dockerfile.ubi", "localhost/vllm-spyre-cpu:compiled"
LOCK = (ROOT / "requirements/lock.txt").read_text()
NO_WHEEL = set(" ".join(re.findall(r"^# No wheel on \w+:(.*)", LOCK, re.M)).split())
OPTIONAL = {line for line in (ROOT / "requirements/optional.txt").read_text().splitlines() if line[0] != "#"}
# These fetch crates or sources from outside the package index, so they keep their wheels here.
FETCHING = {"llguidance", "oss-harmony", "pyzmq", "tiktoken"}
OPTIONAL_AND_FETCHING = {"cryptography", "outlines-core", "sentencepiece"}
LIST_PACKAGES = """
import importlib.metadata, io, PIL.Image
PIL.Image.new("RGB", (8, 8)).save(io.BytesIO(), "jpeg")  # it links a library that the final image lacks
print(*(package.name.lower().replace("_", "-") for package in importlib.metadata.distributions()))
"""


def clone_without_wheels(folder, packages):
    run("git", "clone", "--quiet", ROOT, folder)
    lock, line = folder / "requirements/lock.txt", f"# No wheel on {platform.machine()}:"
    lock.write_text(lock.read_text().replace(line, " ".join([line, *sorted(packages)])))
    return folder


def inside(tag, program, *arguments):
    return output("podman", "run", "--rm", "--network=none", f"--entrypoint={program}", tag, *arguments)


def compiled(hashes):
    """The packages in sha256sum's output whose wheel is not the index's."""
    wheels = re.findall(r"(\w+)  \./(\w+)-", hashes)
    return {name.lower().replace("_", "-") for sha256, name in wheels if sha256 not in LOCK} - {"torch"}


def wheel_hashes(tag):
    return inside(tag, "cat", "/opt/vllm/share/SHA256SUMS")


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    clone = clone_without_wheels(tmp_path_factory.mktemp("compiling") / "clone", NO_WHEEL - FETCHING)
    build(FILE, f"--tag={TAG}", cwd=clone)
    return clone


def test_it_compiles_what_it_needs_and_leaves_out_the_rest(clone):
    assert compiled(wheel_hashes(TAG)) == NO_WHEEL - FETCHING - OPTIONAL
    assert not {*inside(TAG, "python", "-c", LIST_PACKAGES).split()} & OPTIONAL


@pytest.mark.parametrize("grammars", ["auto", "xgrammar"])
def test_that_image_passes_the_smoke_test(clone, tmp_path, grammars):
    model = support.copy_model(CHAT_MODEL, tmp_path / "model")
    with container(TAG, model, "/mnt/models", *SMALL, f"--structured-outputs-config.backend={grammars}") as (_, url):
        assert "test_json_schema" in smoke(url, tmp_path, SMOKE_CHUNK=CHUNK)[0]


def test_its_prefetched_wheels_build_it_again_with_no_network(clone, tmp_path):
    run("make", "prefetch", f"PREFETCH={tmp_path}", cwd=clone, **BASES[FILE])
    build(FILE, f"--tag={TAG}-offline", cwd=clone, PREFETCH=tmp_path)
    assert wheel_hashes(f"{TAG}-offline") == wheel_hashes(TAG)

    [wheel] = tmp_path.glob("ijson-*.whl")
    wheel.rename(tmp_path / "ijson-1.0-py3-none-any.whl")
    done = build(FILE, "--target=dependencies", cwd=clone, check=False, PREFETCH=tmp_path)
    assert done.returncode, "the layer cache answered for a folder that has changed"
    assert re.search(r"Compiling ijson, .*offered: 1\.0", done.stdout)


def test_the_spyre_image_compiles_too_and_serves_fp8(tmp_path):
    packages, tag = {"msgspec", "psutil"}, "localhost/vllm-spyre:compiled"
    support.build_with_card(tag, cwd=clone_without_wheels(tmp_path / "clone", packages))
    assert compiled(wheel_hashes(tag)) == packages
    served.assert_fp8_answers(tag, tmp_path)


def test_compile_all_is_0_or_1(tmp_path):
    clone = clone_without_wheels(tmp_path / "clone", {"setproctitle"})
    options = ["--target=dependencies", "--no-cache"]  # a cached step prints nothing
    assert "Leaving out setproctitle" in build(FILE, *options, cwd=clone, COMPILE_ALL=0).stdout
    done = build(FILE, *options, cwd=clone, check=False, COMPILE_ALL="no")
    assert done.returncode
    assert "COMPILE_ALL is 'no'. Give 0 or 1." in done.stdout


def test_optional_packages_compile_on_request_and_serve(tmp_path):
    packages, tag = OPTIONAL - OPTIONAL_AND_FETCHING, f"{TAG}-all"
    build(FILE, f"--tag={tag}", cwd=clone_without_wheels(tmp_path / "clone", packages), COMPILE_ALL=1)
    assert compiled(wheel_hashes(tag)) == packages

    # BoringSSL compiles here, but not on Power or Z.
    libraries = inside(tag, "bash", "-c", "ldd /opt/vllm/lib/python*/site-packages/grpc/_cython/cygrpc*.so")
    assert "libssl.so.3 => /" in libraries
    served.assert_a_request_is_traced(tag, tmp_path)

    tekken = tmp_path / "models/images/tekken"
    tekken.mkdir(parents=True)
    folders.mistral_small(tekken)
    assert served.answered(tag, tmp_path / "models") == ["tekken"]
