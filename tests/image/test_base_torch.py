"""The Spyre image's choice of torch, on stand-in packages in a real environment that sees a base's."""

import subprocess
import venv
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "container/base_torch.py"


def put(folder, name, version="1"):
    (folder / f"{name}-{version}.dist-info").mkdir()
    (folder / f"{name}-{version}.dist-info/METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    (folder / f"{name}.py").touch()


class Image:
    def __init__(self, folder):
        venv.create(folder / "venv", symlinks=True)
        self.python, self.base = folder / "venv/bin/python", folder / "base"
        [self.ours] = folder.glob("venv/lib/python*/site-packages")
        self.base.mkdir()
        (self.ours / "base.pth").write_text(str(self.base))

    def run(self, action):
        return subprocess.run([self.python, "-I", SCRIPT, action], capture_output=True, text=True)


@pytest.fixture
def image(tmp_path):
    image = Image(tmp_path)
    put(image.base, "torch_sendnn")
    return image


@pytest.mark.parametrize("version", ["2.11.0+cpu", "2.13.1"])
def test_a_torch_that_fits_is_kept(image, version):
    put(image.base, "torch", version)
    chosen = image.run("choose")
    assert (chosen.returncode, chosen.stdout) == (0, "") and version in chosen.stderr
    assert image.run("check").returncode == 0
    put(image.ours, "torch", "2.12.0")
    assert "torch was replaced" in image.run("check").stderr


@pytest.mark.parametrize("version", ["2.7.1", "2.10.0+cpu", "2.14.0", None])
def test_any_other_gives_way_to_ibms(image, version):
    if version:
        put(image.base, "torch", version)
    chosen = image.run("choose")
    assert chosen.stdout == "2.11.0\n" and (version or "no torch") in chosen.stderr
    assert image.run("check").returncode == 1
    put(image.ours, "torch", "2.11.0+cpu")
    assert image.run("check").returncode == 0


@pytest.mark.parametrize("action", ["choose", "check"])
def test_a_base_without_the_runtime_is_refused(image, action):
    (image.base / "torch_sendnn.py").unlink()
    done = image.run(action)
    assert done.returncode and "has no torch_sendnn" in done.stderr
