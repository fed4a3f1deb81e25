"""Patches to the way from arguments to a config."""

import sys
from functools import wraps
from typing import Any

from vllm.engine.arg_utils import EngineArgs

from vllm_spyre.adapter.platform import SpyrePlatform
from vllm_spyre.adapter.shims import shim, vllm_source
from vllm_spyre.core.errors import Refusal


@shim(condition=lambda: "EngineArgs" not in vllm_source("platforms/interface.py"))
def decide_before_config() -> None:
    """No platform hook sees the arguments, so none can tell a limit that was given from a default."""
    upstream = EngineArgs.create_engine_config

    @wraps(upstream)
    def create_engine_config(self: EngineArgs, *args: Any, **kwargs: Any) -> Any:
        from vllm_spyre.adapter import config

        try:
            return config.create(self, lambda decided: upstream(decided, *args, **kwargs), SpyrePlatform.serving)
        except Refusal as refusal:
            if SpyrePlatform.serving:
                sys.exit(f"vllm-spyre: {refusal}")  # with no traceback to bury it
            raise

    EngineArgs.create_engine_config = create_engine_config
