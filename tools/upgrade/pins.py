"""Read requirements/pins.env, and move the pin in it and in the files that repeat it."""

import re
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from . import Stop, run

FILE = "requirements/pins.env"
ARCHIVE = "requirements/vllm.txt"  # for Konflux, which reads only pip's files
Edits = dict[str, str | None]  # by path from the root; None deletes


@dataclass(frozen=True)
class Pins:
    version: str
    sha256: str
    lower_bound: str
    torch: str

    @property
    def window(self) -> str:
        return f">={self.lower_bound},<{next_minor(self.version)}"


def next_minor(version: str) -> str:
    return f"{Version(version).major}.{Version(version).minor + 1}"


def read(root: Path) -> Pins:
    values = dict(re.findall(r"^(\w+)=(\S*)", (root / FILE).read_text(), re.MULTILINE))
    return Pins(values["VLLM_VERSION"], values["VLLM_SHA256"], values["VLLM_LOWER_BOUND"], values["TORCH_VERSION"])


def assigned(text: str, pins: Pins) -> str:
    """Set the `NAME=value` lines of pins.env, or the `ARG NAME=value` lines of a container file."""
    values = {"VLLM_VERSION": pins.version, "VLLM_SHA256": pins.sha256, "VLLM_LOWER_BOUND": pins.lower_bound}
    line = rf"^((?:ARG )?({'|'.join(values)})=)[\w.]+"
    return re.sub(line, lambda match: match[1] + values[match[2]], text, flags=re.MULTILINE)


def moved(name: str, text: str, old: Pins, new: Pins) -> str:
    if name == "pyproject.toml":
        return re.sub(r'"vllm>=[^"]*"', f'"vllm{new.window}"', text)
    if name == ARCHIVE:
        return re.sub(r"^vllm==.*", f"vllm=={new.version} --hash=sha256:{new.sha256}", text, flags=re.MULTILINE)
    if name.endswith(".md"):
        return re.sub(rf"(vLLM\s){re.escape(old.version)}(?!\.?\w)", rf"\g<1>{new.version}", text)
    return assigned(text, new)


def edits(root: Path, new: Pins) -> dict[str, str]:
    """The new text of each tracked file that disagrees with `new`. The changelog tells of the past, so it stays."""
    patterns = [FILE, ARCHIVE, "pyproject.toml", "*Dockerfile*", "*Containerfile*", "*.md", ":!CHANGELOG.md"]
    names = run("git", "ls-files", "-z", "--", *patterns, cwd=root).split("\0")
    old, texts = read(root), {name: (root / name).read_text() for name in names if (root / name).is_file()}
    return {name: changed for name, text in texts.items() if (changed := moved(name, text, old, new)) != text}


def lower_bound(old: Pins, version: str, asked: str | None) -> str:
    if asked and Version(asked) > Version(version):
        raise Stop(f"The lower bound {asked} is above the pin {version}.")
    return asked or min(old.lower_bound, version, key=Version)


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
