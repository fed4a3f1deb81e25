"""Build a decoder of ibm-fms and fill it from a checkpoint, or refuse.

ibm-fms's own loader leaves a weight that it cannot place uninitialised, and its adapters and sharding lose FP8 scales.
So we use its adapters for what they know, a weight's name and order of rows, and place each tensor ourselves.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from fms.distributed.strategy import NoOpStrategy, TensorParallelStrategy
from fms.utils import serialization
from torch import nn
from transformers import PreTrainedConfig

from vllm_spyre.core.deployment import Deployment
from vllm_spyre.core.models import checkpoint, families, quantization
from vllm_spyre.core.models.checkpoint import Headers
from vllm_spyre.device.models import vision, weights
from vllm_spyre.device.models.weights import refuse_mismatch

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
NUDGE = 1e-6  # ibm-fms keeps the MLP's width as a ratio, multiplies it back and rounds down, which can lose a unit
EMBEDDING, HEAD = "base_model.embedding.weight", "head.weight"
EMBEDDER_PARTS = re.compile(r"model\.(embed_tokens|layers|norm)\b")  # its checkpoint may also hold any head
SUMMED_BIASES = (".dense.bias", ".w2.bias")  # of layers whose outputs are added up over the ranks


class Loader(ABC):
    """Each back end has a subclass, which says in what form it takes the weights."""

    def __init__(self, deployment: Deployment, config: PreTrainedConfig, headless: bool = False) -> None:
        plain = config.to_dict()
        self.deployment, self.config, self.headless = deployment, config, headless
        self.text = families.text_config(plain)
        self.family = families.decoder(self.text) if headless else families.generator(plain)
        self.scheme = quantization.read(plain)
        self.may_tie = headless or any(part.get("tie_word_embeddings") for part in (plain, self.text))
        self.module = import_module(f"fms.models.{self.family.module}")
        self.stored_config = getattr(self.module, self.family.config)().updated(**_fields(self.family, self.text))

    @abstractmethod
    def own_fields(self) -> dict[str, Any]:
        """Fields of ibm-fms's config that differ from the checkpoint's."""

    @abstractmethod
    def quantized_linear(self, linear: nn.Linear, scheme: quantization.Scheme) -> nn.Module:
        """What stands in for a layer whose weights are quantized."""

    @abstractmethod
    def reshape(self, name: str, tensor: torch.Tensor) -> torch.Tensor | None:
        """A whole tensor in the shape that the model has for it, or None if the model has no use for it."""

    @abstractmethod
    def dtype_of(self, name: str, tensor: torch.Tensor) -> torch.dtype: ...

    def verify(self, headers: Headers) -> None:
        """Refuse unless the checkpoint has each weight of the model, at its size, and no other."""
        self._verified_names(headers)
        if hasattr(self.config, "vision_config"):
            vision.verify(self.deployment, self.config, headers)

    def load(self) -> Any:
        model = self._random() if self.deployment.random_weights else self._stored()
        model.post_init()
        if hasattr(self.config, "vision_config"):
            model.base_model.embedding = _IdsOrEmbeddings.from_pretrained(model.base_model.embedding.weight)
        return model.eval().requires_grad_(False)

    def _verified_names(self, headers: Headers) -> Collection[str]:
        given = dict(self._tensors(headers, headers_only=True))
        wanted = self._build(given.keys(), ranks=1).state_dict()
        tied = self._left_to_tie(given.keys())
        refuse_mismatch(
            self.deployment.folder,
            missing=wanted.keys() - given.keys() - {tied},
            unused=given.keys() - wanted.keys(),
            resized=[name for name in wanted.keys() & given.keys() if wanted[name].shape != given[name].shape],
        )
        return given.keys()

    def _stored(self) -> Any:
        # Start-up has verified the tie. Since then, vLLM has cleared tie_word_embeddings if a head is stored.
        self.may_tie = True
        headers = checkpoint.read_headers(Path(self.deployment.folder))
        model = self._build(self._verified_names(headers), self.deployment.ranks)
        for name, whole in self._tensors(headers, headers_only=False):
            self.place(model, name, _shard(name, whole, model.get_parameter(name).shape, self.deployment.ranks))
        return model

    def _random(self) -> Any:
        blocks = self._build([], ranks=1).base_model.layers.named_modules(prefix="base_model.layers")
        scales = [f"{path}.weight_scale" for path, part in blocks if isinstance(part, nn.Linear)]
        model = self._build(scales, self.deployment.ranks)
        torch.manual_seed(0)
        for name, empty in list(model.named_parameters()):
            values = torch.randn(empty.shape) * 0.02 if empty.dim() > 1 else torch.ones(empty.shape)
            self.place(model, name, values.to(empty.dtype))
        return model

    def _left_to_tie(self, names: Collection[str]) -> str | None:
        """As in transformers, either of a tied pair may be the one that is stored. If both are, each is used."""
        if not self.may_tie:
            return None
        return next((name for name in (HEAD, EMBEDDING) if name not in names), None)

    def _build(self, names: Collection[str], ranks: int) -> Any:
        """The model for a checkpoint with these tensors, with no memory behind its weights."""
        fields = self.own_fields() | {"tie_heads": self._left_to_tie(names) is not None}
        strategy = _TensorParallel(torch.distributed.group.WORLD) if ranks > 1 else NoOpStrategy
        with torch.device("meta"):
            model = getattr(self.module, self.family.model)(self.stored_config.updated(**fields), strategy)
        for path, part in list(model.named_modules()):
            if self.scheme and isinstance(part, nn.Linear) and f"{path}.weight_scale" in names:
                model.set_submodule(path, self.quantized_linear(part, self.scheme))
        return model

    def _tensors(self, headers: Headers, headers_only: bool) -> Iterator[tuple[str, torch.Tensor]]:
        """Whole, and under the names that the model has for them."""
        folder = self.deployment.folder
        for stored_path, layer in weights.layers(folder, headers, self.scheme, vision=False, headers_only=headers_only):
            path = _text_only_path(stored_path, self.family.body)
            if self.headless and not EMBEDDER_PARTS.match(path):
                continue
            if not re.search(r"\.\d+\.", path):  # ibm-fms has FP8 layers only in its blocks
                layer = weights.dequantized(layer)
            if self.family.lacks_output_bias and path.endswith(".o_proj") and "weight" in layer:
                layer["bias"] = layer["weight"].new_zeros(layer["weight"].shape[:1], dtype=torch.float32)
            for kind, tensor in layer.items():
                with weights.reshaping(folder, stored_path):
                    adapted = self._adapted(path, kind, tensor)
                yield from adapted.items()

    def _adapted(self, path: str, kind: str, tensor: torch.Tensor) -> dict[str, torch.Tensor]:
        """A bias or scale goes through the adapter under its weight's name, so it is split and reordered with it."""
        alias = "weight" if kind in ("bias", *weights.SCALES) else kind
        adapter = self.family.adapter or self.family.module
        parts = serialization.get_adapted(
            adapter, "hf", {f"{path}.{alias}": tensor}, {"model_config": self.stored_config}
        )
        adapted = {}
        for aliased, part in parts.items():
            name = aliased.removesuffix(alias) + kind
            reshaped = self.reshape(name, part)
            if reshaped is not None:
                adapted[name] = reshaped
        return adapted

    def place(self, model: Any, name: str, tensor: torch.Tensor) -> None:
        path, _, kind = name.rpartition(".")
        layer = model.get_submodule(path)
        dtype = self.dtype_of(name, tensor)
        own = tensor.to(dtype, copy=True, memory_format=torch.contiguous_format)  # not a view of the file
        setattr(layer, kind, nn.Parameter(own, requires_grad=False))


class _IdsOrEmbeddings(nn.Embedding):
    """A vision model's decoder is given embeddings, which ibm-fms's Llama and Qwen3 would look up again."""

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return inputs if inputs.is_floating_point() else super().forward(inputs)


class _TensorParallel(TensorParallelStrategy):
    def _distribute_layer(self, block: Any, layer: int) -> nn.Module:
        block.ff_sub_layer.hidden_dim += NUDGE
        return super()._distribute_layer(block, layer)


def _fields(family: families.Family, text: families.Config) -> dict[str, Any]:
    fields = {ours: text[theirs] for ours, theirs in (SHARED_FIELDS | dict(family.fields)).items() if theirs in text}
    fields |= {"hidden_grow_factor": (text["intermediate_size"] + NUDGE) / text["hidden_size"], "multiple_of": 1}
    fields |= {"fused_weights": False, "p_dropout": 0.0}
    fields = dict(family.defaults) | fields
    if (fields.get("pad_id") or 0) >= text["vocab_size"]:  # torch refuses it, and only training uses it
        fields["pad_id"] = None
    if "rope_parameters" in fields:  # the table is ours, so these are all that ibm-fms needs
        given = fields["rope_parameters"]
        fields["rope_parameters"] = {
            "rope_theta": given["rope_theta"],
            "factor": given.get("factor") or 1,
            "original_max_position_embeddings": given["original_max_position_embeddings"],
            "llama_4_scaling_beta": given.get("llama_4_scaling_beta") or 0,
        }
    return fields


def _text_only_path(path: str, body: str) -> str:
    """A layer's path in a plain text model, given its path in a vision model or in one saved without its head."""
    path = re.sub(r"^language_model\.|(?<=^model\.)language_model\.", "", path)
    return path if path.partition(".")[0] in (body, "lm_head") else f"{body}.{path}"


def _shard(name: str, tensor: torch.Tensor, shape: torch.Size, ranks: int) -> torch.Tensor:
    """This rank's part, of that shape. With fewer key heads than ranks, neighbours hold the same one."""
    rank = torch.distributed.get_rank() if ranks > 1 else 0
    if rank and name.endswith(SUMMED_BIASES):
        return torch.zeros_like(tensor)
    for axis, size in enumerate(shape):
        parts = tensor.shape[axis] // size
        tensor = tensor.narrow(axis, rank * parts // ranks * size, size)
    return tensor
