"""`make test-release`: the build as it goes on Power and Z, where wheels are missing, forced on this processor."""

import platform

from tests.image.support import CHAT_MODEL, CHUNK, ROOT, SMALL, build, container, copy_model, output, run, smoke

TAG = "localhost/vllm-spyre-cpu:compiled"
COMPILED = ["pillow", "psutil"]  # the first links a library that the final image lacks
OPTIONAL = [line for line in (ROOT / "requirements/optional.txt").read_text().splitlines() if line[0] != "#"]
INSIDE = """
import importlib.metadata, io, PIL.Image
PIL.Image.new("RGB", (8, 8)).save(io.BytesIO(), "jpeg")
print(*(package.name.lower().replace("_", "-") for package in importlib.metadata.distributions()))
"""


def test_it_compiles_what_it_needs_leaves_out_the_rest_and_serves(tmp_path):
    run("git", "clone", "--quiet", ROOT, clone := tmp_path / "clone")
    lock, line = clone / "requirements/lock.txt", f"# No wheel on {platform.machine()}:"
    lock.write_text(lock.read_text().replace(line, " ".join([line, *COMPILED, *OPTIONAL])))
    build("Dockerfile.ubi", f"--tag={TAG}", cwd=clone)

    inside = ["podman", "run", "--rm", "--network=none"]
    hashes = output(*inside, "--entrypoint=cat", TAG, "/opt/vllm/share/SHA256SUMS")
    assert all(f"built/{name}-" in hashes for name in COMPILED)
    assert not {*output(*inside, "--entrypoint=python", TAG, "-c", INSIDE).split()} & {*OPTIONAL}
    with container(TAG, copy_model(CHAT_MODEL, tmp_path / "model"), "/mnt/models", *SMALL) as (_, url):
        assert "test_json_schema" in smoke(url, tmp_path, SMOKE_CHUNK=CHUNK)[0]
