"""A vLLM plugin for IBM Spyre (AIU) cards and CPUs. vLLM imports this file early, so it stays light."""

import logging
import os
from importlib.util import find_spec

DISTRIBUTION = "vllm-spyre-distro"
GUARD = "vllm_spyre.adapter.server.guard.Guard"  # the middleware that stands before every route
ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    # The engine shares the server's imports. The card's runtime is imported after the fork.
    "VLLM_WORKER_MULTIPROC_METHOD": "fork",
    "VLLM_ENGINE_READY_TIMEOUT_S": "7200",  # a cold compile for a card
    "VLLM_MAX_N_SEQUENCES": "128",
    "VLLM_MAX_COMPLETION_PROMPTS": "2048",  # it bounds embedding inputs too; clients send as many as OpenAI takes
    "VLLM_MEDIA_URL_ALLOW_REDIRECTS": "0",  # an allowed domain could lead anywhere
    "VLLM_HOST_IP": "127.0.0.1",  # for sockets between our processes, which share a host
    "DISTRIBUTED_STRATEGY_IGNORE_MODULES": "WordEmbedding,Embedding",  # ibm-fms reads it at import
}


def prepare_environment() -> None:
    from vllm_spyre.adapter import logs

    logs.drop_misleading_lines()
    for name, value in ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    if "://" in os.environ.get("VLLM_PORT", ""):
        logging.getLogger(__name__).warning("Ignoring VLLM_PORT, which a Kubernetes Service named vllm has set.")
        del os.environ["VLLM_PORT"]
    # A secret made from a file keeps its line end, which no client can send. A blank key stays, and admits nobody.
    if key := os.environ.get("VLLM_API_KEY", "").strip():
        os.environ["VLLM_API_KEY"] = key
    if find_spec("torch_nnpa"):  # its start-up hook breaks gloo
        os.environ.setdefault("TORCH_DEVICE_BACKEND_AUTOLOAD", "0")


def register() -> str:
    """vLLM's platform entry point."""
    from vllm_spyre.core.config import versions

    prepare_environment()
    versions.warn_outside_window()  # before an import of ours can fail on what has moved
    return "vllm_spyre.adapter.platform.SpyrePlatform"


def install() -> None:
    """vLLM's general entry point, called in each process once vLLM is imported."""
    from vllm_spyre.adapter import platform

    platform.install()
