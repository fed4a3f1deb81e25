"""Run one suite. Its servers take turns at each workload and seed, since a shared machine's speed drifts."""

import datetime
import os
import subprocess
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path

from cpuinfo import get_cpu_info

from . import ROOT, Failed, results
from .client import Server
from .commands import Setup, command
from .process import running
from .suites import OURS, SUITES

Case = tuple[str, int]  # a workload and a seed


@cache
def origin() -> tuple[str, str, str]:
    """The machine, the commit and the date."""
    commit = subprocess.check_output(["git", "describe", "--always", "--dirty"], cwd=ROOT, text=True).strip()
    return f"{get_cpu_info()['brand_raw']}, {len(os.sched_getaffinity(0))} cores", commit, str(datetime.date.today())


def say(text: str) -> None:
    print(time.strftime("%H:%M:%S"), text, flush=True)


class Runner:
    def __init__(self, name: str, chosen: Namespace) -> None:
        self._name, self._chosen = name, chosen
        self._suite = replace(SUITES[name], model=chosen.model or SUITES[name].model)
        self.servers = [server for server in self._suite.servers if server in chosen.servers]
        self.cases = list(product([w for w in self._suite.workloads if w in chosen.workloads], chosen.seeds))
        self.failed: set[str] = set()

    def run(self) -> None:
        if not self._suite.restarts:
            self._take_turns(self.servers, self.cases)
            return
        for cases in [[], *([case] for case in self.cases)]:
            for server in self.servers:
                self._take_turns([server], cases)

    def _take_turns(self, servers: list[str], cases: list[Case]) -> None:
        chosen, live = self._chosen, {}
        with ExitStack() as stack:
            try:
                stack.enter_context(self._suite.crowding())
            except OSError as error:  # such as a cgroup that only root can make
                say(f"{self._name}: FAILED: {error}")
                self.failed.update(servers)
                return
            for port, server in enumerate(servers, chosen.port):
                with self._attempt(server, "starting"):
                    start = command(server, self._suite, Setup(chosen.peers, chosen.serve, chosen.extra))
                    live[server] = stack.enter_context(running(start, port, self._log(server)))
            for (workload, seed), server in product(cases, live):
                if server not in self.failed:
                    with self._attempt(server, f"{workload}, seed {seed}"):
                        self._measure(server, live[server], workload, seed)

    def _measure(self, server: str, live: Server, workload: str, seed: int) -> None:
        figures = self._suite.measure(live, workload, seed)
        say("  " + "; ".join(f"{figure} = {value}" for figure, value in figures.items()))
        run = results.Run(self._name, self._suite.model, workload, self._label(server), seed, figures, *origin())
        results.add(self._chosen.out / "results.json", run)

    @contextmanager
    def _attempt(self, server: str, what: str) -> Iterator[None]:
        """A server that fails is left out, and the others go on."""
        say(f"{self._name}, {self._label(server)}: {what}")
        try:
            yield
        except (Failed, OSError, subprocess.CalledProcessError) as error:
            say(f"  FAILED: {error}. The server's log is {self._log(server)}")
            self.failed.add(server)

    def _label(self, server: str) -> str:
        return f"{server} {self._chosen.label}".strip() if server.startswith(OURS) else server

    def _log(self, server: str) -> Path:
        return self._chosen.out / f"{self._name}-{server}.log"
