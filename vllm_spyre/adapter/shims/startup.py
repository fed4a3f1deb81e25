"""Patches to the way from a command line to a config."""

import sys
from argparse import Namespace
from collections.abc import Callable
from functools import wraps
from typing import Any

from vllm.engine.arg_utils import AsyncEngineArgs, EngineArgs
from vllm.utils.argparse_utils import FlexibleArgumentParser

from vllm_spyre.adapter.shims import around, shim, vllm_source
from vllm_spyre.core import signals
from vllm_spyre.core.errors import Refusal
from vllm_spyre.core.startup import report

# What `python -m` runs, and the subcommand that it stands for.
MODULES = {
    "vllm.entrypoints.openai.api_server": "serve",
    "vllm.entrypoints.launchers.api_server.entry": "serve",
    "vllm.entrypoints.launchers.render.entry": "launch",
    "vllm.entrypoints.launchers.run_batch": "run-batch",
    "vllm.entrypoints.launchers.grpc_server": "grpc",
}
REFUSED_COMMANDS = {
    "grpc": "vLLM's gRPC server is not supported: it would go round the API key and the limits on requests.",
    "preload": "`vllm preload` is not supported: it shares weights through a GPU's memory.",
    "snapshot": "`vllm snapshot` is not supported: it saves a process with the state of its GPU.",
}


@shim(condition=lambda: "EngineArgs" not in vllm_source("platforms/interface.py"))
def decide_before_config() -> None:
    """No platform hook sees the arguments, so none can tell a limit that was given from a default."""

    @wraps(EngineArgs.create_engine_config)
    def create_engine_config(self: EngineArgs, usage_context: Any = None, headless: bool = False) -> Any:
        from vllm_spyre.adapter.startup import pipeline

        return pipeline.create_engine_config(self, usage_context)

    EngineArgs.create_engine_config = create_engine_config


@shim(condition=lambda: "Namespace" not in vllm_source("platforms/interface.py"))
def validate_the_command_line() -> None:
    """No platform hook sees the front end's options, or a fault in parsing them."""

    @around(FlexibleArgumentParser, "parse_args")
    def parse_args(upstream: Callable, self: Any, args: list[str] | None = None, namespace: Any = None) -> Namespace:
        command = _command(self) if args is None else None
        if command:
            report.print_refusals_plainly()
        if command in REFUSED_COMMANDS:
            raise Refusal(REFUSED_COMMANDS[command])
        if command in ("serve", "launch", "run-batch"):
            return _accept(self, command)
        return upstream(self, args, namespace)


def _command(parser: FlexibleArgumentParser) -> str | None:
    """None in someone else's script, which may change the arguments after it has parsed them."""
    if parser.description == "vLLM CLI" or parser.prog == "vllm-spyre":
        return sys.argv[1] if sys.argv[1:] else None
    module = sys.modules["__main__"].__spec__
    return MODULES.get(module.name) if module else None


def _accept(parser: FlexibleArgumentParser, command: str) -> Namespace:
    from vllm_spyre.adapter.startup import arguments, commands

    parsed = arguments.parse(parser, sys.argv[1:])
    if command == "serve":
        signals.exit_quietly_on_signals()  # the model may be long in coming
        result = commands.accept_server(parsed)
        reuse_what_was_validated(result.config, result.renderer)
    elif command == "launch":
        commands.accept_renderer(parsed)
    else:
        commands.accept_batch(parsed)
    return parsed.args


@shim(condition=lambda: "= renderer_from_config(" in vllm_source("v1/engine/async_llm.py"), at_start=False)
def reuse_what_was_validated(config: Any, renderer: Any) -> None:
    """vLLM's server takes neither from its caller, and to build them again would slow the start."""
    from vllm.v1.engine import async_llm

    AsyncEngineArgs.create_engine_config = lambda *_, **__: config
    async_llm.renderer_from_config = lambda _: renderer
