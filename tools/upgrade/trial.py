"""Build a candidate beside .venv, and see that it imports on our torch."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

from . import Stop, dependencies, pins, run, say
from .findings import Finding, Level
from .stage import LOCK, UV_INSTALL, Stage, locked

# A server runs these, though we import none of them.
SERVING = ("vllm.entrypoints.cli.serve", "vllm.v1.engine.core", "vllm.v1.executor.multiproc_executor")


def overlay(root: Path, staged: Stage) -> Path:
    """The candidate's wheel, and the packages in which its lock differs. Put first on the path, it hides ours."""
    folder, changes, current = staged.folder / "overlay", staged.folder / "changes.txt", locked(root / LOCK)
    changes.write_text("".join(entry for line, entry in locked(staged.folder / LOCK).items() if line not in current))
    for wanted in (["--require-hashes", f"--requirement={changes}"], [str(staged.wheel())]):
        run(*UV_INSTALL, f"--python={sys.executable}", f"--target={folder}", *wanted)
    return folder


def imports(folder: Path, torch: str) -> Iterator[Finding]:
    # With no plugin loaded, a failure is vLLM's own. The plugin's imports are compared name by name.
    env = {"PYTHONPATH": str(folder), "VLLM_PLUGINS": "", "HF_HUB_OFFLINE": "1"}
    output = run(sys.executable, "-P", Path(__file__).with_name("probe.py"), *SERVING, env=env)
    failures = json.loads(output.splitlines()[-1])
    for module, error in failures.items():
        yield Finding(Level.BREAK, module, f"Does not import on torch {torch}.", detail=error)
    if not failures:
        yield Finding(Level.NOTE, "build", f"The wheel builds, and its server and engine import on torch {torch}.")


def attempt(root: Path, staged: Stage) -> list[Finding]:
    torch, findings = pins.read(root).torch, list(dependencies.conflicts(staged))
    subject, text = LOCK, "Does not resolve, so nothing was built."
    try:
        say("Resolving the lock")
        staged.lock()
        findings += [*dependencies.lock_changes(root, staged), *dependencies.idle_overrides(staged)]
        subject, text = "build", "The candidate does not build or load."
        say("Building the wheel")
        folder = overlay(root, staged)
        findings += [*dependencies.torch_floor(staged, folder, torch), *imports(folder, torch)]
    except Stop as error:
        findings.append(Finding(Level.BREAK, subject, text, detail=str(error)))
    return findings
