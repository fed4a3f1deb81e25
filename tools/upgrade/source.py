"""Fetch a candidate vLLM: a release, a git ref or a folder. Try the carried patches on it."""

import hashlib
import re
import shutil
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from . import Stop, failure, run, say
from .pins import Pins, next_minor
from .report import Finding, Level

UPSTREAM = "https://github.com/vllm-project/vllm.git"
ABSORBED = "Upstream has absorbed it. `make sync` deletes it."


@dataclass(frozen=True)
class Candidate:
    label: str
    version: str
    folder: Path  # our own copy of the source
    sha256: str = ""  # of a release's archive


def release(text: str) -> str | None:
    """The version that the text names, in its usual form."""
    match = re.fullmatch(r"v?(\d+\.\d+)(\.\d+)?((?:rc|\.post|\.)\d+)?", text.strip(), re.IGNORECASE)
    return str(Version(match[1] + (match[2] or ".0") + (match[3] or ""))) if match else None


def download(version: str, pins: Pins, work: Path) -> Candidate:
    say(f"Fetching the source of vLLM {version}")
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--no-binary=vllm", "--no-build-isolation"]
    # pip reads the archive's metadata, and that needs the settings of tools/install.sh.
    settings = {"VLLM_TARGET_DEVICE": "empty", "VLLM_VERSION_OVERRIDE": version}
    try:
        run(*pip, f"--dest={work}", f"vllm=={version}", env=settings)
    except Stop as error:
        raise Stop(f"Could not fetch the source of vLLM {version}:\n{error}") from None
    archive = work / f"vllm-{version}.tar.gz"
    sha256 = hashlib.sha256(archive.read_bytes()).hexdigest()
    if version == pins.version and sha256 != pins.sha256:
        raise Stop(f"The archive of vLLM {version} has the hash {sha256}, but {pins.sha256} is pinned.")
    with tarfile.open(archive) as tar:
        tar.extractall(work, filter="data")
    return Candidate(version, version, work / f"vllm-{version}", sha256)


def unreleased(label: str, folder: Path, pins: Pins) -> Candidate:
    """An unpacked archive states its version. Any other tree counts as the release after the pin."""
    if not (folder / "requirements/common.txt").is_file():
        raise Stop(f"{label} is not a vLLM source tree: it has no requirements/common.txt.")
    stated = re.search(r"^Version: (\S+)", info.read_text(), re.M) if (info := folder / "PKG-INFO").exists() else None
    return Candidate(label, Version(stated[1]).public if stated else f"{next_minor(pins.version)}.0.dev0", folder)


def clone(ref: str, repository: str, folder: Path) -> str:
    say(f"Fetching {ref} from {repository}")
    run("git", "init", "--quiet", folder)
    git = ["git", f"--git-dir={folder}/.git", f"--work-tree={folder}"]  # not -C: the repository may be a relative path
    try:
        run(*git, "fetch", "--quiet", "--depth=1", "--", repository, ref, env={"GIT_TERMINAL_PROMPT": "0"})
    except Stop as error:
        raise Stop(f"{ref!r} is no version or folder, and fetching it as a git ref failed:\n{error}") from None
    run(*git, "checkout", "--quiet", "FETCH_HEAD")
    return run(*git, "rev-parse", "--short=10", "HEAD").strip()


def fetch(text: str, repository: str, pins: Pins, work: Path) -> Candidate:
    text, folder = text.strip(), work / "source"
    if version := release(text):
        return download(version, pins, work)
    if text and (given := Path(text).expanduser()).is_dir():
        candidate = unreleased(f"in {given.resolve().name}", given, pins)
        # A copy, since the patches and the build write to the tree.
        shutil.copytree(given, folder, symlinks=True, ignore=shutil.ignore_patterns(".git", ".venv*", "__pycache__"))
        return Candidate(candidate.label, candidate.version, folder)
    if re.fullmatch(r"\w[\w./-]*", text):
        return unreleased(f"{text} ({clone(text, repository, folder)})", folder, pins)
    raise Stop(f"VLLM={text!r} is not a version, a git ref or a folder that exists.")


def apply_patches(root: Path, source: Path) -> list[Finding]:
    """Apply those that fit, in the order of the build, and say what became of each."""
    ceiling = {"GIT_CEILING_DIRECTORIES": str(source.parent)}  # inside another repository, git would skip the files
    findings = []
    for patch in sorted(root.glob("patches/*.patch")):
        name = f"patches/{patch.name}"
        if failure("git", "apply", "--reverse", "--check", patch, cwd=source, env=ceiling) is None:
            findings.append(Finding(Level.REVIEW, name, ABSORBED))
        elif (complaint := failure("git", "apply", patch, cwd=source, env=ceiling)) is None:
            findings.append(Finding(Level.NOTE, name, "Still applies."))
        else:
            findings.append(Finding(Level.BREAK, name, "No longer applies.", detail=complaint))
    return findings
