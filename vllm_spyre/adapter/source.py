"""Find a model's files, on disk or on the hub."""

import os
from pathlib import Path

from huggingface_hub import snapshot_download
from vllm.engine.arg_utils import EngineArgs

from vllm_spyre.core import checkpoint
from vllm_spyre.core.errors import Refusal
from vllm_spyre.core.settings import Settings

MODELCAR_WAIT_S, WAIT_S = 300, 10


def locate(args: EngineArgs, settings: Settings, weights: bool) -> Path:
    """The folder with config.json and, if asked for, the weights."""
    if checkpoint.is_path(args.model):
        usual = MODELCAR_WAIT_S if os.environ.get("MODEL_INIT_MODE") == "async" else WAIT_S
        checkpoint.wait_for(
            Path(args.model), usual if settings.model_wait_seconds is None else settings.model_wait_seconds
        )
        return Path(args.model).absolute()
    patterns = ["config.json", *(["model*.safetensors", checkpoint.INDEX] if weights else [])]
    try:
        return Path(
            snapshot_download(
                args.model,
                revision=args.revision,
                cache_dir=args.download_dir,
                token=args.hf_token,
                allow_patterns=patterns,
            )
        )
    except Exception as error:  # the hub's client raises those of its transport too
        raise Refusal(
            f"{args.model} is no local folder, and the hub did not supply it ({first_line(error)}). "
            "Check the name, the network, HF_TOKEN and HF_HUB_OFFLINE, or give the path of a folder."
        ) from None


def first_line(error: BaseException) -> str:
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    # pydantic starts with a count of its errors, and ends each with the whole input.
    return next((line for line in lines if "validation error" not in line), repr(error)).split(" [type=")[0]
