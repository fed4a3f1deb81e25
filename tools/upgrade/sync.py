"""Move the pin, and all that follows it, to a release that passed the check."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from . import Stop, pins
from .check import Result
from .pins import Pins
from .stage import LOCK, OVERRIDES

Edits = Mapping[str, str | None]  # by path from the root; None deletes


def lower_bound(old: Pins, version: str, asked: str | None) -> str:
    if asked and Version(asked) > Version(version):
        raise Stop(f"The lower bound {asked} is above the pin {version}.")
    return asked or min(old.lower_bound, version, key=Version)


def plan(root: Path, result: Result, lower: str) -> tuple[Pins, Edits]:
    candidate = result.stage.candidate
    new = replace(pins.read(root), version=candidate.version, sha256=candidate.sha256, lower_bound=lower)
    staged = {name: (result.stage.folder / name).read_text() for name in (LOCK, OVERRIDES)}
    changed = {name: text for name, text in staged.items() if text != (root / name).read_text()}
    return new, {**pins.edits(root, new), **changed, **dict.fromkeys(result.absorbed)}


def write(root: Path, edits: Edits) -> None:
    """All of the edits, or none."""
    originals: dict[Path, bytes] = {}
    try:
        for name, text in edits.items():
            originals[root / name] = (root / name).read_bytes()
            if text is None:
                (root / name).unlink()
            else:
                (root / name).write_text(text)
    except BaseException:
        for path, content in originals.items():
            path.write_bytes(content)
        raise


def pull_request(old: Pins, new: Pins, edits: Edits, report: str) -> str:
    files = [f"- `{name}`" + " (deleted: upstream has absorbed it)" * (edits[name] is None) for name in sorted(edits)]
    parts = [
        f"# Move vLLM from {old.version} to {new.version}",
        f"The supported window is `vllm{new.window}`. The source archive's SHA-256 is `{new.sha256}`. "
        f"Upstream's changes: https://github.com/vllm-project/vllm/compare/v{old.version}...v{new.version}",
        "\n".join(files) or "No file changed.",
        "Before merging:",
        "- [ ] `make test`\n- [ ] `make test-compat`\n- [ ] `make test-image`",
        report,
    ]
    return "\n\n".join(parts)
