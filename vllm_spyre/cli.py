"""The `vllm-spyre` command."""

import gc
import os
import signal
import sys
from contextlib import redirect_stdout
from importlib import import_module
from importlib.metadata import version
from types import ModuleType

from vllm_spyre import DISTRIBUTION, prepare_environment
from vllm_spyre.core import signals, verification
from vllm_spyre.core.config import command_line
from vllm_spyre.core.errors import Refusal
from vllm_spyre.core.startup import facts, report
from vllm_spyre.device import backend
from vllm_spyre.device.sendnn import compile_cache

USAGE = """\
usage: vllm-spyre serve MODEL [flags]             serve a model through vLLM's OpenAI server
       vllm-spyre check [MODEL] [flags] [--json]  say whether this machine can serve it, without loading weights
       vllm-spyre verify MODEL [flags] [--json]   run it, hold its answers to transformers, and time its steps
       vllm-spyre precompile MODEL [flags]        fill $TORCH_SENDNN_CACHE_DIR, without a card
       vllm-spyre --version

The flags are those of `vllm serve`; `vllm-spyre serve --help` lists them."""


def main() -> int:
    command, *arguments = sys.argv[1:] or [""]
    if command == "serve":
        signals.exit_quietly_on_signals()
    else:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # no traceback; ranks die with this process
    asks_for_help = any(command_line.flag_name(word) in ("-h", "--help") for word in sys.argv[1:])
    if asks_for_help and command != "serve":
        print(USAGE)
        return 0
    if command in ("-v", "--version"):
        print(f"{DISTRIBUTION} {version(DISTRIBUTION)}, vLLM {version('vllm')}")
        return 0
    if command not in ("serve", "check", "verify", "precompile"):
        print(USAGE, file=sys.stderr)
        return 2

    report.print_refusals_plainly()
    prepare_environment()
    gc.set_threshold(100_000)  # at the default, a fifth of start-up goes to scanning modules that are all alive
    if "VLLM_PLUGINS" in os.environ:
        os.environ["VLLM_PLUGINS"] = _plugins()
    if command == "check":
        os.environ.update(VLLM_LOGGING_STREAM="ext://sys.stderr", HF_HUB_DISABLE_PROGRESS_BARS="1")
        os.environ.setdefault("VLLM_LOGGING_LEVEL", "ERROR")
        return _check(arguments)
    if command == "verify":
        os.environ["VLLM_LOGGING_STREAM"] = "ext://sys.stderr"
        return _verify(arguments)
    if command == "precompile":
        compile_cache.prepare_to_fill()
    backend.choose(facts.read_host(os.environ, ranks=1))  # its faults need not wait for vLLM
    commands = _import_commands()
    if command == "serve":
        commands.serve()
    else:
        commands.precompile(arguments)
    return 0


def _check(arguments: list[str]) -> int:
    flags, as_json = _without_json(arguments)
    findings: list[report.Finding] = []
    limits = None
    # Standard output is the report's alone, whatever a user's plugin prints.
    with redirect_stdout(sys.stderr), report.catching(findings, "settings"):
        findings_of_start, limits = _import_commands().check(flags)
        findings += findings_of_start
    print(report.render(report.printable(findings), limits, as_json))
    return int(report.failed(findings))


def _verify(arguments: list[str]) -> int:
    flags, as_json = _without_json(arguments)
    found = verification.Report()
    with redirect_stdout(sys.stderr), report.catching(found.findings, "start"):
        _import_commands("verify.command").verify(flags, found)
    print(found.as_json() if as_json else found.as_text())
    return found.exit_status


def _without_json(arguments: list[str]) -> tuple[list[str], bool]:
    flags = [argument for argument in arguments if argument.strip() != "--json"]
    return flags, flags != arguments


def _import_commands(module: str = "startup.commands") -> ModuleType:
    try:
        return import_module(f"vllm_spyre.adapter.{module}")
    except ValueError as error:  # vLLM reads some of its variables as it is imported
        raise Refusal(f"vLLM cannot be imported ({error}). Check the VLLM_* variables.") from None


def _plugins() -> str:
    """A list that was written for IBM's plugin would leave ours out."""
    names = [name.strip() for name in os.environ["VLLM_PLUGINS"].split(",")]
    return ",".join(dict.fromkeys(["spyre", *(name for name in names if name and name != "sendnn_inference")]))
