"""The version is pyproject.toml's. The container files, the changelog and the manual repeat it."""

import re
import tomllib
from pathlib import Path

from . import Stop

CONTAINER_FILES = ("Dockerfile.ubi", "Containerfile.spyre")


def read(root: Path) -> str:
    return tomllib.loads((root / "pyproject.toml").read_text())["project"]["version"]


def newest_entry(root: Path) -> str:
    return re.findall(r"^## (.*)", (root / "CHANGELOG.md").read_text(), re.MULTILINE)[0].strip()


def require_agreement(root: Path) -> None:
    version = read(root)
    if (entry := newest_entry(root)) != version:
        raise Stop(f"The changelog's newest entry is {entry}, not {version}. Run: make version VERSION=X.Y.Z")
    for name in CONTAINER_FILES:
        if f"ARG VERSION={version}" not in (root / name).read_text().splitlines():
            raise Stop(f"ARG VERSION in {name} is not {version}, as in pyproject.toml.")


def move(root: Path, typed: str) -> None:
    old, new = read(root), typed.strip().lower().removeprefix("v")
    if not re.fullmatch(r"(0|[1-9][0-9]*)(\.(0|[1-9][0-9]*)){2}", new):
        raise Stop(f"Set VERSION= to three numbers, such as 1.2.0. It is {typed!r}.")
    if _numbers(new) <= _numbers(old):
        raise Stop(f"VERSION={new} is not after {old}.")
    if newest_entry(root) != "Unreleased":
        raise Stop("CHANGELOG.md has no entry `## Unreleased` at its top. Write one first.")
    _replace(root / "pyproject.toml", r'^(version = ")[^"]*', new)
    _replace(root / "CHANGELOG.md", r"^(## )Unreleased", new)
    for name in CONTAINER_FILES:
        _replace(root / name, r"^(ARG VERSION=)\S*", new)
    for page in [root / "README.md", *root.glob("docs/*.md")]:
        _replace(page, rf"(/vllm-spyre(?:-cpu)?:|newTag: ){re.escape(old)}\b", new)
    print(f"The version is {new}. Commit that, and run: make release")


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".")]


def _replace(path: Path, pattern: str, version: str) -> None:
    path.write_text(re.sub(pattern, rf"\g<1>{version}", path.read_text(), flags=re.MULTILINE))
