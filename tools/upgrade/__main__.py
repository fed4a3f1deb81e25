"""The commands behind tools/upgrade.mk. Exit status: 0 passes, 1 a break, 2 the work could not be done."""

import argparse
import signal
import sys
import tempfile
from pathlib import Path

from . import Stop, pins, report, say, source, sync
from .check import Result, check
from .findings import broken

ROOT = Path(__file__).resolve().parents[2]


def version(text: str) -> str:
    if found := source.release(text):
        return found
    raise Stop(f"{text!r} is not a release of vLLM. Give a version such as {pins.read(ROOT).version}.")


def save(text: str, path: Path) -> None:
    path.write_text(text)
    print(text)
    say(f"Wrote {path}")


def markdown(result: Result) -> str:
    title = f"vLLM {result.stage.candidate.label}, against the pinned {pins.read(ROOT).version}"
    return report.markdown(title, result.findings, result.places)


def run_check(given: argparse.Namespace, work: Path) -> bool:
    candidate = source.fetch(given.vllm, given.repository.strip() or source.UPSTREAM, pins.read(ROOT), work)
    result = check(ROOT, candidate, work)
    save(markdown(result), given.out / "upstream-check.md")
    return not broken(result.findings)


def run_sync(given: argparse.Namespace, work: Path) -> bool:
    old, wanted = pins.read(ROOT), version(given.vllm)
    lower = sync.lower_bound(old, wanted, version(given.lower) if given.lower.strip() else None)
    result = check(ROOT, source.download(wanted, old, work), work)
    if broken(result.findings):
        save(markdown(result), given.out / "upstream-check.md")
        say("The check failed, so nothing was changed.")
        return False
    new, edits = sync.plan(ROOT, result, lower)
    save(sync.pull_request(old, new, edits, markdown(result)), given.out / "pull-request.md")
    sync.write(ROOT, edits)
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
