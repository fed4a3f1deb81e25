"""`make version` and `make release`. They need only Python's own library."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


class Stop(Exception):
    """A fault that one line explains."""


def run(*words: str | Path, **env: str) -> None:
    if subprocess.run(words, cwd=ROOT, env=os.environ | env).returncode:
        raise Stop(f"{words[0]} {words[1]} failed.")


def output(*words: str | Path, **env: str) -> str:
    done = subprocess.run(words, cwd=ROOT, env=os.environ | env, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        raise Stop(f"{words[0]} {words[1]} failed.")
    return done.stdout
