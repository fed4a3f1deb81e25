"""Linear layers, from the weights as a checkpoint stores them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from vllm_spyre.core.deployment import Deployment
from vllm_spyre.device.cpu.layers import int8, products
from vllm_spyre.device.cpu.layers.products import Product

Pack = Callable[..., Product]  # layers that read the same input -> one product in their place


def packer(deployment: Deployment) -> Pack:
    return partial(int8_linear if deployment.int8 else linear, getattr(torch, deployment.dtype))


def linear(dtype: torch.dtype, *parts: Any) -> Product:
    weight = torch.cat([part.weight.to(dtype) for part in parts]) if parts[1:] else parts[0].weight.to(dtype)
    bias = _bias(parts, dtype)
    if not any(hasattr(part, "weight_scale") for part in parts):
        return products.pack(weight, bias)

    # A CPU has no FP8 arithmetic. The values widen exactly, and their scales apply to the result in fp32.
    scale = _stored_scales(parts)
    product, shift = products.pack(weight, None), torch.zeros(()) if bias is None else bias.float()
    return lambda x: torch.addcmul(shift, product(x), scale).to(dtype)


def int8_linear(dtype: torch.dtype, *parts: Any) -> Product:
    values, scales = zip(*map(_rounded, parts))
    return int8.pack(torch.cat(values), torch.cat(scales) * _stored_scales(parts), _bias(parts, torch.float32), dtype)


def _rounded(layer: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """The loader has rounded the layers of a decoder's blocks already."""
    return (layer.weight, layer.rounding_scale) if hasattr(layer, "rounding_scale") else int8.rounded(layer.weight)


def _bias(parts: Sequence[Any], dtype: torch.dtype) -> torch.Tensor | None:
    return None if getattr(parts[0], "bias", None) is None else torch.cat([part.bias.to(dtype) for part in parts])


def _stored_scales(parts: Sequence[Any]) -> torch.Tensor:
    """One for each output. A checkpoint may leave any layer unquantized."""
    scales = [getattr(part, "weight_scale", torch.ones(len(part.weight))) for part in parts]
    return torch.cat([scale.float().flatten() for scale in scales])
