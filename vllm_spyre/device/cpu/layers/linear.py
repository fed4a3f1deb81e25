"""Linear layers, from the weights as a checkpoint stores them."""

from typing import Any

import torch

from vllm_spyre.device.cpu.layers import products
from vllm_spyre.device.cpu.layers.products import Product


def linear(dtype: torch.dtype, *parts: Any) -> Product:
    """One product in place of several layers that read the same input."""
    weight = torch.cat([part.weight.to(dtype) for part in parts]) if parts[1:] else parts[0].weight.to(dtype)
    bias = None if getattr(parts[0], "bias", None) is None else torch.cat([part.bias.to(dtype) for part in parts])
    if not any(hasattr(part, "weight_scale") for part in parts):
        return products.pack(weight, bias)

    # A CPU has no FP8 arithmetic. The values widen exactly, and their scales apply to the result in fp32.
    scale = torch.cat([_scales(part) for part in parts])
    product, shift = products.pack(weight, None), torch.zeros(()) if bias is None else bias.float()
    return lambda x: torch.addcmul(shift, product(x), scale).to(dtype)


def _scales(layer: Any) -> torch.Tensor:
    """One for each output. A checkpoint may leave any layer unquantized."""
    return layer.weight_scale.float().flatten() if hasattr(layer, "weight_scale") else torch.ones(len(layer.weight))
