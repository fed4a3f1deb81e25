"""The results as Markdown: one table for each suite and model."""

from .results import Run, grouped, ratio, summary
from .suites import OURS, SUITES

SIMULATED = "These figures come from a timing model, not from a card."


def cell(value: float | str | None) -> str:
    return f"{value:g}" if isinstance(value, int | float) else value or ""


def rows(runs: list[Run]) -> list[list[str]]:
    figures = list(runs[0].figures)
    lines = [["Workload", "Server", "Seeds", *figures, f"{figures[0]}: {OURS} over this"]]
    lines.append(["---"] * len(lines[0]))
    for (workload,), of_workload in grouped(runs, "workload").items():
        servers = grouped(of_workload, "server")
        for (server,), own in servers.items():
            times = None if server == OURS else ratio(servers.get((OURS,), []), own)
            seeds = ", ".join(str(run.seed) for run in own)
            values = [cell(summary(own, figure)) for figure in figures]
            lines.append([workload, server, seeds, *values, "" if times is None else f"{times:.2f}"])
    return lines


def markdown(runs: list[Run]) -> str:
    parts = ["# Benchmark results", "Each figure is the median over the seeds."]
    for (name, model), own in grouped(sorted(runs, key=lambda run: run.seed), "suite", "model").items():
        suite = SUITES[name]
        origins = "; ".join(sorted({f"{run.machine}, commit {run.commit}, {run.date}" for run in own}))
        parts += [f"## {suite.title}: {model}", f"{SIMULATED} Host: {origins}." if suite.simulated else f"{origins}."]
        parts.append("\n".join(f"| {' | '.join(row)} |" for row in rows(own)))
    return "\n\n".join(parts) + "\n"
