"""Write requirements/lock.txt: python tools/lock.py VLLM_SOURCE_FOLDER

Versions in the current lock are kept where they still fit.
"""

import re
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import wheels

REQUIREMENTS = Path(__file__).resolve().parents[1] / "requirements"
LOCK = REQUIREMENTS / "lock.txt"
HEADER = "# Made by `make lock`. tools/install.sh installs it by section; each section needs those above it.\n"


def compile_to(output: Path, *words: str | Path) -> str:
    command = [sys.executable, "-m", "uv", "pip", "compile", "--quiet", "--universal", "--python-version=3.11"]
    subprocess.run([*command, f"--output-file={output}", *words], check=True, stdout=subprocess.DEVNULL)
    return output.read_text()


def resolve(inputs: list[Path], preferred: str) -> list[str]:
    """Return one entry, hashes included, for each pinned package. Konflux would prefetch even those for Windows."""
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "lock.txt")
        output.write_text(preferred)
        options = ["--generate-hashes", "--no-header", "--no-annotate"]
        options += [f"--overrides={REQUIREMENTS / 'overrides.txt'}", f"--excludes={REQUIREMENTS / 'excludes.txt'}"]
        entries = re.findall(r"^\w.*\n(?: +--hash.*\n)*", compile_to(output, *options, *inputs), re.MULTILINE)
    return [entry for entry in entries if wheels.applies_on_linux(marker(entry))]


def without_wheels(locked: str) -> str:
    """For each processor, a line that names what the images must compile."""
    with tempfile.TemporaryDirectory() as folder:
        (pins := Path(folder, "pins.txt")).write_text(locked)
        packages = tomllib.loads(compile_to(Path(folder, "pylock.toml"), "--no-deps", pins)).get("packages", [])
    lines = [["# No wheel on", f"{machine}:", *wheels.to_compile(packages, machine)] for machine in wheels.MACHINES]
    return "".join(" ".join(words) + "\n" for words in lines)


def marker(entry: str) -> str:
    return entry.splitlines()[0].partition(";")[2].strip(" \\")


def name(entry: str) -> str:
    return entry.split("==")[0]


def main(source: Path) -> None:
    sections = {
        "runtime": [source / "requirements/common.txt", REQUIREMENTS / "runtime.in"],
        "build": [REQUIREMENTS / "build.in"],
        "dev": [REQUIREMENTS / "dev.in"],
    }
    entries = resolve([path for paths in sections.values() for path in paths], LOCK.read_text())
    pinned, texts = "".join(entries), {}
    for section, inputs in sections.items():
        wanted = {name(entry) for entry in resolve(inputs, pinned)}
        texts[section] = f"\n# [{section}]\n" + "".join(entry for entry in entries if name(entry) in wanted)
        entries = [entry for entry in entries if name(entry) not in wanted]
    LOCK.write_text(HEADER + without_wheels(texts["runtime"] + texts["build"]) + "".join(texts.values()))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
