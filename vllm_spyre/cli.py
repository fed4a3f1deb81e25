"""The `vllm-spyre` command."""

import gc
import os
import sys
from importlib.metadata import version

from vllm_spyre import DISTRIBUTION, prepare_environment
from vllm_spyre.core import machine, settings
from vllm_spyre.core.errors import Refusal

USAGE = """\
usage: vllm-spyre serve MODEL [flags]             serve a model through vLLM's OpenAI server
       vllm-spyre check [MODEL] [flags] [--json]  say whether this machine can serve it, without loading weights
       vllm-spyre precompile MODEL [flags]        fill $TORCH_SENDNN_CACHE_DIR, without a card
       vllm-spyre --version

The flags are those of `vllm serve`; `vllm-spyre serve --help` lists them."""


def main() -> int:
    command, *arguments = sys.argv[1:] or [""]
    if command in ("-h", "--help", "-v", "--version"):
        print(USAGE if "h" in command else f"{DISTRIBUTION} {version(DISTRIBUTION)}, vLLM {version('vllm')}")
        return 0
    if command not in ("serve", "check", "precompile"):
        print(USAGE, file=sys.stderr)
        return 2

    prepare_environment()
    gc.set_threshold(100_000)  # at the default, a fifth of start-up goes to scanning modules that are all alive
    if "VLLM_PLUGINS" in os.environ:
        os.environ["VLLM_PLUGINS"] = _plugins()
    try:
        if command == "check":  # standard output is the report's alone
            os.environ.update(VLLM_LOGGING_STREAM="ext://sys.stderr", HF_HUB_DISABLE_PROGRESS_BARS="1")
            os.environ.setdefault("VLLM_LOGGING_LEVEL", "ERROR")
        else:  # these faults need not wait for vLLM's imports
            if command == "precompile":
                _compile_only()
            machine.backend(settings.read(os.environ), machine.inspect(os.environ))
        from vllm_spyre.adapter import commands

        return getattr(commands, command)(arguments)
    except Refusal as refusal:
        print(f"vllm-spyre: {refusal}", file=sys.stderr)
        return 1


def _compile_only() -> None:
    folder = settings.read(os.environ).cache_dir
    if not folder:
        raise Refusal("Set TORCH_SENDNN_CACHE_DIR to the folder that precompile should fill.")
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError as error:
        raise Refusal(f"TORCH_SENDNN_CACHE_DIR cannot be made ({error}). Point it at a volume.") from None
    os.environ.update(TORCH_SENDNN_CACHE_ENABLE="1", TORCH_SENDNN_CACHE_DIR=folder)
    for prefix in settings.PREFIXES:
        os.environ[f"{prefix}DYNAMO_BACKEND"] = settings.COMPILE_ONLY
        os.environ[f"{prefix}REQUIRE_PRECOMPILED_DECODERS"] = "0"


def _plugins() -> str:
    """A list that was written for IBM's plugin would leave ours out."""
    names = [name.strip() for name in os.environ["VLLM_PLUGINS"].split(",")]
    return ",".join(dict.fromkeys(["spyre", *(name for name in names if name and name != "sendnn_inference")]))
