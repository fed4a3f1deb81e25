"""What is known before anything is decided: the host, the model, and what the operator asked for."""

from collections.abc import Mapping
from dataclasses import dataclass

from vllm_spyre.core.config import machine, settings
from vllm_spyre.core.config.machine import Machine
from vllm_spyre.core.config.settings import Settings
from vllm_spyre.core.models.families import Config
from vllm_spyre.core.scheduling.drafts import Speculation


@dataclass(frozen=True)
class Host:
    machine: Machine
    settings: Settings
    environ: Mapping[str, str]  # for the variables that only one back end reads
    ranks: int


@dataclass(frozen=True)
class ModelFacts:
    folder: str
    text: Config  # the language model's part of config.json
    pooling: bool
    fp8: bool
    int8: bool
    stored_dtype: str
    default_max_model_len: int  # vLLM's; sentence-transformers may set it below the model's positions


@dataclass(frozen=True)
class Flags:
    """None where the operator left a choice to us."""

    dtype: str
    int8: bool  # quantize the checkpoint as it loads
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
    return Host(machine.inspect(environ), settings.read(environ), environ, ranks)
