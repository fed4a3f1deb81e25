"""Matrix products in int8, with a scale for each output and each token, so that no reply depends on its neighbours.

A few channels of a language model's activations are a hundred times larger than the rest, and would take all of the
range. So both sides are first turned by a Hadamard matrix, which spreads each channel over its group and only
scales the product. That needs no calibration data.
"""

import logging
import math
import warnings
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import torch

from vllm_spyre.device.cpu.layers import products
from vllm_spyre.device.cpu.layers.products import Product

logger = logging.getLogger("vllm.spyre")

GROUP = 64  # channels that are turned together
ROUNDED_ROWS = 256  # of a weight at a time, so that no fp32 copy of it is made
TINY = 1e-30  # the scale of a row of zeros

# (int8 weights, their scales, levels) -> a product that takes fp32 inputs from -1 to 1, and rounds them to 1 / levels
Packer = Callable[[torch.Tensor, torch.Tensor, int], Product]


class Kernel(NamedTuple):
    is_present: Callable[[], bool]
    pack: Packer


def _fbgemm(values: torch.Tensor, scales: torch.Tensor, levels: int) -> Product:
    """On AVX2 it takes a few rows in a quarter of oneDNN's time, and many in the same."""
    no_offsets = torch.zeros(len(scales), dtype=torch.int64)
    with warnings.catch_warnings(action="ignore"):
        weight = torch._make_per_channel_quantized_tensor(values, scales.double(), no_offsets, 0)
        packed = torch.ops.quantized.linear_prepack(weight, None)
    multiply = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32.default
    return lambda x: multiply(x, 1 / levels, levels + 1, packed)


def _plain(values: torch.Tensor, scales: torch.Tensor, levels: int) -> Product:
    multiply, scales = products.widening(values), scales / levels
    return lambda x: multiply(x.mul(levels).round_()).mul_(scales)


KERNELS = {"fbgemm": Kernel(products.has_fbgemm, _fbgemm), "plain": Kernel(lambda: True, _plain)}  # fastest first


def rounded(weight: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The turned weight in int8, and a scale for each output."""
    values, scales, channels = [], [], weight.shape[1]
    for rows in weight.split(ROUNDED_ROWS):
        turned = _hadamard(channels)(rows.float())
        scale = _largest(turned) / 127
        values.append(turned.div_(scale).round_().to(torch.int8))
        scales.append(scale.flatten() / _group(channels))
    return torch.cat(values), torch.cat(scales)


def pack(values: torch.Tensor, scales: torch.Tensor, bias: torch.Tensor | None, dtype: torch.dtype) -> Product:
    name = next(name for name, kernel in KERNELS.items() if kernel.is_present())
    multiply, hadamard = KERNELS[name].pack(values, scales, _levels(name)), _hadamard(values.shape[1])

    def product(x: torch.Tensor) -> torch.Tensor:
        turned = hadamard(x.float())
        largest = _largest(turned)
        result = multiply(turned.div_(largest)).mul_(largest)
        return (result if bias is None else result.add_(bias)).type(dtype)

    return product


def _largest(x: torch.Tensor) -> torch.Tensor:
    return x.abs().amax(-1, True).clamp_min_(TINY)


@cache
def _hadamard(channels: int) -> Product:
    """Turns fp32 rows. Its entries are 1 and -1, so with both sides turned, a product is `_group` times as large."""
    group, matrix = _group(channels), torch.ones(1, 1)
    while len(matrix) < group:
        matrix = torch.kron(matrix, torch.tensor([[1.0, 1.0], [1.0, -1.0]]))
    multiply = products.pack(matrix, None)
    return lambda x: multiply(x.reshape(-1, group)).view_as(x)


def _group(channels: int) -> int:
    return math.gcd(channels, GROUP)


@cache
def _levels(kernel: str) -> int:
    """Without VNNI, x86 adds pairs of products in 16 bits, which the full range overflows. So try it."""
    ones = torch.ones(64, 64)
    sums = KERNELS[kernel].pack((ones * 127).to(torch.int8), ones[0], 127)(ones)
    bits = 8 if torch.allclose(sums, ones * 64 * 127) else 7
    logger.info("int8 runs in the %s kernel, with activations of %d bits.", kernel, bits)
    return 2 ** (bits - 1) - 1
