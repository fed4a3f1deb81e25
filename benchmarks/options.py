"""The command line of `python -m benchmarks`."""

import argparse
import shlex
from collections.abc import Callable, Iterable
from pathlib import Path

from . import ROOT
from .commands import BIN
from .suites import SERVERS, SUITES


def words(text: str) -> list[str]:
    return list(dict.fromkeys(text.replace(",", " ").split()))


def some_of(known: Iterable[str]) -> Callable[[str], list[str]]:
    choices = list(dict.fromkeys(known))

    def parse(text: str) -> list[str]:
        chosen = choices if text.strip() == "all" else words(text)
        if not chosen or set(chosen) - set(choices):
            raise argparse.ArgumentTypeError(f"{text!r}: choose from {', '.join(choices)}, or all")
        return chosen

    return parse


def seeds(text: str) -> list[int]:
    return [int(word) for word in words(text)]


def folder(text: str) -> Path:
    return Path(text).expanduser().resolve()


def parse(arguments: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    workloads = [name for suite in SUITES.values() for name in suite.workloads]
    add = parser.add_argument
    usual = ",".join(name for name in SUITES if not name.startswith("card-"))  # the card's variants take many hours
    add("--suites", type=some_of(SUITES), default=usual, help=", ".join(SUITES))
    add("--workloads", type=some_of(workloads), default="all", help=", ".join(dict.fromkeys(workloads)))
    add("--servers", type=some_of(SERVERS), default="all", help=", ".join(SERVERS))
    add("--seeds", type=seeds, default="1,2,3", help="one run for each")
    add("--model", type=str.strip, help="a folder or a hub name, in place of the suite's model")
    add("--serve", type=shlex.split, default=shlex.join([str(BIN / "vllm-spyre"), "serve"]), help="starts our server")
    add("--extra", type=shlex.split, default="", help="further arguments for our server")
    add("--label", type=str.strip, default="", help="keeps this run of our server apart from its others")
    add("--port", type=int, default=8200, help="the first server's, on loopback; the others follow it")
    add("--peers", type=folder, default="~/.cache/vllm-spyre/peers", help="where the peers are built on first use")
    add("--out", type=folder, default=str(ROOT / "artifacts/bench"), help="for results.json, results.md and the logs")
    add("--plot", type=folder, default=str(ROOT / "docs/performance.png"), help="the plot's file")
    add(
        "--plot-suites",
        type=some_of(SUITES),
        default="cpu,cpu-2b,cpu-2b-int8,embed",
        help="the suites that the plot shows",
    )
    add("--report-only", action="store_true", help="run nothing; write the table and the plot again")
    return parser.parse_args(arguments)
