"""Follow upstream vLLM: `make upstream-check`, `make sync` and `make test-compat`. See docs/upgrading.md."""

import os
import subprocess
import sys
from pathlib import Path


class Stop(Exception):
    """The work cannot go on; the message says why."""


def say(text: str) -> None:
    """Progress goes to stderr, so that stdout is the report alone."""
    print(text, file=sys.stderr, flush=True)


def run(*command: str | Path, cwd: Path | None = None, env: dict[str, str] | None = None) -> str:
    """Return the command's output, or stop with the end of its complaint."""
    done = subprocess.run(command, cwd=cwd, env={**os.environ, **(env or {})}, capture_output=True, text=True)
    if done.returncode:
        raise Stop("\n".join((done.stderr or done.stdout).strip().splitlines()[-20:]))
    return done.stdout


def failure(*command: str | Path, cwd: Path | None = None, env: dict[str, str] | None = None) -> str | None:
    """Return the command's complaint, or None if it succeeds."""
    try:
        run(*command, cwd=cwd, env=env)
    except Stop as error:
        return str(error)
    return None
