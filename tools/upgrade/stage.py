"""A scratch copy of the lock and the install steps, moved to a candidate. The checkout is never written to."""

import re
import shutil
import sys
from dataclasses import dataclass, replace
from importlib.metadata import Distribution, distribution
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from . import pins, run
from .source import Candidate

LOCK, OVERRIDES = "requirements/lock.txt", "requirements/overrides.txt"
UV_INSTALL = (sys.executable, "-m", "uv", "pip", "install", "--quiet", "--no-deps")


@dataclass(frozen=True)
class Stage:
    folder: Path
    candidate: Candidate

    @property
    def overlay(self) -> Path:
        """Where the check installs the candidate."""
        return self.folder / "overlay"

    def step(self, *words: str | Path, python: str | Path = sys.executable) -> None:
        env = {"PYTHON": str(python), "PINS": str(self.folder / pins.FILE)}
        run(self.folder / "tools/install.sh", *words, env=env)

    def lock(self) -> None:
        run(sys.executable, self.folder / "tools/lock.py", self.candidate.folder)

    def wheel(self) -> Path:
        """The stage has no patches: the candidate's source is built as it stands."""
        self.step("vllm-wheel", self.candidate.folder, self.folder / "wheel")
        return next(self.folder.glob("wheel/vllm-*.whl"))

    def edits(self, root: Path) -> dict[str, str]:
        """The lock and the overrides, where they differ from the checkout's."""
        texts = {name: (self.folder / name).read_text() for name in (LOCK, OVERRIDES)}
        return {name: text for name, text in texts.items() if text != (root / name).read_text()}


def last_lock(root: Path, version: str) -> str:
    """The lock last committed for this version, so that going back restores what was tested. Else the current one."""
    if version != pins.read(root).version and (root / ".git").exists():  # a CI image has no history
        for commit in run("git", "log", "--format=%H", "--", pins.FILE, LOCK, cwd=root).split():
            if f"VLLM_VERSION={version}" in run("git", "show", f"{commit}:{pins.FILE}", cwd=root).splitlines():
                return run("git", "show", f"{commit}:{LOCK}", cwd=root)
    return (root / LOCK).read_text()


def locked(lock: Path) -> dict[str, str]:
    """Each entry of a lock, hashes included, by its first line."""
    entries = re.findall(r"^\w.*\n(?: +--hash.*\n)*", lock.read_text(), re.MULTILINE)
    return {entry.splitlines()[0].rstrip(" \\"): entry for entry in entries}


def applicable(lines: list[str], extras: set[str] | None = None) -> dict[str, str]:
    """The requirements that hold on this machine, by package."""
    found = {}
    for line in lines:
        wanted = Requirement(line)
        if not wanted.marker or any(wanted.marker.evaluate({"extra": extra}) for extra in extras or {""}):
            found[str(canonicalize_name(wanted.name))] = line.partition(";")[0].replace(" ", "")
    return found


def listed(path: Path) -> dict[str, str]:
    lines = [bare(line) for line in path.read_text().splitlines()]
    return applicable([line for line in lines if line and not line.startswith("-")])


def declared(package: Distribution, extras: set[str] | None = None) -> dict[str, str]:
    return applicable(package.requires or [], extras)


def bare(line: str) -> str:
    return line.partition("#")[0].strip()


def replaced(text: str, old: str, new: str) -> str:
    """A requirements file with one requirement replaced, however it was spaced. Comments stay."""
    lines = text.splitlines(keepends=True)
    return "".join(line.replace(bare(line), new) if bare(line).replace(" ", "") == old else line for line in lines)


def overrides_for(root: Path, source: Path) -> str:
    """overrides.txt for another vLLM: an override that repeats the installed vLLM's range takes the new range."""
    pinned, wanted = declared(distribution("vllm")), listed(source / "requirements/common.txt")
    text = (root / OVERRIDES).read_text()
    for name, override in listed(root / OVERRIDES).items():
        if name in pinned and name in wanted and Requirement(override).specifier == Requirement(pinned[name]).specifier:
            text = replaced(text, override, wanted[name])
    return text


def create(root: Path, candidate: Candidate, folder: Path) -> Stage:
    for name in ("requirements", "tools"):
        shutil.copytree(root / name, folder / name)
    moved = replace(pins.read(root), version=candidate.version, sha256=candidate.sha256)
    (folder / pins.FILE).write_text(pins.assigned((root / pins.FILE).read_text(), moved))
    (folder / LOCK).write_text(last_lock(root, candidate.version))
    (folder / OVERRIDES).write_text(overrides_for(root, candidate.folder))
    return Stage(folder, candidate)
