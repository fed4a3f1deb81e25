"""A rank's life cycle, under the names by which vLLM calls it."""

import logging
import time
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import torch
from vllm.v1.core.sched.output import GrammarOutput, SchedulerOutput
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
from vllm.v1.kv_cache_interface import AttentionSpec, KVCacheConfig, KVCacheLayerConfig
from vllm.v1.worker.worker_base import CompilationTimes, WorkerBase

from vllm_spyre.adapter.engine.outputs import StepOutput
from vllm_spyre.adapter.startup.config import deployment_of
from vllm_spyre.core import phases, signals
from vllm_spyre.core.counters import Counters, Stopwatch
from vllm_spyre.core.scheduling.limits import BLOCK, Limits, PoolLimits
from vllm_spyre.core.verification import Step
from vllm_spyre.device import backend, memory, ranks
from vllm_spyre.device.selftest import judge, timing
from vllm_spyre.device.selftest.driver import Driver

if TYPE_CHECKING:
    from vllm_spyre.adapter.engine.generate import Generation
    from vllm_spyre.adapter.engine.pooling import Pooling

logger = logging.getLogger("vllm.spyre")

# vLLM counts blocks, and we own their memory. It is told of one layer with the smallest page.
NOMINAL_LAYER = AttentionSpec(block_size=BLOCK, num_kv_heads=1, head_size=1, dtype=torch.float16)


class SpyreWorker(WorkerBase):
    runner: "Generation | Pooling"
    _outcome: judge.Outcome | None = None

    def init_device(self) -> None:
        signals.die_with_parent()
        self.deployment = deployment_of(self.vllm_config)
        self.counters = Counters(self.deployment.counters if self.rank == 0 else None)
        self.backend = backend.named(self.deployment.backend)
        self.backend.start_rank(self.deployment, self.rank)
        ranks.join(self.deployment, self.rank, self.distributed_init_method)
        np.random.seed(self.model_config.seed % 2**32)  # requests with no seed take one from here

    def load_model(self, *, load_dummy_weights: bool = False) -> None:
        limits = self.deployment.limits
        with ranks.turn(self.deployment.settings.max_load_processes), phases.phase("Loading the weights"):
            self.runner = self._generation(limits) if isinstance(limits, Limits) else self._pooling(limits)

    def _generation(self, limits: Limits) -> "Generation":
        from vllm_spyre.adapter.engine.generate import Generation

        decoder = self.backend.load_decoder(self.deployment, self.model_config.hf_config, limits, self.counters.beat)
        return Generation(self.vllm_config, decoder, limits, Stopwatch(self.counters), samples=self.rank == 0)

    def _pooling(self, limits: PoolLimits) -> "Pooling":
        from vllm_spyre.adapter.engine.pooling import Pooling

        encoder = self.backend.load_encoder(self.deployment, self.model_config.hf_config, limits, self.counters.beat)
        return Pooling(self.vllm_config, encoder, Stopwatch(self.counters))

    def get_kv_cache_layer_configs(self) -> dict[str, KVCacheLayerConfig]:
        if isinstance(self.deployment.limits, PoolLimits):
            return {}
        return {"layers.0.attention": FullAttentionManager.layer_config(NOMINAL_LAYER)}

    def get_supported_kv_cache_layouts(self) -> list[str]:
        return ["LBNHC"]

    def determine_available_memory(self) -> int:
        return self.cache_config.num_gpu_blocks_override * NOMINAL_LAYER.page_size_bytes

    def initialize_from_config(self, kv_cache_config: KVCacheConfig) -> None:
        """The decoder holds its own cache."""

    def compile_or_warm_up_model(self) -> CompilationTimes:
        began = time.perf_counter()
        with phases.phase("Warming up"):
            self.runner.warm_up()
        if self.backend.runs_self_test(self.deployment):
            with phases.phase("Running the self-test"):
                self._self_test()
        memory.settle()
        self.counters.beat()
        return CompilationTimes(language_model=time.perf_counter() - began, encoder=0.0)

    def _self_test(self) -> None:
        outcome = self._outcome = judge.run(self._driver(), self.deployment.settings.features())
        self.counters.record_self_test(outcome.failed, outcome.timings)
        if self.rank == 0 and (warning := outcome.warning()):
            logger.warning(warning)

    def _driver(self) -> Driver:
        runner = cast("Generation", self.runner)
        poll = ranks.Poll(self.deployment.settings.frozen_seconds)
        return Driver(runner.decoder, runner.limits, runner.text_embed, poll)

    def self_test_outcome(self) -> judge.Outcome | None:
        """For `vllm-spyre verify`, as is the next."""
        return self._outcome

    def time_steps(self) -> list[Step]:
        limits = self.deployment.limits
        if isinstance(limits, PoolLimits):
            return timing.survey_encoder(cast("Pooling", self.runner).encoder, limits)
        return timing.survey_decoder(self._driver())

    def get_supported_tasks(self) -> tuple[str, ...]:
        return tuple(self.runner.tasks)

    def execute_model(self, scheduler_output: SchedulerOutput) -> StepOutput | None:
        self.counters.step()
        return self.runner.execute(scheduler_output)

    def sample_tokens(self, grammar_output: GrammarOutput | None) -> StepOutput:
        return self.runner.sample(grammar_output)  # type: ignore[union-attr]

    def take_draft_token_ids(self) -> None:
        """The scheduler makes the drafts."""

    def check_health(self) -> None:
        self.counters.beat()

    def probe_forward(self) -> str | None:
        """For /health_generate, on an idle engine. vLLM wants a fault returned, so that the ranks stay in step."""
        try:
            self.runner.probe()
        except Exception as error:
            return repr(error)
        return None

    def reset_encoder_cache(self) -> None:
        """Encoded images stay with their request."""

    def profile(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError("vLLM's profilers are not supported. See the spyre_* metrics.")

    def shutdown(self) -> None:
        if torch.distributed.is_initialized():
            torch.distributed.destroy_process_group()
