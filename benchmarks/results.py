"""The file in which runs accumulate, and their summary over seeds."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import median

from . import Figures


@dataclass(frozen=True)
class Run:
    suite: str
    model: str
    workload: str
    server: str
    seed: int
    figures: Figures
    machine: str
    commit: str
    date: str

    @property
    def key(self) -> tuple[str, str, str, str, int]:
        return self.suite, self.model, self.workload, self.server, self.seed

    @property
    def headline(self) -> float:
        return float(next(iter(self.figures.values())) or 0)


def read(path: Path) -> list[Run]:
    return [Run(**fields) for fields in json.loads(path.read_text())] if path.exists() else []


def add(path: Path, run: Run) -> None:
    """Keep the run, in place of an earlier one of the same case and seed."""
    runs = {old.key: old for old in [*read(path), run]}
    path.write_text(json.dumps([asdict(run) for run in runs.values()], indent=1) + "\n")


def grouped(runs: list[Run], *fields: str) -> dict[tuple[str, ...], list[Run]]:
    groups: dict[tuple[str, ...], list[Run]] = {}
    for run in runs:
        groups.setdefault(tuple(getattr(run, field) for field in fields), []).append(run)
    return groups


def summary(runs: list[Run], figure: str) -> float | str | None:
    """The median of a number, or every value of a text."""
    values = [value for run in runs if (value := run.figures.get(figure)) is not None]
    numbers = [value for value in values if not isinstance(value, str)]
    return median(numbers) if numbers else " ".join(map(str, values)) or None


def ratio(ours: list[Run], theirs: list[Run]) -> float | None:
    """Our headline over theirs. Only runs of one seed on one machine are compared."""
    pairs = [(a, b) for a in ours for b in theirs if (a.seed, a.machine) == (b.seed, b.machine)]
    return median(a.headline / b.headline for a, b in pairs) if pairs else None
