"""A decoder's weights for the CPU. They keep the checkpoint's types until `layers` packs them."""

from typing import Any

import torch
from torch import nn

from vllm_spyre.core.models.quantization import Fp8
from vllm_spyre.device.models.loader import Loader


class CpuLoader(Loader):
    def own_fields(self) -> dict[str, Any]:
        return {"max_expected_seq_len": 1} if "rope_parameters" in self.text else {}  # we have our own RoPE table

    def fp8_linear(self, linear: nn.Linear, fp8: Fp8) -> nn.Module:
        linear.weight_scale = nn.Parameter(torch.empty(linear.out_features, 1, device="meta"))
        return linear

    def reshape(self, name: str, tensor: torch.Tensor) -> torch.Tensor | None:
        return None if name.endswith(".input_scale") else tensor  # activations are not quantized

    def dtype_of(self, name: str, tensor: torch.Tensor) -> torch.dtype:
        return tensor.dtype
