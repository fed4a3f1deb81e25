"""Write requirements/lock.txt: python tools/lock.py VLLM_SOURCE_FOLDER

Versions in the current lock are kept where they still fit.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

REQUIREMENTS = Path(__file__).resolve().parents[1] / "requirements"
LOCK = REQUIREMENTS / "lock.txt"
HEADER = "# Made by `make lock`. tools/install.sh installs it by section; each section needs those above it.\n"


def resolve(inputs: list[Path], preferred: str, *options: str) -> list[str]:
    """Return one entry, hashes included, for each pinned package."""
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "lock.txt")
        output.write_text(preferred)
        command = [sys.executable, "-m", "uv", "pip", "compile", "--quiet", "--universal", "--python-version=3.11"]
        command += ["--generate-hashes", "--no-header", "--no-annotate", f"--output-file={output}"]
        command += [f"--overrides={REQUIREMENTS / 'overrides.txt'}", f"--excludes={REQUIREMENTS / 'excludes.txt'}"]
        subprocess.run([*command, *options, *map(str, inputs)], check=True, stdout=subprocess.DEVNULL)
        return re.findall(r"^\w.*\n(?: +--hash.*\n)*", output.read_text(), re.MULTILINE)


def name(entry: str) -> str:
    return entry.split("==")[0]


def main(source: Path) -> None:
    sections = {
        "runtime": [source / "requirements/common.txt", REQUIREMENTS / "runtime.in"],
        "build": [REQUIREMENTS / "build.in"],
        "dev": [REQUIREMENTS / "dev.in"],
    }
    entries = resolve([path for paths in sections.values() for path in paths], LOCK.read_text())
    pinned, text = "".join(entries), HEADER
    for section, inputs in sections.items():
        wanted = {name(entry) for entry in resolve(inputs, pinned)}
        text += f"\n# [{section}]\n" + "".join(entry for entry in entries if name(entry) in wanted)
        entries = [entry for entry in entries if name(entry) not in wanted]
    LOCK.write_text(text)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
