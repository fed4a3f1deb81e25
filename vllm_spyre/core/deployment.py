"""All that start-up decided, handed from the front end to the scheduler and the workers."""

from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter

from vllm_spyre.core.config.settings import COMPILE_ONLY, CPU, Settings
from vllm_spyre.core.scheduling.drafts import Speculation
from vllm_spyre.core.scheduling.geometry import compiled_max_len
from vllm_spyre.core.scheduling.limits import Limits, PoolLimits


@dataclass(frozen=True)
class Deployment:
    backend: str
    folder: str  # of the checkpoint
    dtype: str
    fp8: bool
    random_weights: bool
    ranks: int
    threads: int  # for each rank
    limits: Limits | PoolLimits
    settings: Settings
    speculation: Speculation | None = None
    env: dict[str, str] = field(default_factory=dict)  # of the known set-up
    counters: str | None = None  # the file in which the engine reports its steps

    @property
    def on_card(self) -> bool:
        return self.backend != CPU

    def dump(self) -> dict[str, Any]:
        return _CODEC.dump_python(self, mode="json")

    @staticmethod
    def load(plain: dict[str, Any]) -> "Deployment":
        return _CODEC.validate_python(plain)

    def card_defaults(self) -> dict[str, str]:
        """Variables for the card's runtime that the operator may set otherwise."""
        logs = {"DTLOG_LEVEL": "error", "DT_DEEPRT_VERBOSE": "-1", "TORCH_SENDNN_LOG": "CRITICAL"}
        meeting = {"MASTER_ADDR": "localhost", "MASTER_PORT": "12355"}
        return {"FLEX_COMPUTE": "SENTIENT", "FLEX_DEVICE": "PF"} | meeting | logs | self.env

    def card_variables(self) -> dict[str, str]:
        """Variables that must agree with our limits. The runtime reads them once, when it is imported."""
        limits = self.limits
        variables = {"TORCH_SENDNN_CACHE_ENABLE": str(int(self.settings.cache_enabled))}
        if self.backend == COMPILE_ONLY:
            variables["FLEX_DEVICE"] = "COMPILE"
        if isinstance(limits, PoolLimits):
            return variables | {"COMPILATION_MODE": "offline", "FLEX_OVERWRITE_NMB_FRAME": "false"}
        if self.settings.require_precompiled_decoders:
            variables |= {"DISABLE_COMPILATION": "true", "TORCH_SENDNN_CACHE_ENABLE": "1"}
        return variables | {
            "COMPILATION_MODE": "offline_decoder",
            "FLEX_OVERWRITE_NMB_FRAME": "true",
            "VLLM_DT_MAX_CONTEXT_LEN": str(compiled_max_len(limits)),
            "VLLM_DT_MAX_BATCH_SIZE": str(max(limits.max_num_seqs, 2)),
            "VLLM_DT_MAX_BATCH_TKV_LIMIT": str(limits.max_batch_context),
            "VLLM_DT_CHUNK_LEN": str(limits.chunk),
        }


_CODEC = TypeAdapter(Deployment)
