"""Run the chosen benchmarks, then write the table and the plot of all runs so far."""

import datetime
import os
import signal
import subprocess
import sys
import time
from argparse import Namespace
from dataclasses import replace
from functools import cache
from itertools import product

from cpuinfo import get_cpu_info

from . import ROOT, Failed, options, results, table
from .commands import Setup, command
from .process import running
from .suites import OURS, SUITES


@cache
def origin() -> tuple[str, str, str]:
    """The machine, the commit and the date."""
    commit = subprocess.check_output(["git", "describe", "--always", "--dirty"], cwd=ROOT, text=True).strip()
    return f"{get_cpu_info()['brand_raw']}, {len(os.sched_getaffinity(0))} cores", commit, str(datetime.date.today())


def say(text: str) -> None:
    print(time.strftime("%H:%M:%S"), text, flush=True)


def bench(name: str, server: str, cases: list[tuple[str, int]], chosen: Namespace) -> bool:
    """Run one suite's workloads and seeds on one server. Return whether all passed."""
    suite = replace(SUITES[name], model=chosen.model or SUITES[name].model)
    label = f"{server} {chosen.label}".strip() if server.startswith(OURS) else server
    log = chosen.out / f"{name}-{server}.log"
    try:
        start = command(server, suite, Setup(chosen.peers, chosen.serve, chosen.extra))
        for batch in [[], *([case] for case in cases)] if suite.restarts else [cases]:
            say(f"{name}, {label}: starting")
            with suite.crowding(), running(start, chosen.port, log) as live:
                for workload, seed in batch:
                    say(f"{name}, {label}: {workload}, seed {seed}")
                    figures = suite.measure(live, workload, seed)
                    say("  " + "; ".join(f"{figure} = {value}" for figure, value in figures.items()))
                    run = results.Run(name, suite.model, workload, label, seed, figures, *origin())
                    results.add(chosen.out / "results.json", run)
    except (Failed, OSError, subprocess.CalledProcessError) as error:
        say(f"{name}, {label}: FAILED: {error}. The server's log is {log}")
        return False
    return True


def report(chosen: Namespace) -> None:
    from . import plot  # late, so that its libraries are not shared with a server whose memory is measured

    runs = sorted(results.read(chosen.out / "results.json"), key=lambda run: list(SUITES).index(run.suite))
    (chosen.out / "results.md").write_text(table.markdown(runs))
    say(f"Wrote {chosen.out / 'results.md'}")
    if shown := [run for run in runs if run.suite in chosen.plot_suites and run.model == SUITES[run.suite].model]:
        plot.draw(shown, chosen.plot)
        say(f"Wrote {chosen.plot}")


def main() -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # unwind, so that the server ends too
    chosen = options.parse()
    jobs = [
        (name, server, cases)
        for name, suite in SUITES.items()
        for server in suite.servers
        if name in chosen.suites and server in chosen.servers
        if (cases := list(product([w for w in suite.workloads if w in chosen.workloads], chosen.seeds)))
    ]
    if not jobs:
        sys.exit("None of these suites has these workloads, servers and seeds.")
    chosen.out.mkdir(parents=True, exist_ok=True)
    passed = [] if chosen.report_only else [bench(*job, chosen) for job in jobs]
    report(chosen)
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
