"""Build a decoder of ibm-fms and fill it from a checkpoint, or refuse.

These are the steps of `fms.models.get_model`, which leaves weights that it cannot find uninitialised.
"""

import re
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import fms.models.granite  # noqa: F401  (registers the adapter that we extend)
import torch
from fms.distributed.strategy import NoOpStrategy, TensorParallelStrategy
from fms.modules import UninitializedModule
from fms.utils import serialization
from transformers import PreTrainedConfig

from vllm_spyre.core import checkpoint, families
from vllm_spyre.core.deployment import Deployment
from vllm_spyre.core.errors import Refusal
from vllm_spyre.device import rope

SHARED_FIELDS = {
    "src_vocab_size": "vocab_size",
    "emb_dim": "hidden_size",
    "nheads": "num_attention_heads",
    "kvheads": "num_key_value_heads",
    "nlayers": "num_hidden_layers",
    "norm_eps": "rms_norm_eps",
    "activation_fn": "hidden_act",
    "max_expected_seq_len": "max_position_embeddings",
}
NOT_OURS = re.compile(  # buffers of older checkpoints, cache scales (the card's are all 1), and the vision half
    r"\.(inv_freq|attn\.(masked_)?bias|[kv]_scale)$|^(model\.)?(vision_tower|multi_modal_projector|image_newline)"
)
CARD_HEAD_SIZE = 128  # Granite Vision's heads compile only at this size

Weights = Mapping[str, tuple[str, checkpoint.Weight]]  # name in a text-only checkpoint -> (name in the file, header)


def verify(deployment: Deployment, config: PreTrainedConfig) -> None:
    """Refuse unless the checkpoint has each weight of the model, at its size, and no other. Reads only headers."""
    found = _language_weights(deployment)
    model, adapter = _build(deployment, config, found, ranks=1)
    headers = {name: torch.empty(weight.shape, device="meta") for name, (_, weight) in found.items()}
    try:
        given = serialization.get_adapted(adapter, "hf", headers, {"model_config": model.config})
    except (RuntimeError, ValueError) as error:
        raise Refusal(f"The weights in {deployment.folder} do not fit its config.json: {error}") from None
    wanted = _own_weights(model)
    refuse_mismatch(
        deployment.folder,
        missing=wanted.keys() - given.keys(),
        unused=given.keys() - wanted.keys(),
        resized=[name for name in wanted.keys() & given.keys() if wanted[name].numel() != given[name].numel()],
    )


def load_decoder(deployment: Deployment, config: PreTrainedConfig, headless: bool = False) -> Any:
    """On a card the weights are fp16, or FP8. On the CPU they keep the checkpoint's types until they are packed."""
    found = _language_weights(deployment)
    if headless:
        found = {name: entry for name, entry in found.items() if name != "lm_head.weight"}
    model, adapter = _build(deployment, config, found, deployment.ranks, headless)
    if deployment.random_weights:
        torch.manual_seed(0)
        model._apply(lambda t: (torch.randn(t.shape) * 0.02 if t.dim() > 1 else torch.ones(t.shape)).to(t.dtype))
    else:
        _fill(model, adapter, found, deployment)
    model.post_init()
    model.eval().requires_grad_(False)
    if deployment.on_card:
        for name, weight in model.named_parameters():
            if weight.dtype == torch.bfloat16 or (weight.dtype == torch.float32 and not name.endswith("_scale")):
                weight.data = weight.data.half()
        if hasattr(model.base_model, "rot_emb"):
            head_size = families.text_config(config.to_dict())["head_dim"]
            rope.overwrite(model.base_model.rot_emb, config.get_text_config(), head_size)
    return model


def _language_weights(deployment: Deployment) -> Weights:
    stored = {} if deployment.random_weights else checkpoint.weights(Path(deployment.folder))
    return {
        re.sub(r"^language_model\.|(?<=^model\.)language_model\.", "", name): (name, weight)
        for name, weight in stored.items()
        if not NOT_OURS.search(name)
    }


def _own_weights(model: Any) -> dict[str, torch.Tensor]:
    return {n: w for n, w in model.state_dict().items() if not (n == "head.weight" and model.config.tie_heads)}


def _fields(deployment: Deployment, family: families.Family, config: families.Config, text: families.Config) -> dict:
    fields = {ours: text[theirs] for ours, theirs in (SHARED_FIELDS | dict(family.fields)).items() if theirs in text}
    # ibm-fms multiplies the ratio back and rounds down, which can lose a unit without the nudge.
    fields |= {"hidden_grow_factor": text["intermediate_size"] / text["hidden_size"] + 1e-9, "multiple_of": 1}
    fields |= {"fused_weights": False, "p_dropout": 0.0}
    fields = dict(family.defaults) | fields
    if "rope_parameters" in fields:
        fields["rope_parameters"] = {"llama_4_scaling_beta": 0} | fields["rope_parameters"]
    if deployment.on_card and config["model_type"] == "llava_next" and family.module == "granite":
        fields |= {"head_dim": max(text["head_dim"], CARD_HEAD_SIZE), "pad_id": -1}
    if not deployment.on_card and "rope_parameters" in text:
        fields["max_expected_seq_len"] = 1  # the CPU has its own table
    if deployment.fp8:
        # Imported for FP8 alone: it is slow to load, and replaces a torch operation in the whole process.
        from fms_mo.aiu_addons import _infer_quantization_config

        fields["linear_config"] = _infer_quantization_config(config["quantization_config"])
    return fields


def _build(
    deployment: Deployment, config: PreTrainedConfig, found: Weights, ranks: int, headless: bool = False
) -> tuple[Any, str]:
    """The model, with no memory behind its weights, and the name of its weight adapter."""
    plain = config.to_dict()
    text = families.text_config(plain)
    family = families.decoder(text)
    may_tie = headless or any(part.get("tie_word_embeddings") for part in (plain, text))
    fields = _fields(deployment, family, plain, text) | {"tie_heads": may_tie and "lm_head.weight" not in found}
    module = import_module(f"fms.models.{family.module}")
    strategy = TensorParallelStrategy(torch.distributed.group.WORLD) if ranks > 1 else NoOpStrategy
    with torch.device("meta"):
        model = getattr(module, family.model)(getattr(module, family.config)().updated(**fields), strategy)
        for name, part in list(model.named_modules()):
            if isinstance(part, UninitializedModule):  # whether a layer is FP8 depends on its name
                model.set_submodule(name, linear := part.initialize(name))
                linear.module_name = name
    return model, family.adapter or family.module


def _fill(model: Any, adapter: str, found: Weights, deployment: Deployment) -> None:
    tensors = serialization.LazySafetensorsDict()
    for name, (stored, weight) in found.items():
        tensors.set_lazy_tensor(stored, weight.file, torch.device("cpu"))
        tensors.data[name] = tensors.data.pop(stored)
    dtype = torch.float16 if deployment.on_card and not deployment.fp8 else None
    strategy = "tp" if deployment.ranks > 1 else None
    serialization.load_state_dict_into_model(model, tensors, adapter, "hf", dtype, distributed_strategy=strategy)
    refuse_mismatch(deployment.folder, missing=[name for name, weight in _own_weights(model).items() if weight.is_meta])


def refuse_mismatch(folder: str, **faults: Any) -> None:
    if found := [f"{len(names)} {kind}, such as {min(names)}" for kind, names in faults.items() if names]:
        raise Refusal(
            f"The weights in {folder} do not fit its config.json: {'; '.join(found)}. Download the model again."
        )


def _widen_heads(tensors: Mapping[str, torch.Tensor], model_config: Any, **_: Any) -> dict[str, torch.Tensor]:
    """Pad each head with zeros up to the configured size, which changes no attention score."""
    size = model_config.emb_dim // model_config.nheads
    widened = dict(tensors)
    for name, tensor in tensors.items():
        axis = 0 if ".attn.in_proj." in name else 1 if name.endswith(".attn.dense.weight") else None
        if axis is not None and size < model_config.head_dim:
            heads = tensor.unflatten(axis, (-1, size)).movedim(axis + 1, -1)
            heads = torch.nn.functional.pad(heads, (0, model_config.head_dim - size))
            widened[name] = heads.movedim(-1, axis + 1).flatten(axis, axis + 1)
    return widened


serialization.register_adapter_step("granite", "widen_heads", _widen_heads)
serialization.extend_adapter("granite", "hf", ["widen_heads"])
