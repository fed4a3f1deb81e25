"""The card's runtime: its compiler back ends and its one context manager."""

import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import Any

import torch

from vllm_spyre.core import phases
from vllm_spyre.core.deployment import Deployment
from vllm_spyre.device import ranks


@contextmanager
def _signals_kept(deployment: Deployment) -> Iterator[None]:
    """The runtime's logger takes over these signals from C, which would end the drain on SIGTERM."""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGINT)}
    yield
    if deployment.settings.override_signals_handler:
        for number, handler in handlers.items():
            signal.signal(number, handler)


@contextmanager
def starting(deployment: Deployment) -> Iterator[None]:
    """Wraps all of warm-up. The import is the first, and comes after the environment is set and the model loaded."""
    with _signals_kept(deployment), torch.no_grad():
        import_module("torch_sendnn")
        yield


def compiled(deployment: Deployment, function: Callable[..., Any], graphs: int, **options: Any) -> Callable[..., Any]:
    config = torch._dynamo.config
    config.recompile_limit = max(config.recompile_limit, graphs)
    config.accumulated_recompile_limit = max(config.accumulated_recompile_limit, graphs)
    return torch.compile(function, backend=deployment.backend, **options)


@contextmanager
def compiling(deployment: Deployment, what: str) -> Iterator[None]:
    """Calls in the block are traced, and compiled as it ends, when the host needs the most memory."""
    with phases.phase(f"Compiling {what}"), ExitStack() as warming:
        warming.enter_context(import_module("torch_sendnn").warmup_mode())
        yield
        with ranks.turn(deployment.settings.max_load_processes):
            warming.close()


def serving() -> Any:
    """What a new graph does to a running card is unknown, so it is an error."""
    return torch.compiler.set_stance("fail_on_recompile")
