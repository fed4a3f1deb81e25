"""Patches to how the server and its engine end."""

import asyncio
import re
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from vllm_spyre.adapter.shims import around, shim, vllm_source
from vllm_spyre.core import signals

API_SERVER = "entrypoints/launchers/api_server/entry.py"


@shim(condition=lambda: "torch.accelerator.empty_cache()" in vllm_source("distributed/parallel_state.py"))
def skip_accelerator_caches() -> None:
    """vLLM empties them at shutdown on every platform but its own CPU one, and torch raises with no accelerator."""
    torch.accelerator.empty_cache = torch.accelerator.empty_host_cache = lambda: None


@shim(condition=lambda: "exit(" not in vllm_source(API_SERVER), at_start=False)
@cache
def fail_with_the_engine() -> None:
    """vLLM's server exits with 0 when its engine dies, which a supervisor takes for a job well done."""
    from vllm.entrypoints.launchers.api_server import entry

    @around(entry, "serve_http")
    async def serve_http(upstream: Callable, app: Any, *args: Any, **kwargs: Any) -> Any:
        state = app.state
        closing = await upstream(app, *args, **kwargs)
        if state.engine_client.errored and not state.drain.begun:
            await closing
            sys.exit("vllm-spyre: The engine died. The log above has the cause, if it left one.")
        return closing


@shim(
    condition=lambda: "partial(engine_client.shutdown" in vllm_source("entrypoints/launchers/launcher.py"),
    at_start=False,
)
@cache
def drain_before_the_engine_stops() -> None:
    """vLLM drains in the engine alone, and fails whatever the server still holds when the engine has ended.

    That is a request which is being read or tokenized, and the last tokens of one that the engine has finished.
    """
    from vllm.entrypoints.launchers.api_server import entry

    @around(entry, "serve_http")
    async def serve_http(upstream: Callable, app: Any, *args: Any, **kwargs: Any) -> Any:
        engine = app.state.engine_client
        stop, loop = engine.shutdown, asyncio.get_running_loop()

        def drain_and_stop(timeout: float) -> None:  # on a signal, in a thread
            draining = asyncio.run_coroutine_threadsafe(app.state.drain.finish(engine, timeout), loop)
            stop(timeout=draining.result())

        engine.shutdown = drain_and_stop
        try:
            return await upstream(app, *args, **kwargs)
        finally:
            del engine.shutdown


@shim(condition=lambda: "raise KeyboardInterrupt" in vllm_source(API_SERVER), at_start=False)
@cache
def stop_quietly_during_start_up() -> None:
    """Just before it binds its port, vLLM sets a handler for SIGTERM that raises wherever start-up happens to be."""
    from vllm.entrypoints.launchers.api_server import entry

    @around(entry, "setup_server")
    def setup_server(upstream: Callable, *args: Any, **kwargs: Any) -> Any:
        signals.exit_quietly_on_signals()
        return upstream(*args, **kwargs)


@shim(condition=lambda: not re.search("death_pipe|parent_process", vllm_source("v1/engine/core.py")))
def end_the_engine_with_its_parent() -> None:
    """vLLM's engine outlives a server that is killed. With several ranks, none of our code runs in it before this."""
    from vllm.v1.executor.abstract import Executor

    @around(Executor, "__init__")
    def init(upstream: Callable, *args: Any, **kwargs: Any) -> None:
        signals.die_with_parent()
        upstream(*args, **kwargs)


def prepare_server() -> None:
    """The patches that a server needs and `LLM` does not."""
    fail_with_the_engine()
    stop_quietly_during_start_up()
    drain_before_the_engine_stops()
