"""Matrix products in floating point, on weights packed once for the best kernel that this processor has."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch.backends.cpu import get_cpu_capability
from torch.nn import functional

from vllm_spyre.device.processor import has_bf16_kernels

Product = Callable[[torch.Tensor], torch.Tensor]
FEW_ROWS, WIDENED_VALUES = 3, 1 << 18
MKL_ROWS, SMALL_WEIGHT = 96, 384 * 1536


class Kernel(NamedTuple):
    takes: Callable[[torch.Tensor], bool]  # whether this processor can run it, on this weight
    pack: Callable[[torch.Tensor, torch.Tensor | None], Product]


def _onednn(weight: torch.Tensor, bias: torch.Tensor | None, packs: bool = True) -> Product:
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, 16) if packs else weight
    multiply = torch.ops.mkldnn._linear_pointwise.default
    return lambda x: multiply(x, packed, bias, "none", [], "")


def _mkl(weight: torch.Tensor, bias: torch.Tensor | None) -> Product:
    """On AVX2, MKL is the faster for many rows and oneDNN for few. A small weight is worth a copy for each."""
    weight = weight.clone()  # it may still be a view of the checkpoint's file
    for_few, many = _onednn(weight, bias, packs=weight.numel() <= SMALL_WEIGHT), MKL_ROWS * weight.shape[1]
    return lambda x: for_few(x) if x.numel() < many else functional.linear(x, weight, bias)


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
    widened = widening(weight)

    def product(x: torch.Tensor) -> torch.Tensor:
        if x.numel() <= FEW_ROWS * x.shape[-1]:  # torch's own bf16 product is slow for more
            return functional.linear(x, weight, bias)
        result = widened(x.float())
        return (result if bias is None else result.add_(bias)).to(x.dtype)

    return product


def widening(weight: torch.Tensor) -> Product:
    """A product in fp32 with a narrower weight, which is widened in slices that stay in the processor's cache."""
    slices = weight.split(max(1, WIDENED_VALUES // weight.shape[1]))
    return lambda x: torch.cat([functional.linear(x, rows.float()) for rows in slices], -1)


@contextmanager
def running() -> Iterator[None]:
    """Around a step. torch would ask each packed weight for `__torch_function__`, at the cost of a C++ exception."""
    with torch.inference_mode(), torch._C.DisableTorchFunction():
        yield


def has_fbgemm() -> bool:
    return "fbgemm" in torch.backends.quantized.supported_engines


KERNELS = {  # fastest first
    "onednn-bf16": Kernel(lambda weight: weight.dtype == torch.bfloat16 and has_bf16_kernels(), _onednn),
    "fbgemm": Kernel(lambda weight: has_fbgemm() and _is_narrow(weight), _fbgemm),
    "mkl": Kernel(lambda weight: _is_onednn_fp32(weight) and _has_mkl_and_only_avx2(), _mkl),
    "onednn-fp32": Kernel(lambda weight: _is_onednn_fp32(weight), _onednn),
    "plain": Kernel(lambda _: True, _plain),
}


def pack(weight: torch.Tensor, bias: torch.Tensor | None) -> Product:
    return next(kernel for kernel in KERNELS.values() if kernel.takes(weight)).pack(weight, bias)


def _is_onednn_fp32(weight: torch.Tensor) -> bool:
    return weight.dtype == torch.float32 and torch.backends.mkldnn.is_available()


def _has_mkl_and_only_avx2() -> bool:
    return torch.backends.mkl.is_available() and get_cpu_capability() == "AVX2"


def _is_narrow(weight: torch.Tensor) -> bool:
    """Whether 16 bits hold these weights, as they do those of a bf16 checkpoint, to within fp32's step at 0.5."""
    return all(bool((rows.half().float() - rows).abs_().max() <= 2**-25) for rows in weight.split(256))
