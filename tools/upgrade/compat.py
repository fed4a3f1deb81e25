"""Build each end of the version window in an environment of its own, and test the plugin there."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import Failed
from benchmarks.commands import Command
from benchmarks.process import running
from benchmarks.suites import SMOLLM

from . import Stop, pins, run, say, source, stage
from .report import Level
from .stage import LOCK, UV_INSTALL

TESTS = ("tests/adapter", "tests/device/models/test_fp8.py")  # run on each release, before the smoke test


def build(root: Path, version: str, venv: Path) -> None:
    pinned, python = pins.read(root), venv / "bin/python"
    with tempfile.TemporaryDirectory() as work:
        candidate = source.download(version, pinned, Path(work))
        staged = stage.create(root, candidate, Path(work, "stage"))
        if version != pinned.version:  # the patches and the lock belong to the pin
            staged.lock()
        else:
            for patch in source.apply_patches(root, candidate.folder):
                if patch.level is not Level.NOTE:
                    raise Stop(f"{patch.subject} does not apply to vLLM {version}")
        say(f"Building {venv}")
        run(sys.executable, "-m", "venv", "--clear", venv)
        run(*UV_INSTALL, f"--python={python}", "--require-hashes", f"--requirement={staged.folder / LOCK}")
        staged.step("torch", python=python)
        run(*UV_INSTALL, f"--python={python}", "--no-build-isolation", staged.wheel(), "--editable", root)


def pytest(root: Path, venv: Path, *tests: str, **env: str) -> bool:
    env = {**os.environ, **env, "PATH": f"{venv / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    return subprocess.run([venv / "bin/python", "-m", "pytest", "-q", *tests], cwd=root, env=env).returncode == 0


def serves(root: Path, venv: Path, port: int, logs: Path) -> bool:
    log = logs / f"compat-{venv.name}.log"
    say(f"Serving {SMOLLM}; the log is {log}")
    with running(Command([str(venv / "bin/vllm-spyre"), "serve", SMOLLM], {}), port, log):
        results = str(logs.resolve() / f"compat-{venv.name}")  # or one version's JUnit file would replace the other's
        return pytest(root, venv, "tests/smoke", SMOKE_URL=f"http://127.0.0.1:{port}", ARTIFACT_DIR=results)


def passes(root: Path, version: str, port: int, logs: Path) -> bool:
    venv = root / ".venv-compat" / version
    try:
        build(root, version, venv)
        return all([pytest(root, venv, *TESTS), serves(root, venv, port, logs)])  # a failure does not skip the rest
    except (Stop, Failed) as error:
        say(str(error))
        return False
