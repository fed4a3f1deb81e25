"""Whether this pod has what a deployment needs. `serve` and `check` make the same checks."""

import os
import shutil
import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path

from vllm_spyre.core.config import settings, versions
from vllm_spyre.core.config.machine import Machine
from vllm_spyre.core.errors import Refusal
from vllm_spyre.core.models.families import Config
from vllm_spyre.core.scheduling.limits import BLOCK
from vllm_spyre.core.startup.backend import Description
from vllm_spyre.core.startup.facts import Host
from vllm_spyre.core.startup.report import Finding
from vllm_spyre.core.startup.sizing import GIB

MIB = 2**20
PROCESS_BYTES, RANK_BYTES = 1100 * MIB, 400 * MIB  # the server and its engine with no model; each further rank
# vLLM's rings in shared memory, one to all ranks and one from each. Eight ranks fit in a container's default 64 MiB.
RING_SLOTS, RING_SLOT_BYTES = 10, MIB // 2


def of_host(backend: Description, host: Host, hub_folder: str) -> list[Finding]:
    environ = host.environ
    count = backend.threads(host)
    threads = "1 thread" if count == 1 else f"{count} threads"
    unused = [*settings.unused(environ), *unused_cpu_variables(environ, backend.vllm_variables(environ))]
    return [
        Finding("back end", "ok", f"{backend.name}, for {backend.device_here(environ)}, with {threads} for each rank."),
        *backend.check_host(host),
        *(Finding("settings", "note", f"{name} is not used by this back end.") for name in unused),
        installed_versions(),
        shared_memory(host.ranks),
        writable("TMPDIR", environ.get("TMPDIR") or tempfile.tempdir or "/tmp", needed=True),
        writable("HF_HOME", hub_folder, needed=False),
    ]


def unused_cpu_variables(environ: Mapping[str, str], used: Collection[str]) -> list[str]:
    return sorted(name for name in environ if name.startswith("VLLM_CPU_") and name not in used)


def installed_versions() -> Finding:
    outside = versions.outside_window()
    if outside:
        return Finding("versions", "note", outside)
    return Finding("versions", "ok", ", ".join(f"{name} {version}" for name, version in versions.installed().items()))


def no_cards_needed(backend: str, machine: Machine) -> Finding:
    if machine.cards:
        idle = f"{machine.cards} allotted, and left idle because the back end is set to {backend}."
        return Finding("cards", "note", idle)
    return Finding("cards", "ok", "None needed.")


def shared_memory(ranks: int, folder: Path = Path("/dev/shm")) -> Finding:
    if not folder.exists():
        return Finding("/dev/shm", "unknown", "This system has none to measure.")
    free = shutil.disk_usage(folder).free if os.access(folder, os.W_OK) else 0
    rings = ranks + 1 if ranks > 1 else 0
    needed = MIB + rings * RING_SLOTS * RING_SLOT_BYTES
    text = f"{free // MIB} MiB free, {needed // MIB} MiB needed."
    if free < needed:
        return Finding("/dev/shm", "fail", f"{text} Mount a memory-backed emptyDir there, or pass --shm-size=2g.")
    return Finding("/dev/shm", "ok", text)


def writable(variable: str, folder: str, needed: bool) -> Finding:
    path = Path(folder).expanduser().absolute()
    nearest = next(part for part in (path, *path.parents) if os.path.exists(part))
    if nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK):
        return Finding("caches", "ok", f"{path} is writable.")
    return Finding("caches", "fail" if needed else "note", f"{path} is not writable. Point {variable} at a volume.")


def spare_memory(machine: Machine, text: Config, bytes_per_weight: int, ranks: int) -> int:
    """What is left beside the processes and the weights, of which each rank holds its own embeddings."""
    hidden, head = text["hidden_size"], text["head_dim"]
    attention = 2 * head * (text["num_attention_heads"] + text["num_key_value_heads"])
    gated = "rms_norm_eps" in text
    layers = text["num_hidden_layers"] * hidden * (attention + (3 if gated else 2) * text["intermediate_size"])
    tables = (2 if gated else 1) * text["vocab_size"] * hidden * ranks
    needed = layers * bytes_per_weight + tables * max(bytes_per_weight, 2)  # embeddings are not quantized
    needed += PROCESS_BYTES + (ranks - 1) * RANK_BYTES
    if needed > machine.memory:
        raise Refusal(
            f"It needs about {needed / GIB:.1f} GiB of memory, over the limit of {machine.memory / GIB:.1f} GiB. "
            "Raise the limit, or serve a smaller model."
        )
    return machine.memory - needed


def block_bytes(text: Config, bytes_per_value: int, ranks: int) -> int:
    heads = max(text["num_key_value_heads"], ranks)
    return 2 * text["num_hidden_layers"] * BLOCK * heads * text["head_dim"] * bytes_per_value
