"""Findings as Markdown, fit for a pull request."""

from .findings import Finding, Level, Place


def cell(text: str) -> str:
    return text.replace("|", r"\|")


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
            found.setdefault((finding.subject, finding.text), set()).update([finding.place] if finding.place else [])
    return found


def markdown(title: str, findings: list[Finding], places: int) -> str:
    breaks = len(rows(findings, Level.BREAK))
    verdict = f"**Fails**, with {breaks} break{'s' * (breaks > 1)}." if breaks else "**Passes**."
    parts = [f"## {title}", f"{verdict} Compared: the {places} lines of the plugin that use vLLM."]
    for level in Level:
        if found := rows(findings, level):
            lines = [f"| `{what}` | {cell(text)} | {where(at)} |" for (what, text), at in found.items()]
            parts += [f"### {level.value}", "\n".join(["| What | Change | Where |", "|---|---|---|", *lines])]
        for finding in findings:
            if finding.level is level and finding.detail:
                parts += [f"`{finding.subject}`:", "\n".join(f"    {line}" for line in finding.detail.splitlines())]
    return "\n\n".join(parts) + "\n"
