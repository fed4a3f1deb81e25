"""The headline figures as bars: one panel for each suite and model."""

import math
from pathlib import Path
from statistics import median

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .results import Run, grouped, summary
from .suites import IBM, INT8, LLAMA_CPP, NO_DRAFTS, OFFLINE, OURS, RUNTIMES, SERVERS, SUITES

COLOURS = {OURS: "#0f62fe", NO_DRAFTS: "#78a9ff", INT8: "#002d9c", OFFLINE: "#a6c8ff", IBM: "#8d8d8d"}
COLOURS |= zip(LLAMA_CPP, ("#f1c21b", "#e08a00", "#a35200"))
COLOURS |= zip(RUNTIMES, ("#24a148", "#8a3ffc"))
NAMES = {OURS: "ours, by default", NO_DRAFTS: "ours, with no drafts", INT8: "ours, in int8", IBM: "IBM's plugin"}
NAMES |= {OFFLINE: "ours, through LLM"}
ORDER = {server: place for place, server in enumerate(SERVERS)}
COLUMNS = 2


def panel(axes: Axes, runs: list[Run]) -> None:
    suite, headline = SUITES[runs[0].suite], next(iter(runs[0].figures))
    workloads = [name for name in suite.workloads if any(run.workload == name for run in runs)]
    servers = grouped(
        sorted(runs, key=lambda run: (not run.server.startswith(OURS), ORDER.get(run.server, 0))), "server"
    )
    width = 0.8 / len(servers)
    for i, ((server,), own) in enumerate(servers.items()):
        groups = grouped(own, "workload")
        places = [workloads.index(name) - 0.4 + (i + 0.5) * width for (name,) in groups]
        heights = [median(run.headline for run in group) for group in groups.values()]
        bars = axes.bar(places, heights, width, color=COLOURS.get(server), label=NAMES.get(server, server))
        axes.bar_label(bars, fmt="{:.3g}", fontsize=6.5)
    if suite.simulated:
        limits = [float(summary(grouped(runs, "workload")[name,], "limit, tokens/s") or 0) for name in workloads]
        left, right = ([place + side for place in range(len(workloads))] for side in (-0.45, 0.45))
        axes.hlines(limits, left, right, colors="black", linestyles="dotted", label="the simulator's limit")
    subtitle = "a timing model, not a real card" if suite.simulated else Path(runs[0].model).name
    axes.set_title(f"{suite.title}\n{subtitle}", fontsize=10)
    axes.set_ylabel(f"simulated {headline}" if suite.simulated else headline)
    axes.set_xticks(range(len(workloads)), workloads)
    axes.set_ylim(0, axes.get_ylim()[1] * 1.3)  # room for the legend
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(fontsize=8, frameon=False, ncols=2, loc="upper center")


def draw(runs: list[Run], path: Path) -> None:
    groups = list(grouped(runs, "suite", "model").values())
    columns, rows = min(COLUMNS, len(groups)), math.ceil(len(groups) / COLUMNS)
    figure = Figure(figsize=(5.5 * columns, 3.4 * rows), layout="constrained")
    for place, group in enumerate(groups, 1):
        panel(figure.add_subplot(rows, columns, place), group)
    figure.supxlabel("; ".join(sorted({run.machine for run in runs})), fontsize=8)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=120)
