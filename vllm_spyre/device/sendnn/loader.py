"""A decoder's weights for a card: fp16, or FP8 with their scales."""

from typing import Any

import torch
from torch import nn

from vllm_spyre.core.models.quantization import Scheme
from vllm_spyre.device.models import rope, weights
from vllm_spyre.device.models.loader import Loader

VISION_HEAD_SIZE = 128  # Granite Vision's heads compile only at this size


class CardLoader(Loader):
    @property
    def _static(self) -> bool:
        """Whether activations have stored scales. The layer then takes one scale for its whole weight."""
        return bool(self.scheme and self.scheme.static)

    def own_fields(self) -> dict[str, Any]:
        if self.config.model_type == "llava_next" and self.family.module == "granite":
            return {"head_dim": max(self.text["head_dim"], VISION_HEAD_SIZE), "pad_id": -1}
        return {}

    def quantized_linear(self, linear: nn.Linear, scheme: Scheme) -> nn.Module:
        # Imported for FP8 alone: it is slow to load, and replaces a torch operation in the whole process.
        from fms_mo.aiu_addons.fp8.fp8_linear import FP8Linear

        # It cannot mix strategies. A weight's one scale is the same when repeated for each channel, and a scale
        # for each token is finer than one for the step, which would make a request depend on its neighbours.
        stored = {"strategy": "tensor" if self._static else "channel", "symmetric": True, "dynamic": False}
        inputs = stored if self._static else {"strategy": "token", "dynamic": True}
        config = {"weights": stored, "input_activations": inputs if scheme.activations else None}
        with torch.device("meta"):
            return FP8Linear(linear.in_features, linear.out_features, linear.bias is not None, config)

    def reshape(self, name: str, tensor: torch.Tensor) -> torch.Tensor | None:
        if self._static and name.endswith(weights.SCALES):
            return tensor[0]
        if name.endswith(".input_scale"):
            return None
        head_size = self.text["head_dim"]
        return _widened(name, tensor, head_size, self.own_fields().get("head_dim", head_size))

    def dtype_of(self, name: str, tensor: torch.Tensor) -> torch.dtype:
        is_fp32_scale = tensor.dtype == torch.float32 and name.endswith(weights.SCALES)
        return tensor.dtype if tensor.dtype == weights.FP8 or is_fp32_scale else torch.float16

    def load(self) -> Any:
        model = super().load()
        if self.scheme and not self.scheme.activations:
            # With weights alone in FP8, the layer computes in its scale's type, and leaves the bias as it is.
            for layer in model.modules():
                if getattr(layer, "has_bias", False):
                    layer.bias.data = layer.bias.data.to(layer.weight_scale.dtype)
        if hasattr(model.base_model, "rot_emb"):
            rope.overwrite(model.base_model.rot_emb, self.config.get_text_config(), self.text["head_dim"])
        return model


def _widened(name: str, tensor: torch.Tensor, size: int, wanted: int) -> torch.Tensor:
    """Pad each attention head with zeros, which changes no score."""
    axis = 0 if ".attn.in_proj." in name else 1 if name.endswith(".attn.dense.weight") else None
    if axis is None or size == wanted:
        return tensor
    heads = tensor.unflatten(axis, (-1, size))
    shape = [*heads.shape[: axis + 1], wanted, *heads.shape[axis + 2 :]]
    padded = heads.new_ones(shape) if name.endswith("_scale") else heads.new_zeros(shape)
    padded.narrow(axis + 1, 0, size).copy_(heads)
    return padded.flatten(axis, axis + 1)
