"""Read requirement files and package metadata, and keep our overrides in step with vLLM."""

from importlib.metadata import Distribution, distribution
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from .stage import OVERRIDES


def bare(line: str) -> str:
    return line.partition("#")[0].strip()


def listed(path: Path) -> dict[str, str]:
    """The lines of a requirements file that hold on this machine, by package."""
    lines = [bare(line) for line in path.read_text().splitlines()]
    return applicable([line for line in lines if line and not line.startswith("-")])


def declared(package: Distribution, extras: set[str] | None = None) -> dict[str, str]:
    return applicable(package.requires or [], extras)


def applicable(lines: list[str], extras: set[str] | None = None) -> dict[str, str]:
    found = {}
    for line in lines:
        wanted = Requirement(line)
        if not wanted.marker or any(wanted.marker.evaluate({"extra": extra}) for extra in extras or {""}):
            found[str(canonicalize_name(wanted.name))] = line.partition(";")[0].replace(" ", "")
    return found


def overrides_for(root: Path, source: Path) -> str:
    """overrides.txt for another vLLM: an override that repeats the installed vLLM's range takes the new range."""
    pinned, wanted = declared(distribution("vllm")), listed(source / "requirements/common.txt")
    lines = (root / OVERRIDES).read_text().splitlines(keepends=True)
    for name, override in listed(root / OVERRIDES).items():
        if name in pinned and name in wanted and Requirement(override).specifier == Requirement(pinned[name]).specifier:
            lines = [line.replace(bare(line), wanted[name]) if states(line, override) else line for line in lines]
    return "".join(lines)


def states(line: str, requirement: str) -> bool:
    return bare(line).replace(" ", "") == requirement
