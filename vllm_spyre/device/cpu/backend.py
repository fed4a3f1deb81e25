"""What the CPU back end is, and the way in to what runs it."""

from __future__ import annotations

import os
import platform
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from vllm_spyre.core.config import machine
from vllm_spyre.core.config.machine import Machine
from vllm_spyre.core.deployment import Deployment
from vllm_spyre.core.models import encoders
from vllm_spyre.core.models.checkpoint import Headers
from vllm_spyre.core.scheduling.limits import Limits, PoolLimits
from vllm_spyre.core.startup import checks
from vllm_spyre.core.startup.backend import HostMemory, Sizing
from vllm_spyre.core.startup.facts import Flags, Host, ModelFacts
from vllm_spyre.core.startup.report import Finding
from vllm_spyre.core.startup.sizing import GIB, read_asked, unused_cache_sizes
from vllm_spyre.device.backend import Backend, Decoder, Encoder, Heartbeat
from vllm_spyre.device.cpu import sizing, variables

if TYPE_CHECKING:
    from transformers import PreTrainedConfig


class Cpu(Backend):
    name = "eager"
    aliases = ("inductor",)
    device = "the CPU"
    serves = True
    computes_int8 = True
    dtype_reason = "it overflows on a CPU"

    def is_present(self, machine: Machine) -> bool:
        return True

    def require(self, host: Host) -> None:
        variables.check_binding(variables.read(host.environ), host.ranks, host.machine.cpu_ids)

    def check_host(self, host: Host) -> list[Finding]:
        return [checks.no_cards_needed(self.name, host.machine)]

    def vllm_variables(self, environ: Mapping[str, str]) -> Collection[str]:
        return variables.used(environ)

    def threads(self, host: Host) -> int:
        return variables.read(host.environ).threads or machine.threads(host.settings, host.machine, host.ranks)

    def dtype(self, host: Host, model: ModelFacts, flags: Flags) -> str:
        if flags.dtype in ("float32", "bfloat16"):
            return flags.dtype
        return "bfloat16" if model.stored_dtype == "bfloat16" and host.machine.bf16 else "float32"

    def bytes_per_weight(self, model: ModelFacts, dtype: str) -> int:
        widened_in_registers = model.stored_dtype != "float32" and platform.machine() == "x86_64"
        return 2 if dtype != "float32" or widened_in_registers else 4

    def size(self, host: Host, model: ModelFacts, flags: Flags, memory: HostMemory) -> Sizing:
        asked = read_asked(host, model, flags)
        cache_gib = variables.read(host.environ).cache_gib
        findings = unused_cache_sizes(model, flags, {variables.CACHE: cache_gib})
        if model.pooling:
            return Sizing(sizing.encoder_limits(asked, host.settings.shapes()), findings)
        rank_cache_bytes = flags.kv_cache_memory_bytes or cache_gib * GIB
        if asked.blocks is None and rank_cache_bytes:
            asked = replace(asked, blocks=max(rank_cache_bytes * host.ranks // memory.block_bytes, 1))
        return Sizing(sizing.decoder_limits(asked, memory.block_bytes, memory.spare), findings)

    def check_deployment(self, deployment: Deployment, model: ModelFacts) -> None:
        """Whatever fits the memory runs."""

    def verify_decoder(self, deployment: Deployment, config: PreTrainedConfig, headers: Headers) -> None:
        from vllm_spyre.device.cpu.loader import CpuLoader

        CpuLoader(deployment, config).verify(headers)

    def start_rank(self, deployment: Deployment, rank: int) -> None:
        from vllm_spyre.device import ranks

        threads = deployment.threads
        bindings = variables.read(os.environ).cpu_ids
        if bindings:
            os.sched_setaffinity(0, bindings[rank])  # torch's threads start later, and inherit it
            threads = len(bindings[rank])
        ranks.use_threads(deployment.settings, threads)

    def load_decoder(
        self, deployment: Deployment, config: PreTrainedConfig, limits: Limits, heartbeat: Heartbeat
    ) -> Decoder:
        from vllm_spyre.device.cpu.decoder import CpuDecoder

        return CpuDecoder(deployment, config, limits, heartbeat)

    def load_encoder(
        self, deployment: Deployment, config: PreTrainedConfig, limits: PoolLimits, heartbeat: Heartbeat
    ) -> Encoder:
        from vllm_spyre.device.cpu.any_encoder import AnyEncoder
        from vllm_spyre.device.cpu.encoder import CpuEncoder

        kind = AnyEncoder if encoders.is_other(config.to_dict()) else CpuEncoder
        return kind(deployment, config, heartbeat)


BACKENDS = (Cpu(),)
