"""What a check can find, and the Markdown that reports it."""

from dataclasses import dataclass
from enum import Enum


class Level(Enum):
    BREAK = "Breaks"
    REVIEW = "To review"
    NOTE = "Notes"


@dataclass(frozen=True, order=True)
class Place:
    file: str  # from the project's root
    line: int


@dataclass(frozen=True)
class Finding:
    level: Level
    subject: str
    text: str  # Markdown, on one line
    place: Place | None = None
    detail: str = ""  # a tool's own words


def broken(findings: list[Finding]) -> bool:
    return any(finding.level is Level.BREAK for finding in findings)


def where(places: set[Place]) -> str:
    lines: dict[str, list[str]] = {}
    for place in sorted(places):
        lines.setdefault(place.file, []).append(str(place.line))
    return "<br>".join(f"`{file}:{','.join(numbers)}`" for file, numbers in lines.items())


def rows(findings: list[Finding], level: Level) -> dict[tuple[str, str], set[Place]]:
    """One row for each change, with all the places that it touches."""
    found: dict[tuple[str, str], set[Place]] = {}
    for finding in findings:
        if finding.level is level:
            cell = finding.text.replace("|", r"\|")
            found.setdefault((finding.subject, cell), set()).update([finding.place] if finding.place else [])
    return found


def markdown(title: str, findings: list[Finding], places: int) -> str:
    breaks = len(rows(findings, Level.BREAK))
    verdict = f"**Fails**, with {breaks} break{'s' * (breaks > 1)}." if breaks else "**Passes**."
    parts = [f"## {title}", f"{verdict} Compared: the {places} lines of the plugin that use vLLM."]
    for level in Level:
        if found := rows(findings, level):
            lines = [f"| `{what}` | {text} | {where(at)} |" for (what, text), at in found.items()]
            parts += [f"### {level.value}", "\n".join(["| What | Change | Where |", "|---|---|---|", *lines])]
        for finding in findings:
            if finding.level is level and finding.detail:
                parts += [f"`{finding.subject}`:", "\n".join(f"    {line}" for line in finding.detail.splitlines())]
    return "\n\n".join(parts) + "\n"
