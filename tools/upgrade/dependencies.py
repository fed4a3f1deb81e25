"""How a candidate fits with ibm-fms, fms-model-optimizer, our overrides and our torch."""

import sys
import tempfile
from collections.abc import Iterator
from importlib.metadata import distribution, distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from . import Stop, stage
from .findings import Finding, Level
from .requirements import declared, listed, states
from .stage import LOCK, OVERRIDES, Stage


def conflicts(staged: Stage) -> Iterator[Finding]:
    """Ranges that cannot both hold: one of vLLM's, and one of a package that runtime.in pins."""
    wanted = listed(staged.candidate.folder / "requirements/common.txt")
    overridden = listed(staged.folder / OVERRIDES)
    for package, line in listed(staged.folder / "requirements/runtime.in").items():
        if "==" not in line:
            continue
        for name, theirs in declared(distribution(package), Requirement(line).extras).items():
            if (
                name in wanted
                and (Requirement(theirs).specifier & Requirement(wanted[name]).specifier).is_unsatisfiable()
            ):
                text = f"vLLM needs `{wanted[name]}`, and {package} needs `{theirs}`."
                if name in overridden:
                    yield Finding(Level.NOTE, name, f"{text} Overridden as `{overridden[name]}`.")
                else:
                    yield Finding(Level.BREAK, name, f"{text} No override settles it.")


def idle_overrides(staged: Stage) -> Iterator[Finding]:
    """Overrides without which the lock still resolves."""
    lines = (staged.folder / OVERRIDES).read_text().splitlines(keepends=True)
    for name, override in listed(staged.folder / OVERRIDES).items():
        others = "".join(line for line in lines if not states(line, override))
        with tempfile.TemporaryDirectory() as work:
            try:
                stage.create(staged.folder, staged.candidate, others, Path(work)).lock()
            except Stop:
                continue
        yield Finding(
            Level.REVIEW, name, f"The override `{override}` is no longer needed: the lock resolves without it."
        )


def lock_changes(root: Path, staged: Stage) -> Iterator[Finding]:
    old, new = ({line.split()[0] for line in stage.locked(folder / LOCK)} for folder in (root, staged.folder))
    for verb, entries in (("Drops", old - new), ("Takes", new - old)):
        if entries:
            yield Finding(Level.NOTE, LOCK, f"{verb} {', '.join(f'`{entry}`' for entry in sorted(entries))}.")


def floor(allowed: SpecifierSet) -> Version:
    bounds = [Version(part.version.removesuffix(".*")) for part in allowed if part.operator in (">=", ">", "==", "~=")]
    return max(bounds, default=Version("0"))


def torch_floor(staged: Stage, overlay: Path, torch: str) -> Iterator[Finding]:
    """torch is outside the lock, so no resolver has checked it."""
    packages = {package.name: package for package in reversed([*distributions(path=[str(overlay), *sys.path])])}
    ranges = {
        name: Requirement(needs["torch"]).specifier
        for name, package in sorted(packages.items())
        if "torch" in (needs := declared(package))
    }
    for name, allowed in ranges.items():
        if not allowed.contains(torch):
            yield Finding(Level.BREAK, "torch", f"{name} needs `torch{allowed}`, and we pin {torch}.")
    text = f"We pin {torch}."
    if ranges:
        highest = max(ranges, key=lambda name: floor(ranges[name]))
        text += f" The highest declared floor is {floor(ranges[highest])}, from {highest}."
    if upstream := listed(staged.candidate.folder / "requirements/cpu.txt").get("torch"):
        text += f" Upstream builds and tests with `{upstream}`."
    yield Finding(Level.NOTE, "torch", text)
