"""What is known before anything is decided: the host, the model, and what the operator asked for."""

from collections.abc import Mapping
from dataclasses import dataclass

from vllm_spyre.core.config import machine, settings
from vllm_spyre.core.config.machine import Machine
from vllm_spyre.core.config.settings import CPU, Settings
from vllm_spyre.core.models.families import Config
from vllm_spyre.core.scheduling.drafts import Speculation
from vllm_spyre.device.cpu.variables import CpuVariables


@dataclass(frozen=True)
class Host:
    machine: Machine
    settings: Settings
    backend: str
    cpu: CpuVariables  # all unset on a card
    ranks: int
    threads: int  # for each rank

    @property
    def on_card(self) -> bool:
        return self.backend != CPU


@dataclass(frozen=True)
class ModelFacts:
    folder: str
    text: Config  # the language model's part of config.json
    pooling: bool
    fp8: bool
    stored_dtype: str
    default_max_model_len: int  # vLLM's; sentence-transformers may set it below the model's positions


@dataclass(frozen=True)
class Flags:
    """None where the operator left a choice to us."""

    dtype: str
    max_model_len: int | None
    max_num_seqs: int | None
    max_num_batched_tokens: int | None
    num_blocks: int | None
    kv_cache_memory_bytes: int | None  # for each rank
    enable_chunked_prefill: bool | None
    logits_processors: bool
    random_weights: bool
    speculation: Speculation | None


def read_host(environ: Mapping[str, str], ranks: int) -> Host:
    hardware = machine.inspect(environ)
    variables = settings.read(environ)
    backend = machine.backend(variables, hardware)
    cpu = variables.read(environ) if backend == CPU else CpuVariables()
    variables.check_binding(cpu, ranks, hardware.cpu_ids)
    threads = cpu.threads or machine.threads(variables, hardware, ranks)
    return Host(hardware, variables, backend, cpu, ranks, threads)
