"""vLLM's hooks for a platform."""

import os
from functools import partial
from typing import TYPE_CHECKING

from vllm.platforms.interface import Platform, PlatformEnum

from vllm_spyre import GUARD

if TYPE_CHECKING:  # this module is imported while vLLM itself still is
    from vllm.config import VllmConfig
    from vllm.inputs import EngineInput
    from vllm.pooling_params import PoolingParams
    from vllm.sampling_params import SamplingParams
    from vllm.utils.argparse_utils import FlexibleArgumentParser

SERVER_DEFAULTS = {
    "middleware": [GUARD],  # --middleware adds to it
    "shutdown_timeout": 120,
    "max_num_queued_reqs": 4096,
    "mm_processor_cache_gb": 0.25,  # clients could fill vLLM's 4 GiB with pixels
}


class SpyrePlatform(Platform):
    _enum = PlatformEnum.OOT
    device_name = "spyre"
    device_type = "cpu"  # tensors stay on the host, even with a card
    dist_backend = "gloo"
    simple_compile_backend = "eager"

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
            from vllm_spyre.adapter.shims import processes

            processes.prepare_server()
            parser.set_defaults(**SERVER_DEFAULTS)

    @classmethod
    def check_and_update_config(cls, vllm_config: "VllmConfig") -> None:
        """All else was decided before the config was made: see `startup.pipeline`."""
        from vllm_spyre.adapter.inputs import validation

        if vllm_config.model_config is not None:
            validation.configure(vllm_config)

    def get_max_output_tokens(self, prompt_len: int) -> int:
        from vllm_spyre.adapter.inputs import validation

        return validation.room_for_reply(prompt_len)

    @classmethod
    def validate_request(cls, processed_inputs: "EngineInput", params: "SamplingParams | PoolingParams") -> None:
        from vllm_spyre.adapter.inputs import validation

        validation.validate(processed_inputs, params)


def install() -> None:
    from vllm.platforms import current_platform

    from vllm_spyre.adapter import shims
    from vllm_spyre.adapter.models import registry

    if isinstance(current_platform, SpyrePlatform):
        shims.apply()
        registry.register()
