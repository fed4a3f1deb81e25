"""`make test-install`: the last commit, installed as users do it, with vLLM's published wheel and its CUDA torch."""

import shutil
import sys

import pytest

from tests.image.support import CHAT_MODEL, CHUNK, ROOT, SMALL, run, serving, smoke


@pytest.fixture
def scratch(tmp_path):
    yield tmp_path
    # An environment takes about 10 GB, and pytest would keep it.
    shutil.rmtree(tmp_path / "venv", ignore_errors=True)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_serves_from_a_new_environment(source, scratch):
    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", f"--wheel-dir={scratch}", requirement)
        [requirement] = scratch.glob("*.whl")
    run(sys.executable, "-m", "venv", scratch / "venv")
    run(scratch / "venv/bin/pip", "install", "--no-compile", "--ignore-requires-python", requirement, cwd=scratch)
    with serving([scratch / "venv/bin/vllm-spyre", "serve", CHAT_MODEL, *SMALL], cwd=scratch) as url:
        assert "test_chat" in smoke(url, scratch, SMOKE_BACKEND="eager", SMOKE_CHUNK=CHUNK)[0]
