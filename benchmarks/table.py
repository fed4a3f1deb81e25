"""The results as Markdown: one table for each suite and model."""

from .results import Run, grouped, ratio, summary
from .suites import INT8, LLAMA_Q4, LLAMA_Q8, NO_DRAFTS, OURS, SUITES

SIMULATED = "These figures come from a timing model, not from a card."
NARROW = (LLAMA_Q8, LLAMA_Q4)  # these are compared with our int8


def cell(value: float | str | None) -> str:
    return f"{value:g}" if isinstance(value, int | float) else value or ""


def ratios(server: str, servers: dict[tuple[str, ...], list[Run]]) -> str:
    """Each of our servers that this one is compared with, over it."""
    names = [INT8] if server in NARROW else [OURS] if server.startswith(OURS) else [OURS, NO_DRAFTS]
    found = {name: ratio(servers.get((name,), []), servers[server,]) for name in names if name != server}
    return ", ".join(f"{times:.2f} ({name})" for name, times in found.items() if times is not None)


def rows(runs: list[Run]) -> list[list[str]]:
    figures = list(runs[0].figures)
    lines = [["Workload", "Server", "Seeds", *figures, f"{figures[0]}: range", "Ours over this"]]
    lines.append(["---"] * len(lines[0]))
    for (workload,), of_workload in grouped(runs, "workload").items():
        servers = grouped(of_workload, "server")
        for (server,), own in servers.items():
            headlines = [run.headline for run in own]
            seeds = ", ".join(str(run.seed) for run in own)
            values = [cell(summary(own, figure)) for figure in figures]
            values.append(f"{min(headlines):g} to {max(headlines):g}")
            lines.append([workload, server, seeds, *values, ratios(server, servers)])
    return lines


def markdown(runs: list[Run]) -> str:
    parts = ["# Benchmark results", "Each figure is the median over the seeds."]
    for (name, model), own in grouped(sorted(runs, key=lambda run: run.seed), "suite", "model").items():
        suite = SUITES[name]
        origins = "; ".join(sorted({f"{run.machine}, commit {run.commit}, {run.date}" for run in own}))
        parts += [f"## {suite.title}: {model}", f"{SIMULATED} Host: {origins}." if suite.simulated else f"{origins}."]
        parts.append("\n".join(f"| {' | '.join(row)} |" for row in rows(own)))
    return "\n\n".join(parts) + "\n"
