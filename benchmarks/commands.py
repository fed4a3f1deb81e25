"""The command line and environment of each server, and what must be built before it starts."""

import os
import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import snapshot_download

from . import ROOT
from .suites import BF16, IBM, INT8, LLAMA_CPP, NO_DRAFTS, OFFLINE, RUNTIMES, THIN_GRANITE, TINY, TRANSFORMERS, Suite

BIN = Path(sys.executable).parent
CARD = ROOT / "tests/card"
# IBM's plugin has the shape 512 x 8 alone by default. These suit the workload better.
IBM_POOLING = {"SENDNN_INFERENCE_WARMUP_PROMPT_LENS": "64,128,256", "SENDNN_INFERENCE_WARMUP_BATCH_SIZES": "8,4,2"}


@dataclass(frozen=True)
class Command:
    words: list[str]
    env: dict[str, str]
    model: str = ""  # its folder
    is_library: bool = False


@dataclass(frozen=True)
class Setup:
    peers: Path  # holds the peers, and the models made for the benchmarks
    serve: list[str]  # our server, up to the model's name
    extra: list[str]  # further arguments for our server


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def peer(name: str, setup: Setup) -> Path:
    folder = setup.peers / name
    if not (folder / "built").exists():
        print(f"Building {name} in {folder}", flush=True)
        env = {**os.environ, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
        subprocess.run([ROOT / "benchmarks/peers.sh", name, folder], env=env, check=True)
    return folder


def checkpoint(model: str, setup: Setup) -> Path:
    """A local folder, so that no server's start waits for the model hub."""
    if model == THIN_GRANITE:
        folder = setup.peers / model
        if not (folder / "tokenizer.json").exists():
            subprocess.run([sys.executable, CARD / "make_model.py", folder], check=True)
        return folder
    if model.startswith(TINY):
        folder = setup.peers / model
        if not (folder / "tokenizer.json").exists():
            build = "import pathlib, sys; from tests.support.checkpoints import build; "
            build += "build(sys.argv[1], pathlib.Path(sys.argv[2]))"
            subprocess.run([sys.executable, "-c", build, model.removeprefix(TINY), folder], cwd=ROOT, check=True)
        return folder
    if Path(model).is_dir():
        return Path(model).resolve()
    return Path(snapshot_download(model, allow_patterns=["*.json", "*.txt", "*.jinja", "*.model", "*.safetensors"]))


def gguf(folder: Path, source: Path, precision: str) -> Path:
    file = folder / f"{'-'.join(source.parts[-3:])}-{precision}.gguf"
    if not file.exists():
        part = file.with_suffix(".part")
        if precision == "q4_0":  # the converter stops at 8 bits
            words = [folder / "build/bin/llama-quantize", gguf(folder, source, "bf16"), part, precision]
        else:
            words = [sys.executable, folder / "source/convert_hf_to_gguf.py", source]
            words += ["--outtype", precision, "--outfile", part]
        subprocess.run(words, check=True)
        part.rename(file)
    return file


def llama_cpp(precision: str, suite: Suite, setup: Setup) -> Command:
    folder, source = peer("llama.cpp", setup), checkpoint(suite.model, setup)
    assert suite.limits, "llama.cpp runs only the generation suites"
    context, sequences = suite.limits
    # All cores, a slot for each sequence and the prompt cache. Its fp16 cache and top-k of 40 stay: they save it work.
    flags = f"--threads {len(os.sched_getaffinity(0))} --parallel {sequences} --ctx-size {context * sequences}"
    flags += " --cache-prompt --no-ui"
    server, weights = folder / "build/bin/llama-server", gguf(folder, source, precision)
    return Command([str(server), "--model", str(weights), *flags.split()], {}, str(source))


def command(server: str, suite: Suite, setup: Setup) -> Command:
    if server in LLAMA_CPP:
        return llama_cpp(server.rpartition("-")[2], suite, setup)
    model = str(checkpoint(suite.model, setup))
    if server in RUNTIMES:
        folder = peer(server, setup)
        words = [str(folder / "venv/bin/python"), "-m", "benchmarks.runtimes", str(folder), model]
        return Command(words, {}, model, is_library=True)
    if server == TRANSFORMERS:
        return Command([sys.executable, "-m", "benchmarks.reference", model], {}, model, is_library=True)
    words = [model, *suite.flags]
    env = {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1"}
    if suite.limits and (suite.simulated or server == IBM):  # on the CPU ours runs as users start it, with no flags
        words += [f"--max-model-len={suite.limits[0]}", f"--max-num-seqs={suite.limits[1]}"]
    if suite.card is not None:
        env |= {"PYTHONPATH": f"{CARD}{os.pathsep}{ROOT}", "CARD_MODE": "oracle", "CARD_TIME_SCALE": "1"} | suite.card
    backend = "sendnn" if suite.simulated else "eager"
    if server == IBM:
        env |= {"SENDNN_INFERENCE_DYNAMO_BACKEND": backend} | ({} if suite.limits else IBM_POOLING)
        env |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}  # it wants both even with one rank
        return Command([str(peer(IBM, setup) / "venv/bin/vllm"), "serve", *words], env, model)
    env["VLLM_SPYRE_DYNAMO_BACKEND"] = backend
    if server == OFFLINE:
        return Command([sys.executable, "-m", "benchmarks.library", model], env, model, is_library=True)
    words += {INT8: ["--quantization=int8"], BF16: ["--dtype=bfloat16"]}.get(server, [])
    if server == NO_DRAFTS:
        env["VLLM_SPYRE_SPECULATION"] = "0"
    return Command([*setup.serve, *words, *setup.extra], env, model)
