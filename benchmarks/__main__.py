"""Run the chosen benchmarks, then write the table and the plot of all runs so far."""

import signal
import sys
from argparse import Namespace

from . import options, results, table
from .runner import Runner, say
from .suites import SUITES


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
    runners = [Runner(name, chosen) for name in SUITES if name in chosen.suites]
    runners = [runner for runner in runners if runner.servers and runner.cases]
    if not runners:
        sys.exit("None of these suites has these workloads, servers and seeds.")
    chosen.out.mkdir(parents=True, exist_ok=True)
    if not chosen.report_only:
        for runner in runners:
            runner.run()
    report(chosen)
    return 1 if any(runner.failed for runner in runners) else 0


if __name__ == "__main__":
    sys.exit(main())
