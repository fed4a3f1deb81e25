"""Patches to how the server and its engine end."""

import sys
from functools import cache, wraps
from typing import Any

import torch

from vllm_spyre.adapter.shims import shim, vllm_source


@shim(condition=lambda: "torch.accelerator.empty_cache()" in vllm_source("distributed/parallel_state.py"))
def skip_accelerator_caches() -> None:
    """vLLM empties them at shutdown on every platform but its own CPU one, and torch raises with no accelerator."""
    torch.accelerator.empty_cache = torch.accelerator.empty_host_cache = lambda: None


@shim(condition=lambda: "exit(" not in vllm_source("entrypoints/launchers/api_server/entry.py"), at_start=False)
@cache
def fail_with_the_engine() -> None:
    """vLLM's server exits with 0 when its engine dies, which a supervisor takes for a job well done."""
    from vllm.entrypoints.launchers.api_server import entry

    upstream = entry.serve_http

    @wraps(upstream)
    async def serve_http(app: Any, *args: Any, **kwargs: Any) -> Any:
        state = app.state
        closing = await upstream(app, *args, **kwargs)
        if state.engine_client.errored and not state.draining:
            await closing
            sys.exit("vllm-spyre: The engine died. The log above has the cause, if it left one.")
        return closing

    entry.serve_http = serve_http


def prepare_server() -> None:
    """The patches that a server needs and `LLM` does not."""
    fail_with_the_engine()
