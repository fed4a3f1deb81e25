"""A decoder's weights for the CPU. They keep the checkpoint's types until they are packed, unless int8 is asked for."""

from typing import Any

import torch
from torch import nn

from vllm_spyre.core.models.quantization import Scheme
from vllm_spyre.device.cpu.layers import int8
from vllm_spyre.device.models.loader import Loader


class CpuLoader(Loader):
    def own_fields(self) -> dict[str, Any]:
        return {"max_expected_seq_len": 1} if "rope_parameters" in self.text else {}  # we have our own RoPE table

    def quantized_linear(self, linear: nn.Linear, scheme: Scheme) -> nn.Module:
        linear.weight_scale = nn.Parameter(torch.empty(linear.out_features, 1, device="meta"))
        return linear

    def reshape(self, name: str, tensor: torch.Tensor) -> torch.Tensor | None:
        return None if name.endswith(".input_scale") else tensor  # a stored scale is coarser than none, or ours

    def dtype_of(self, name: str, tensor: torch.Tensor) -> torch.dtype:
        return tensor.dtype

    def place(self, model: Any, name: str, tensor: torch.Tensor) -> None:
        """Rounding as it loads means that the 16-bit model need not fit the memory."""
        path, _, kind = name.rpartition(".")
        layer = model.get_submodule(path)
        if self.deployment.int8 and kind == "weight" and ".layers." in path and isinstance(layer, nn.Linear):
            tensor, layer.rounding_scale = int8.rounded(tensor)
        super().place(model, name, tensor)
