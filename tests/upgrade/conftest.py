"""A miniature project and a miniature vLLM, so that the real tools run with no network."""

import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session")
def write():
    def write(folder, files):
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        return folder

    return write


@pytest.fixture(scope="session")
def commit():
    def commit(folder):
        git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for words in (["init", "-qb", "main"], ["add", "."], ["commit", "-qm", "test", "--no-gpg-sign"]):
            subprocess.run([*git, *words], check=True, capture_output=True)
        return folder

    return commit


@pytest.fixture(scope="session")
def copy_tools():
    def copy_tools(folder):
        shutil.copytree(ROOT / "tools", folder / "tools", ignore=shutil.ignore_patterns("__pycache__"))
        return folder

    return copy_tools


@pytest.fixture(scope="session")
def patch():
    def patch(file, old, new):
        return f"Why this is carried.\n\n--- a/{file}\n+++ b/{file}\n@@ -1 +1 @@\n-{old}\n+{new}\n"

    return patch
