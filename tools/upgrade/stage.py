"""A scratch copy of the lock and the install steps, moved to a candidate. The checkout is never written to."""

import re
import shutil
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from . import pins, run
from .source import Candidate

LOCK, OVERRIDES = "requirements/lock.txt", "requirements/overrides.txt"
UV_INSTALL = (sys.executable, "-m", "uv", "pip", "install", "--quiet", "--no-deps")


@dataclass(frozen=True)
class Stage:
    folder: Path
    candidate: Candidate

    def step(self, *words: str | Path, python: str | Path = sys.executable) -> None:
        env = {"PYTHON": str(python), "PINS": str(self.folder / pins.FILE)}
        run(self.folder / "tools/install.sh", *words, env=env)

    def lock(self) -> None:
        run(sys.executable, self.folder / "tools/lock.py", self.candidate.folder)

    def wheel(self) -> Path:
        """The stage has no patches: the candidate's source is built as it stands."""
        self.step("vllm-wheel", self.candidate.folder, self.folder / "wheel")
        return next(self.folder.glob("wheel/vllm-*.whl"))


def last_lock(root: Path, version: str) -> str:
    """The lock last committed for this version, so that going back restores what was tested. Else the current one."""
    if version != pins.read(root).version:
        for commit in run("git", "log", "--format=%H", "--", pins.FILE, LOCK, cwd=root).split():
            if f"VLLM_VERSION={version}" in run("git", "show", f"{commit}:{pins.FILE}", cwd=root).splitlines():
                return run("git", "show", f"{commit}:{LOCK}", cwd=root)
    return (root / LOCK).read_text()


def locked(lock: Path) -> dict[str, str]:
    """Each entry of a lock, hashes included, by its first line."""
    entries = re.findall(r"^\w.*\n(?: +--hash.*\n)*", lock.read_text(), re.MULTILINE)
    return {entry.splitlines()[0].rstrip(" \\"): entry for entry in entries}


def create(root: Path, candidate: Candidate, overrides: str, folder: Path) -> Stage:
    for name in ("requirements", "tools"):
        shutil.copytree(root / name, folder / name)
    moved = replace(pins.read(root), version=candidate.version, sha256=candidate.sha256)
    (folder / pins.FILE).write_text(pins.assigned((root / pins.FILE).read_text(), moved))
    (folder / LOCK).write_text(last_lock(root, candidate.version))
    (folder / OVERRIDES).write_text(overrides)
    return Stage(folder, candidate)
