"""vLLM's hooks for a platform."""

import math
import os
import sys
from functools import partial
from typing import TYPE_CHECKING, Any

from vllm.platforms.interface import Platform, PlatformEnum

if TYPE_CHECKING:  # this module is imported while vLLM itself still is
    from vllm.config import VllmConfig
    from vllm.inputs import EngineInput
    from vllm.pooling_params import PoolingParams
    from vllm.sampling_params import SamplingParams
    from vllm.utils.argparse_utils import FlexibleArgumentParser

SERVER_DEFAULTS = {
    "middleware": ["vllm_spyre.adapter.guard.Guard"],  # --middleware adds to it
    "shutdown_timeout": 120,
    "max_num_queued_reqs": 4096,
}


class SpyrePlatform(Platform):
    _enum = PlatformEnum.OOT
    device_name = "spyre"
    device_type = "cpu"  # tensors stay on the host, even with a card
    dist_backend = "gloo"
    simple_compile_backend = "eager"

    serving = False  # vLLM's command line is in use, not `LLM`
    context = sys.maxsize

    @classmethod
    def get_device_name(cls, device_id: int = 0) -> str:
        return cls.device_name

    @classmethod
    def is_pin_memory_available(cls) -> bool:
        return False

    @classmethod
    def import_kernels(cls) -> None:
        """The build for no device has none."""

    @classmethod
    def update_block_size_for_backend(cls, vllm_config: "VllmConfig") -> None:
        """The block size is the card's."""

    @classmethod
    def validate_environ(cls, hard_fail: bool) -> None:
        """Start-up reports on the variables that are ours, so vLLM need not call them unknown."""
        from vllm import envs

        ours = (name for name in os.environ if name.startswith(("VLLM_SPYRE_", "VLLM_DT_")))
        envs.environment_variables.update({name: partial(os.getenv, name) for name in ours})
        super().validate_environ(hard_fail)

    @classmethod
    def pre_register_and_update(cls, parser: "FlexibleArgumentParser | None" = None) -> None:
        if parser is not None:
            from vllm_spyre.adapter import shims

            shims.fail_with_the_engine()
            cls.serving = True
            parser.set_defaults(**SERVER_DEFAULTS)

    @classmethod
    def check_and_update_config(cls, vllm_config: "VllmConfig") -> None:
        """All else was decided before the config was made: see `config.create`."""
        if vllm_config.model_config is not None:
            cls.context = vllm_config.model_config.max_model_len

    def get_max_output_tokens(self, prompt_len: int) -> int:
        from vllm.exceptions import VLLMValidationError

        if prompt_len >= self.context:  # vLLM would blame a max_tokens of 0, which nobody sent
            message = f"The prompt's {prompt_len} tokens leave no room for a reply in the context of {self.context}."
            raise VLLMValidationError(message, parameter="prompt")
        return self.context - prompt_len

    @classmethod
    def validate_request(cls, processed_inputs: "EngineInput", params: "SamplingParams | PoolingParams") -> None:
        from vllm.exceptions import VLLMValidationError
        from vllm.sampling_params import SamplingParams

        if not isinstance(params, SamplingParams):
            return
        for name, fault in _faults(params).items():
            if fault:
                raise VLLMValidationError(f"{name} {fault}.", parameter=name)
        if params.prompt_logprobs is not None:
            params.skip_reading_prefix_cache = True  # the cache holds no logits


def _faults(params: "SamplingParams") -> dict[str, Any]:
    """What vLLM lets through, and the sampler could only fail on."""
    return {
        "seed": not -(2**63) <= (params.seed or 0) < 2**63 and "must fit 64 bits",
        "repetition_penalty": not 1e-6 <= params.repetition_penalty <= 1e6 and "must be between 1e-6 and 1e6",
        "logit_bias": not all(map(math.isfinite, (params.logit_bias or {}).values())) and "must be finite",
        "prompt_logprob_token_ids": params.prompt_logprob_token_ids is not None and "is not supported",
        "prompt_logprob_start": params.prompt_logprob_start and "is not supported",
    }


def install() -> None:
    from vllm.platforms import current_platform

    from vllm_spyre.adapter import models, shims

    if isinstance(current_platform, SpyrePlatform):
        shims.apply()
        models.register()
