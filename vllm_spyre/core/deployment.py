"""All that start-up decided, handed from the front end to the scheduler and the workers."""

from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter

from vllm_spyre.core.config.settings import Settings
from vllm_spyre.core.scheduling.drafts import Speculation
from vllm_spyre.core.scheduling.limits import Limits, PoolLimits


@dataclass(frozen=True)
class Deployment:
    backend: str  # its name
    folder: str  # of the checkpoint
    dtype: str
    fp8: bool
    random_weights: bool
    ranks: int
    threads: int  # for each rank
    limits: Limits | PoolLimits
    settings: Settings
    int8: bool = False  # matrix products run in int8
    speculation: Speculation | None = None
    env: dict[str, str] = field(default_factory=dict)  # defaults for the variables of the back end's runtime
    http: bool = False  # it serves clients that know nothing of each other
    counters: str | None = None  # the path of the file in which the engine reports its steps

    @property
    def precision(self) -> str:
        if self.int8:
            return f"{self.dtype} with int8 products"
        return f"{self.dtype} with FP8 weights" if self.fp8 else self.dtype

    def dump(self) -> dict[str, Any]:
        return _CODEC.dump_python(self, mode="json")

    @staticmethod
    def load(plain: dict[str, Any]) -> "Deployment":
        return _CODEC.validate_python(plain)


_CODEC = TypeAdapter(Deployment)
