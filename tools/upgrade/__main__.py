"""The commands behind tools/upgrade.mk. Exit status: 0 passes, 1 a break, 2 the work could not be done."""

import argparse
import signal
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from . import Stop, card_torch, dependencies, pins, report, say, seams, source, stage
from .report import Finding, broken
from .typecheck import installed

ROOT = Path(__file__).resolve().parents[2]


def version(text: str) -> str:
    if found := source.release(text):
        return found
    raise Stop(f"{text!r} is not a release of vLLM. Give a version such as {pins.read(ROOT).version}.")


def save(text: str, path: Path) -> None:
    path.write_text(text)
    print(text)
    say(f"Wrote {path}")


def check(staged: stage.Stage) -> tuple[list[Finding], str]:
    """Compare a candidate with the installed vLLM in every way that needs no model. Return the report too."""
    candidate = staged.candidate
    patches = source.apply_patches(ROOT, candidate.folder)
    say("Type-checking the plugin against both versions")
    with ThreadPoolExecutor() as pool:
        build = pool.submit(dependencies.check, ROOT, staged)
        changes, places = seams.compare(ROOT, installed("vllm"), candidate.folder / "vllm", candidate.version)
    findings = [*changes, *patches, *build.result()]
    title = f"vLLM {candidate.label}, against the pinned {pins.read(ROOT).version}"
    return findings, report.markdown(title, findings, places)


def run_check(given: argparse.Namespace, work: Path) -> bool:
    candidate = source.fetch(given.vllm, given.repository.strip() or source.UPSTREAM, pins.read(ROOT), work)
    findings, text = check(stage.create(ROOT, candidate, work / "stage"))
    save(text, given.out / "upstream-check.md")
    return not broken(findings)


def run_sync(given: argparse.Namespace, work: Path) -> bool:
    old, wanted = pins.read(ROOT), version(given.vllm)
    lower = pins.lower_bound(old, wanted, version(given.lower) if given.lower.strip() else None)
    staged = stage.create(ROOT, source.download(wanted, old, work), work / "stage")
    findings, text = check(staged)
    if broken(findings):
        save(text, given.out / "upstream-check.md")
        say("The check failed, so nothing was changed.")
        return False
    new = replace(old, version=wanted, sha256=staged.candidate.sha256, lower_bound=lower)
    absorbed = {finding.subject: None for finding in findings if finding.text == source.ABSORBED}
    edits = {**pins.edits(ROOT, new), **staged.edits(ROOT), **absorbed}
    edits |= card_torch.edits(ROOT, staged, edits)
    save(pins.pull_request(old, new, edits, text), given.out / "pull-request.md")
    pins.write(ROOT, edits)
    return True


def run_compat(given: argparse.Namespace, _work: Path) -> bool:
    from . import compat  # only this command needs the benchmarks' server runner

    pinned = pins.read(ROOT)
    versions = [version(given.vllm)] if given.vllm.strip() else dict.fromkeys([pinned.lower_bound, pinned.version])
    passed = {name: compat.passes(ROOT, name, given.port, given.out) for name in versions}
    for name, outcome in passed.items():
        print(f"vLLM {name}: {'passes' if outcome else 'FAILS'}")
    return all(passed.values())


def main() -> int:
    commands = {"check": run_check, "sync": run_sync, "compat": run_compat}
    parser = argparse.ArgumentParser("python -m tools.upgrade", description=__doc__)
    parser.add_argument("command", choices=commands)
    parser.add_argument("--vllm", default="", help="a version; for check, also a git ref or a folder")
    parser.add_argument("--repository", default="", help="check: where to fetch a git ref")
    parser.add_argument("--lower", default="", help="sync: the window's new lower bound")
    parser.add_argument("--port", type=int, default=8000, help="compat: for its server, on loopback")
    parser.add_argument("--out", type=Path, default=ROOT / "artifacts", help="the folder for reports and logs")
    given = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # unwind, so that edits are undone and servers end
    try:
        given.out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="vllm-upgrade-") as work:
            return 0 if commands[given.command](given, Path(work)) else 1
    except (Stop, OSError) as error:
        say(str(error))
        return 2


if __name__ == "__main__":
    sys.exit(main())
