"""`make upstream-check` and `make sync`, from the command line, against a folder of miniature releases."""

import hashlib
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

SETUP = """
import os, setuptools
packages = setuptools.find_namespace_packages(include=["vllm*"])
setuptools.setup(name="vllm", version=os.environ["VLLM_VERSION_OVERRIDE"], packages=packages)
"""
CORE = "def hook(): ...\n"
RELEASES = {  # the requirement, the first line of fix.py, and core.py
    "1.0.0": ("shared >= 2, < 3", "BUG = 1", CORE),
    "1.1.0": ("shared >= 2, < 4", "BUG = 1", CORE),
    "1.2.0": ("shared >= 1, < 2", "BUG = 0", CORE),
    "1.3.0": ("shared >= 2, < 4", "BUG = 2", ""),
}


def vllm_files(requirement, fix, core):
    serving = ("entrypoints/cli/serve", "v1/engine/core", "v1/executor/multiproc_executor", "__init__")
    return {f"vllm/{module}.py": "" for module in serving} | {
        "vllm/core.py": core,
        "vllm/fix.py": fix + "\n",
        "requirements/common.txt": requirement + "  # a reason\n",
        "requirements/cpu.txt": f"-r common.txt\ntorch=={'2.12.0' if requirement.endswith('3') else '9.0'}\n",
        "setup.py": SETUP,
    }


def metadata(name, version, requires=None):
    text = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n" + f"Requires-Dist: {requires}\n" * bool(
        requires
    )
    info = f"{name}-{version}.dist-info"
    wheel = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    return {f"{info}/METADATA": text, f"{info}/WHEEL": wheel, f"{info}/RECORD": ""}


@pytest.fixture(scope="module")
def index(tmp_path_factory, write):
    folder = tmp_path_factory.mktemp("index")
    for version, release in RELEASES.items():
        tree = write(tmp_path_factory.mktemp("release"), vllm_files(*release))
        with tarfile.open(folder / f"vllm-{version}.tar.gz", "w:gz") as archive:
            archive.add(tree, f"vllm-{version}")
    for package in (("shared", "1"), ("shared", "2"), ("shared", "3"), ("capped", "1", "shared<2")):
        with zipfile.ZipFile(folder / f"{package[0]}-{package[1]}-py3-none-any.whl", "w") as wheel:
            for name, text in metadata(*package).items():
                wheel.writestr(name, text)
    return folder


class Project:
    def __init__(self, root, env):
        self.root, self.env = root, env

    def run(self, *words):
        return subprocess.run(words, cwd=self.root, env=self.env, capture_output=True, text=True)

    def make(self, *words):
        return self.run("make", "--no-print-directory", *words)

    def changed(self):
        return self.run("git", "status", "--porcelain").stdout.splitlines()


@pytest.fixture
def project(tmp_path, index, write, commit, copy_tools, patch):
    sha256 = hashlib.sha256((index / "vllm-1.1.0.tar.gz").read_bytes()).hexdigest()
    pin = f"VLLM_VERSION=1.1.0\nVLLM_SHA256={sha256}\n"
    files = {
        ".gitignore": "artifacts\n__pycache__\n",
        "Makefile": f"BIN := {Path(sys.executable).parent}\ninstall:\ninclude tools/upgrade.mk\n",
        "Dockerfile.ubi": "".join(f"ARG {line}\n" for line in pin.split()),
        "README.md": "Built on vLLM 1.1.0.\n",
        "docs/build.md": "vLLM 1.1.0 keeps a torch if that is 2.11 to 2.13.\n",
        "container/base_torch.py": "FLOOR, CEILING = (2, 11), (2, 13)\n",
        "requirements/vllm.txt": f"vllm==1.1.0 --hash=sha256:{sha256}\n",
        "pyproject.toml": '[project]\ndependencies = ["vllm>=1.0.0,<1.2"]\n',
        "patches/0001-fix.patch": patch("vllm/fix.py", "BUG = 1", "BUG = 0"),
        "requirements/pins.env": pin + "VLLM_LOWER_BOUND=1.0.0\nTORCH_VERSION=2.13.0\n",
        "requirements/runtime.in": "capped==1\n",
        "requirements/overrides.txt": "# A reason.\nshared>=2,<4\n",
        "vllm_spyre/adapter/engine.py": "from vllm.core import hook\n",
    }
    empty = [f"requirements/{name}" for name in ("build.in", "dev.in", "excludes.txt", "lock.txt")]
    empty += ["vllm_spyre/__init__.py", "vllm_spyre/adapter/__init__.py", "vllm_spyre/adapter/shims/releases.py"]
    root = copy_tools(write(tmp_path / "project", files | dict.fromkeys(empty, "")))
    installed = vllm_files(*RELEASES["1.1.0"]) | metadata("vllm", "1.1.0", "shared<4,>=2")
    site = write(tmp_path / "site", installed | metadata("capped", "1", "shared<2"))
    write(tmp_path, {"uv.toml": f'no-index = true\nfind-links = ["{index}"]\n'})
    env = {name: value for name, value in os.environ.items() if not name.startswith(("MAKE", "ARTIFACT", "UV_"))}
    env |= {"PYTHONPATH": str(site), "UV_CONFIG_FILE": str(tmp_path / "uv.toml"), "UV_OFFLINE": "1"}
    project = Project(root, env | {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(index)})
    assert project.run(sys.executable, "tools/lock.py", site).stderr == ""
    commit(root)
    return project


def test_a_round_trip_leaves_no_diff(project, write):
    down = project.make("sync", "VLLM= v1.0 ")
    assert down.returncode == 0, down.stdout + down.stderr
    assert "# Move vLLM from 1.1.0 to 1.0.0" in (project.root / "artifacts/pull-request.md").read_text()
    assert "capped needs `shared<2`. Overridden as `shared>=2,<3`" in down.stdout
    assert "no longer needed" not in down.stdout
    for name, words in {
        "README.md": "vLLM 1.0.0.",
        "docs/build.md": "vLLM 1.0.0 keeps a torch if that is 2.11 to 2.12.",
        "container/base_torch.py": "(2, 11), (2, 12)",
        "requirements/vllm.txt": "vllm==1.0.0 --hash",
        "Dockerfile.ubi": "ARG VLLM_VERSION=1.0.0",
        "pyproject.toml": "vllm>=1.0.0,<1.1",
        "requirements/lock.txt": "shared==2",
    }.items():
        assert words in (project.root / name).read_text()
    write(Path(project.env["PYTHONPATH"]), metadata("vllm", "1.1.0", "shared<3,>=2"))  # as `make install` would
    assert project.make("sync", "VLLM=1.1.0").returncode == 0
    assert project.changed() == []


def test_sync_deletes_an_absorbed_patch_and_names_an_idle_override(project):
    done = project.make("sync", "VLLM=1.2.0", "LOWER=1.1.0")
    assert done.returncode == 0, done.stdout + done.stderr
    assert " D patches/0001-fix.patch" in project.changed()
    assert "`patches/0001-fix.patch` (deleted: upstream has absorbed it)" in done.stdout
    assert "The override `shared>=1,<2` is no longer needed" in done.stdout
    assert "vllm>=1.1.0,<1.3" in (project.root / "pyproject.toml").read_text()


def test_a_failed_sync_reports_every_break_and_changes_nothing(project):
    done = project.make("sync", "VLLM=1.3.0")
    assert done.returncode != 0
    assert "| `vllm.core.hook` | Gone. | `vllm_spyre/adapter/engine.py:1` |" in done.stdout
    assert "| `patches/0001-fix.patch` | No longer applies." in done.stdout
    assert project.changed() == []


def test_a_git_ref_with_a_conflict_fails(project, tmp_path, write, commit):
    upstream = commit(write(tmp_path / "upstream", vllm_files(*RELEASES["1.1.0"])))
    (project.root / "requirements/overrides.txt").write_text("")
    done = project.make("upstream-check", "VLLM=main", f"REPO={upstream}")
    assert done.returncode != 0
    assert "vLLM needs `shared>=2,<4`, and capped needs `shared<2`. No override settles it." in done.stdout
    assert "Does not resolve" in done.stdout


def test_a_folder_that_needs_a_newer_torch_fails_and_is_left_alone(project, tmp_path, write):
    files = vllm_files(*RELEASES["1.1.0"]) | {"vllm/v1/engine/core.py": "raise ImportError('needs a newer torch')\n"}
    shutil.rmtree(project.root / ".git")  # as in the image of the periodic jobs
    folder = write(tmp_path / "a folder", files | {"requirements/cpu.txt": "torch==9.1\n"})
    done = project.make("upstream-check", f"VLLM={folder}")
    assert done.returncode != 0
    assert "| `vllm.v1.engine.core` | Does not import on torch 2.13.0." in done.stdout
    assert "Upstream builds and tests with `torch==9.1`" in done.stdout
    assert (folder / "vllm/fix.py").read_text() == "BUG = 1\n"


@pytest.mark.parametrize("text", ["", "$(shell touch made)", '"; touch made; "', "`touch made`", "--help", "./nowhere"])
def test_other_input_stays_text(project, text):
    done = project.make("upstream-check", f"VLLM={text}")
    assert done.returncode != 0
    assert f"VLLM={text!r} is not a version" in done.stderr
    assert project.changed() == []


def test_the_pinned_archive_must_have_the_pinned_hash(project):
    pins = project.root / "requirements/pins.env"
    pins.write_text(pins.read_text().replace("SHA256=", "SHA256=0"))
    assert "is pinned" in project.make("upstream-check", "VLLM=1.1.0").stderr


def test_the_build_applies_a_patch_and_names_one_that_does_not_fit(project, tmp_path, write):
    def build(version):
        source = write(project.root / "artifacts" / version, vllm_files(*RELEASES[version]))  # inside a repository
        return project.run(
            "env", f"PYTHON={sys.executable}", "tools/install.sh", "vllm-wheel", source, tmp_path / version
        )

    assert build("1.1.0").returncode == 0
    with zipfile.ZipFile(next(tmp_path.glob("1.1.0/*.whl"))) as wheel:
        assert wheel.read("vllm/fix.py") == b"BUG = 0\n"
    failed = build("1.3.0")
    assert failed.returncode != 0
    assert "patches/0001-fix.patch does not apply" in failed.stderr
    assert not (tmp_path / "1.3.0").exists()
