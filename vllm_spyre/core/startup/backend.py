"""What start-up asks of a back end. `device/backend.py` adds what a worker asks."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from vllm_spyre.core.config.machine import Machine
from vllm_spyre.core.deployment import Deployment
from vllm_spyre.core.scheduling.limits import Limits, PoolLimits
from vllm_spyre.core.startup.facts import Flags, Host, ModelFacts
from vllm_spyre.core.startup.report import Finding


@dataclass(frozen=True)
class HostMemory:
    spare: int  # bytes left beside the processes and the weights
    block_bytes: int  # of one cache block, over all layers and ranks


@dataclass(frozen=True)
class Sizing:
    limits: Limits | PoolLimits
    findings: list[Finding]
    env: dict[str, str] = field(default_factory=dict)  # becomes Deployment.env


class Description(Protocol):
    """None of this imports torch. A method raises Refusal for what it cannot accept."""

    name: str  # as VLLM_SPYRE_DYNAMO_BACKEND gives it
    aliases: tuple[str, ...]
    device: str  # for messages, such as "the CPU"
    serves: bool  # false if it only compiles
    computes_int8: bool = False
    dtype_reason: str  # why a --dtype was replaced

    def is_present(self, machine: Machine) -> bool:
        """Whether to choose it when no back end is named."""

    def simulation(self, environ: Mapping[str, str]) -> str | None:
        """What stands in for the device here, if anything does."""
        return None

    def device_here(self, environ: Mapping[str, str]) -> str:
        return f"{self.device} (SIMULATED)" if self.simulation(environ) else self.device

    def require(self, host: Host) -> None:
        """Refuse at once if it cannot run here at all."""

    def check_host(self, host: Host) -> list[Finding]: ...

    def vllm_variables(self, environ: Mapping[str, str]) -> Collection[str]:
        """Those of vLLM's VLLM_CPU_* variables that it honours."""

    def threads(self, host: Host) -> int:
        """For each rank."""

    def dtype(self, host: Host, model: ModelFacts, flags: Flags) -> str: ...

    def bytes_per_weight(self, model: ModelFacts, dtype: str) -> int:
        """In the host's memory."""

    def size(self, host: Host, model: ModelFacts, flags: Flags, memory: HostMemory) -> Sizing: ...

    def check_deployment(self, deployment: Deployment, model: ModelFacts) -> None: ...
