"""What a model's files say of it, and whether we can compute that. No weights are loaded."""

import copy
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from vllm.config import ModelConfig
from vllm.engine.arg_utils import EngineArgs

from vllm_spyre.adapter import models, source
from vllm_spyre.core import checkpoint, families
from vllm_spyre.core.checks import Finding
from vllm_spyre.core.deployment import Deployment
from vllm_spyre.core.errors import Refusal
from vllm_spyre.core.settings import Settings
from vllm_spyre.device import loader

FP8_INSTALL = "pip install --no-deps fms-model-optimizer==0.8.7 torchao==0.11.0 && pip install pandas pkginfo"


@dataclass(frozen=True)
class Model:
    folder: Path
    architecture: str
    config: ModelConfig
    text: families.Config  # the language model's part of config.json
    pooling: bool
    fp8: bool
    stored_dtype: str
    engine_args: dict[str, Any] = field(default_factory=dict)  # vLLM's arguments that the files decide


def inspect(args: EngineArgs, settings: Settings) -> Model:
    folder = source.locate(args, settings, weights=False)
    raw = checkpoint.read_json(folder / "config.json")
    name = families.architecture(raw | args.hf_overrides if isinstance(args.hf_overrides, dict) else raw)
    fp8 = families.is_fp8(raw)
    if fp8 and not (find_spec("fms_mo") and find_spec("torchao")):
        raise Refusal(f"An FP8 model needs fms-model-optimizer: {FP8_INSTALL}")
    models.load(name)
    config = _model_config(args)
    text, pooling = families.text_config(config.hf_config.to_dict()), config.runner_type == "pooling"
    if pooling:
        _check_pooling(name, text, fp8)
    else:
        families.decoder(text)
    stored_dtype = str(raw.get("dtype") or raw.get("torch_dtype") or text.get("dtype") or "float32")
    return Model(folder, name, config, text, pooling, fp8, stored_dtype)


def check_weights(args: EngineArgs, deployment: Deployment, model: Model, download: bool) -> list[Finding]:
    if not download and not checkpoint.is_path(args.model):
        return [Finding("weights", "unknown", "They are on the hub, and were not downloaded.")]
    if deployment.random_weights:
        return []
    found = checkpoint.weights(source.locate(args, deployment.settings, weights=True))
    if not model.pooling:
        loader.verify(deployment, model.config.hf_config)
    return [Finding("weights", "ok", f"{len(found)} tensors, in whole files.")]


def _model_config(args: EngineArgs) -> ModelConfig:
    probe = copy.copy(args)
    probe.max_model_len, probe.dtype, probe.config_format = None, "float32", "hf"
    try:
        return probe.create_model_config()
    except Exception as error:  # transformers and vLLM raise many kinds for a config that they cannot read
        raise Refusal(
            f"The config of {args.model} is not usable: {source.first_line(error)}. {families.SUPPORTED}"
        ) from None


def _check_pooling(name: str, text: families.Config, fp8: bool) -> None:
    if text["model_type"] not in (*families.ENCODERS, "qwen3") or fp8:
        raise Refusal(f"{name}{' in FP8' if fp8 else ''} cannot be used for pooling. {families.SUPPORTED}")
    if text["model_type"] not in families.ENCODERS:
        families.decoder(text)
    elif text.get("position_embedding_type", "absolute") != "absolute":
        raise Refusal(f"Position embeddings of type {text['position_embedding_type']} are not supported.")
