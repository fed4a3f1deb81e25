"""Compare a candidate with the installed vLLM in every way that needs no model."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from . import moves, patches, program, say, shims, stage, survey, trial, wiring
from .findings import Finding
from .requirements import overrides_for
from .source import Candidate
from .stage import Stage


@dataclass(frozen=True)
class Result:
    stage: Stage
    findings: list[Finding]
    absorbed: list[str]
    places: int  # lines of ours that use vLLM


def seams(root: Path, pinned: Path, candidate: Path, version: str) -> tuple[list[Finding], int]:
    """Given two `vllm` folders, return what moved, and the number of places compared."""
    old = survey.take(program.analyse(root, pinned))
    new = program.analyse(root, candidate)
    before, after = wiring.read(pinned), wiring.read(candidate)
    findings = [*moves.compare(old, new), *wiring.compare(old, new, before, after)]
    return shims.excused(findings, root, version, after.mentioned), len({use.place for use in old.uses})


def check(root: Path, candidate: Candidate, work: Path) -> Result:
    patched = patches.apply(root, candidate.folder)
    staged = stage.create(root, candidate, overrides_for(root, candidate.folder), work / "stage")
    say("Comparing what we use")
    with ThreadPoolExecutor() as pool:
        built = pool.submit(trial.attempt, root, staged)
        moved, places = seams(root, program.installed("vllm"), candidate.folder / "vllm", candidate.version)
    return Result(staged, [*moved, *patched.findings, *built.result()], patched.absorbed, places)
