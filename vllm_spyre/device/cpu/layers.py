"""Layers for the CPU that take few operations each, on weights packed once for the processor's matrix kernels."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn import functional

from vllm_spyre.device.processor import has_bf16_kernels

Product = Callable[[torch.Tensor], torch.Tensor]
FEW_ROWS, WIDENED_VALUES = 3, 1 << 18


class Linear(nn.Module):
    """One product in place of several layers that read the same input."""

    def __init__(self, dtype: torch.dtype, *parts: Any) -> None:
        super().__init__()
        self.sizes = [len(part.weight) for part in parts]
        weight = torch.cat([part.weight.to(dtype) for part in parts]) if parts[1:] else parts[0].weight.to(dtype)
        bias = None if getattr(parts[0], "bias", None) is None else torch.cat([part.bias.to(dtype) for part in parts])
        if not any(hasattr(part, "weight_scale") for part in parts):
            self.forward = _product(weight, bias)
            return

        # A CPU has no FP8 arithmetic. The values widen exactly, and their scales apply to the result in fp32.
        scale = torch.cat([_scales(part) for part in parts])
        product, shift = _product(weight, None), torch.zeros(()) if bias is None else bias.float()
        self.forward = lambda x: torch.addcmul(shift, product(x), scale).to(dtype)


def _scales(layer: Any) -> torch.Tensor:
    """One for each output. A checkpoint may leave any layer unquantized."""
    return layer.weight_scale.float().flatten() if hasattr(layer, "weight_scale") else torch.ones(len(layer.weight))


class Kernel(NamedTuple):
    takes: Callable[[torch.Tensor], bool]  # whether this processor can run it, on this weight
    pack: Callable[[torch.Tensor, torch.Tensor | None], Product]


def _onednn(weight: torch.Tensor, bias: torch.Tensor | None) -> Product:
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, 16)
    multiply = torch.ops.mkldnn._linear_pointwise.default
    return lambda x: multiply(x, packed, bias, "none", [], "")


def _fbgemm(weight: torch.Tensor, bias: torch.Tensor | None) -> Product:
    """Decoding is bound by memory traffic. FBGEMM keeps weights in 16 bits, and widens them to fp32 in registers."""
    with warnings.catch_warnings(action="ignore"):
        packed = torch.ops.quantized.linear_prepack_fp16(weight.float(), None if bias is None else bias.float())
    multiply = torch.ops.quantized.linear_dynamic_fp16.default
    if weight.dtype == torch.float32:
        return lambda x: multiply(x, packed)
    return lambda x: multiply(x.float(), packed).to(x.dtype)


def _plain(weight: torch.Tensor, bias: torch.Tensor | None) -> Product:
    if weight.dtype == torch.float32:
        return lambda x: functional.linear(x, weight, bias)
    # torch's own bf16 product is slow for all but a few rows. Widen the weight in slices that stay in the cache.
    slices = weight.split(max(1, WIDENED_VALUES // weight.shape[1]))

    def product(x: torch.Tensor) -> torch.Tensor:
        if x.numel() <= FEW_ROWS * x.shape[-1]:
            return functional.linear(x, weight, bias)
        wide = x.float()
        result = torch.cat([functional.linear(wide, rows.float()) for rows in slices], -1)
        return (result if bias is None else result.add_(bias)).to(x.dtype)

    return product


KERNELS = {  # fastest first
    "onednn-bf16": Kernel(lambda weight: weight.dtype == torch.bfloat16 and has_bf16_kernels(), _onednn),
    "fbgemm": Kernel(
        lambda weight: "fbgemm" in torch.backends.quantized.supported_engines and _is_narrow(weight), _fbgemm
    ),
    "onednn-fp32": Kernel(
        lambda weight: weight.dtype == torch.float32 and torch.backends.mkldnn.is_available(), _onednn
    ),
    "plain": Kernel(lambda _: True, _plain),
}


def _product(weight: torch.Tensor, bias: torch.Tensor | None) -> Product:
    return next(kernel for kernel in KERNELS.values() if kernel.takes(weight)).pack(weight, bias)


def _is_narrow(weight: torch.Tensor) -> bool:
    """Whether 16 bits hold these weights, as they do those of a bf16 checkpoint, to within fp32's step at 0.5."""
    return all(bool((rows.half().float() - rows).abs_().max() <= 2**-25) for rows in weight.split(256))


class RmsNorm(nn.Module):
    def __init__(self, dtype: torch.dtype, norm: Any) -> None:
        super().__init__()
        size = len(norm.weight)
        weight, floor = norm.weight.float() * size**0.5, torch.tensor((norm.eps * size) ** 0.5)

        def forward(x: torch.Tensor) -> torch.Tensor:
            length = torch.linalg.vector_norm(x, dim=-1, keepdim=True, dtype=torch.float32)
            return (x / length.hypot_(floor)).mul_(weight).to(dtype)

        self.forward = forward


class Projections(nn.Module):
    """Queries, keys and values."""

    def __init__(self, dtype: torch.dtype, unfused: Any) -> None:
        super().__init__()
        linear = Linear(dtype, unfused.query, unfused.key, unfused.value)
        product, sizes, size = linear.forward, linear.sizes, unfused.head_dim
        norms = [RmsNorm(dtype, unfused.q_norm), RmsNorm(dtype, unfused.k_norm)] if unfused.apply_norm_per_head else []

        def forward(x: torch.Tensor, *_: Any) -> list[torch.Tensor]:
            parts = list(product(x).split_with_sizes(sizes, -1))
            for index, norm in enumerate(norms):
                parts[index] = norm.forward(parts[index].unflatten(-1, (-1, size)))
            return parts

        self.forward = forward
