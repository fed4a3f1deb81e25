"""Every patch to vLLM or torch, each with what ends it. A test fails once one is no longer needed."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, wraps
from importlib import import_module
from importlib.resources import files
from importlib.util import find_spec
from typing import Any

import torch
from packaging.version import Version
from vllm.engine.arg_utils import EngineArgs

from vllm_spyre.adapter.platform import SpyrePlatform
from vllm_spyre.core import versions
from vllm_spyre.core.errors import Refusal


@dataclass(frozen=True)
class Shim:
    patch: Callable[[], None]
    until: str | None  # the first vLLM without the need
    condition: Callable[[], bool] | None  # true while the need lasts; read by the test, not at start-up
    at_start: bool  # else its user calls it


SHIMS: list[Shim] = []


def shim(
    until: str | None = None, condition: Callable[[], bool] | None = None, at_start: bool = True
) -> Callable[[Callable], Callable]:
    def register(patch: Callable[[], None]) -> Callable[[], None]:
        SHIMS.append(Shim(patch, until, condition, at_start))
        return patch

    return register


def _source(path: str) -> str:
    return (files("vllm") / path).read_text()


@cache
def apply() -> None:
    for entry in SHIMS:
        if entry.at_start and (entry.until is None or versions.vllm() < Version(entry.until)):
            entry.patch()


@shim(condition=lambda: "EngineArgs" not in _source("platforms/interface.py"))
def decide_before_config() -> None:
    """No platform hook sees the arguments, so none can tell a limit that was given from a default."""
    upstream = EngineArgs.create_engine_config

    @wraps(upstream)
    def create_engine_config(self: EngineArgs, *args: Any, **kwargs: Any) -> Any:
        from vllm_spyre.adapter import config

        try:
            return config.create(self, lambda decided: upstream(decided, *args, **kwargs), SpyrePlatform.serving)
        except Refusal as refusal:
            if SpyrePlatform.serving:
                sys.exit(f"vllm-spyre: {refusal}")  # with no traceback to bury it
            raise

    EngineArgs.create_engine_config = create_engine_config


@shim(condition=lambda: "torch.accelerator.empty_cache()" in _source("distributed/parallel_state.py"))
def skip_accelerator_caches() -> None:
    """vLLM empties them at shutdown on every platform but its own CPU one, and torch raises with no accelerator."""
    torch.accelerator.empty_cache = torch.accelerator.empty_host_cache = lambda: None


@shim(
    condition=lambda: ".image_processing_pixtral " in _source("model_executor/models/pixtral.py"),
    at_start=False,
)
def preprocess_without_torchvision() -> None:
    """vLLM imports Pixtral's torchvision processor by name. transformers has a twin for Pillow.

    torchvision is not an option: it is tied to one torch, which on a card is the vendor's, and it bundles CUDA.
    """
    if find_spec("torchvision"):
        return
    pixtral = "transformers.models.pixtral"
    sys.modules[f"{pixtral}.image_processing_pixtral"] = import_module(f"{pixtral}.image_processing_pil_pixtral")
    processor = import_module(f"{pixtral}.processing_pixtral").PixtralProcessor
    for package in ("transformers", pixtral):
        vars(import_module(package))["PixtralProcessor"] = processor


@shim(condition=lambda: "config.position_embedding_type" in _source("model_executor/models/config.py"))
def skip_jina_config() -> None:
    """vLLM checks each XLM-RoBERTa for Jina's variant through a field that transformers 5 no longer writes."""
    from vllm.model_executor.models.config import MODELS_CONFIG_MAP

    MODELS_CONFIG_MAP.pop("XLMRobertaModel", None)


@shim(condition=lambda: "exit(" not in _source("entrypoints/launchers/api_server/entry.py"), at_start=False)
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


@shim(until="0.36")
def name_the_clip_hook() -> None:
    """0.36 renamed the hook through which our schedulers size each request's step."""
    from vllm.v1.core.sched.scheduler import Scheduler

    Scheduler._reserve_prefill_lookahead = lambda self, *args: self._clip_prefill_chunk_end(*args)
