"""What a check can find, and how much it matters."""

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
