"""Try the carried patches on a candidate's source."""

from dataclasses import dataclass
from pathlib import Path

from . import Stop, run
from .findings import Finding, Level


@dataclass(frozen=True)
class Outcome:
    findings: list[Finding]
    absorbed: list[str]  # from the project's root


def git_apply(source: Path, patch: Path, *options: str) -> str | None:
    """Return git's complaint, if it has one."""
    try:  # inside another repository, git would skip the files without a word
        run("git", "apply", *options, patch, cwd=source, env={"GIT_CEILING_DIRECTORIES": str(source.parent)})
    except Stop as error:
        return str(error)
    return None


def apply(root: Path, source: Path) -> Outcome:
    """Apply those that fit, in the order of the build, and say what became of each."""
    findings, absorbed = [], []
    for patch in sorted(root.glob("patches/*.patch")):
        name = f"patches/{patch.name}"
        if git_apply(source, patch, "--reverse", "--check") is None:
            absorbed.append(name)
            findings.append(Finding(Level.REVIEW, name, "Upstream has absorbed it. `make sync` deletes it."))
        elif (complaint := git_apply(source, patch)) is None:
            findings.append(Finding(Level.NOTE, name, "Still applies."))
        else:
            findings.append(Finding(Level.BREAK, name, "No longer applies.", detail=complaint))
    return Outcome(findings, absorbed)
