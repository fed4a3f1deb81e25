"""vLLM's own `vllm bench serve`, as a client that we did not write."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from . import Failed, Figures
from .client import Server
from .cpu import warm_up

REQUESTS = 16
FLAGS = f"--dataset-name random --random-input-len 256 --random-output-len 64 --num-prompts {REQUESTS}"
FLAGS += " --max-concurrency 8 --temperature 0.7 --top-p 0.9 --ignore-eos --disable-tqdm --save-result"


def measure(server: Server, _name: str, seed: int) -> Figures:
    warm_up(server)
    with tempfile.TemporaryDirectory() as scratch:
        command = [str(Path(sys.executable).with_name("vllm")), "bench", "serve", *FLAGS.split(), f"--seed={seed}"]
        command += [f"--base-url=http://127.0.0.1:{server.port}", f"--model={server.model}"]
        subprocess.run([*command, f"--result-dir={scratch}", "--result-filename=result.json"], check=True)
        result = json.loads(Path(scratch, "result.json").read_text())
    if result["completed"] != REQUESTS:
        raise Failed(f"{result['completed']} of {REQUESTS} requests were answered")
    return {
        "tokens/s": round(result["output_throughput"], 2),
        "first token p50, ms": round(result["median_ttft_ms"]),
        "per token p50, ms": round(result["median_tpot_ms"], 1),
    }
