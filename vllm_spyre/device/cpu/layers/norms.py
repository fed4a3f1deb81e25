"""Norms. torch's own RMS norm has no CPU kernel, and takes twice as many operations."""

from collections.abc import Callable
from typing import Any

import torch

Norm = Callable[[torch.Tensor], torch.Tensor]


def of_module(dtype: torch.dtype, module: Any) -> Norm:
    if isinstance(module, torch.nn.LayerNorm):
        return module.to(dtype).forward
    return rms(dtype, module.weight, module.eps)


def rms(dtype: torch.dtype, weight: torch.Tensor, eps: float) -> Norm:
    size = weight.shape[-1]
    weight, floor = weight.float() * size**0.5, torch.tensor((eps * size) ** 0.5)

    def norm(x: torch.Tensor) -> torch.Tensor:
        length = torch.linalg.vector_norm(x, 2, -1, True, dtype=torch.float32)
        return x.div(length.hypot_(floor)).mul_(weight).type(dtype)

    return norm
