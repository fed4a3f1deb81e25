"""What a model's files say of it, and whether we can compute that. No weights are loaded."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from vllm.config import ModelConfig
from vllm.engine.arg_utils import EngineArgs

from vllm_spyre.adapter.models import pooling_setup, registry, source, tokenizer
from vllm_spyre.core import phases
from vllm_spyre.core.config.settings import Settings
from vllm_spyre.core.deployment import Deployment
from vllm_spyre.core.errors import Refusal
from vllm_spyre.core.models import checkpoint, encoders, families, quantization
from vllm_spyre.core.models.chain import Chain
from vllm_spyre.core.startup import report
from vllm_spyre.core.startup.report import Finding
from vllm_spyre.device.backend import Backend
from vllm_spyre.device.models import encoder_class, encoder_weights

ENCODER_SIZES = ("hidden_size", "num_hidden_layers", "num_attention_heads", "vocab_size")


@dataclass(frozen=True)
class Model:
    files: source.Source
    architecture: str
    config: ModelConfig
    text: families.Config  # the language model's part of config.json
    chain: Chain | None  # of a pooling model
    quantized: str | None  # the kind of its scheme
    stored_dtype: str
    engine_args: dict[str, Any] = field(default_factory=dict)  # vLLM's arguments that the files decide

    @property
    def folder(self) -> Path:
        return self.files.folder

    @property
    def title(self) -> str:
        """Its architecture, under transformers' name."""
        if not encoders.is_other(self.text):
            return self.architecture
        return f"{encoder_class.prefix(self.text['model_type'])}{self.architecture.removeprefix(encoders.OTHER)}"

    @property
    def pooling(self) -> bool:
        return self.chain is not None


def inspect(args: EngineArgs, settings: Settings) -> Model:
    files = source.locate(args, settings)
    raw = checkpoint.read_json(files.folder / "config.json")
    if raw.get("transformers_weights") not in (None, checkpoint.WHOLE, checkpoint.INDEX):
        raise Refusal(f"config.json names its weights in transformers_weights. Call them {checkpoint.WHOLE} instead.")
    overridden = raw | args.hf_overrides if isinstance(args.hf_overrides, dict) else raw
    named = pooling_setup.name_encoder(args, files.folder, overridden)
    name = families.architecture(overridden | named)
    scheme = quantization.read(raw)
    quantized = scheme.kind if scheme else None
    registry.load(name)

    decided = {"model": files.model} | tokenizer.engine_args(args, files) | _hf_overrides(args, named)
    config = _model_config(args, decided)
    text = text_of(config)
    chain = None
    if config.runner_type == "pooling":
        chain = pooling_setup.read(args, files.folder, name, text, quantized)
        # vLLM's bound on a request's `dimensions`. ALBERT and ELECTRA have that name for another size.
        is_free = chain.modes and not hasattr(type(config.hf_config), "embedding_size")
        width = {"embedding_size": chain.width} if is_free else {}
        decided |= pooling_setup.engine_args(args, chain, text) | _hf_overrides(args, named | width)
        config = _model_config(args, decided)
        own_tokenizer = tokenizer.load(config, files)
        if encoders.is_other(text):
            text = pooling_setup.fit_other(text, config, own_tokenizer)
        pooling_setup.prepare_inputs(args, files.folder, chain, config, own_tokenizer)
    else:
        families.generator(config.hf_config.to_dict())
        tokenizer.load(config, files)
    if name in families.VISION:
        tokenizer.check_image_processor(config)
    stored_dtype = str(raw.get("dtype") or raw.get("torch_dtype") or text.get("dtype") or "float32")
    return Model(files, name, config, text, chain, quantized, stored_dtype, decided)


def text_of(config: ModelConfig) -> families.Config:
    stored = config.hf_config.to_dict()
    if encoders.is_encoder(stored):  # transformers knows each encoder's own names for the usual sizes
        sizes = {name: getattr(config.hf_config, name, None) for name in ENCODER_SIZES}
        if unknown := [name for name, size in sizes.items() if not isinstance(size, int)]:
            raise Refusal(f"This {stored['model_type']} model has no {unknown[0]}, so it cannot be sized.")
        stored |= sizes
    return families.text_config(stored)


def check_weights(
    args: EngineArgs, backend: Backend, deployment: Deployment, model: Model, download: bool
) -> list[Finding]:
    if deployment.random_weights:
        return []
    steps = [step for step in model.chain.steps if step.shapes()] if model.chain else []
    modules = [step.path for step in steps]
    source.require_weights(model.files, modules)
    if model.files.on_hub:
        if not download:
            return [Finding("weights", "unknown", "They are on the hub, and were not downloaded.")]
        with phases.phase(f"Fetching the weights of {model.files.model}"):
            source.fetch_weights(args, model.files, modules)
    headers = checkpoint.read_headers(model.folder)
    if model.pooling:
        encoder_weights.verify(model.folder, model.config.hf_config, headers, steps)
    else:
        backend.verify_decoder(deployment, model.config.hf_config, headers)
    return [Finding("weights", "ok", f"{len(headers)} tensors, in whole files.")]


def _hf_overrides(args: EngineArgs, ours: dict[str, Any]) -> dict[str, Any]:
    """The argument that applies the user's overrides of config.json, and then ours."""
    if not ours:
        return {}
    if callable(args.hf_overrides):
        return {"hf_overrides": partial(_override, args.hf_overrides, ours)}
    return {"hf_overrides": {**args.hf_overrides, **ours}}


def _override(theirs: Callable[[Any], Any], ours: dict[str, Any], config: Any) -> Any:
    config = theirs(config)
    config.update(ours)
    return config


def _model_config(args: EngineArgs, decided: dict[str, Any]) -> ModelConfig:
    probe = copy.copy(args)
    vars(probe).update(decided)
    probe.max_model_len, probe.dtype, probe.config_format = None, "float32", "hf"
    probe.pooler_config = copy.copy(probe.pooler_config)  # vLLM fills it in
    try:
        return probe.create_model_config()
    except ValidationError as error:  # of a flag, or of a field of config.json
        raise Refusal(f"The config of {args.model} is not usable: {report.cause(error)}") from None
    except Exception as error:  # transformers and vLLM raise many kinds for a config that they cannot read
        raise Refusal(
            f"The config of {args.model} is not usable: {source.first_line(error)}. {families.SUPPORTED}"
        ) from None
