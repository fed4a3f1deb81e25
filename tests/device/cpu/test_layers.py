"""Each matrix kernel of the CPU, forced, wherever this processor can run it."""

import pytest
import torch

from vllm_spyre.device.cpu.layers import products
from vllm_spyre.device.cpu.layers.linear import linear

FP32, BF16 = torch.float32, torch.bfloat16
PATHS = [
    ("onednn-bf16", BF16),
    ("fbgemm", FP32),
    ("fbgemm", BF16),
    ("mkl", FP32),
    ("onednn-fp32", FP32),
    ("plain", FP32),
    ("plain", BF16),
]


def stored(outputs, inputs=96, bias=True, fp8=False):
    """A layer as the loader leaves it, and the weight that it stands for."""
    layer = torch.nn.Linear(inputs, outputs, bias=bias).to(BF16).requires_grad_(False)
    if not fp8:
        return layer, layer.weight.double()
    layer.weight_scale = torch.rand(outputs, 1) / 100 + 0.001
    layer.weight.data = (layer.weight / layer.weight_scale).to(torch.float8_e4m3fn)
    return layer, layer.weight.double() * layer.weight_scale


def test_each_kernel_is_tested():
    assert {name for name, _ in PATHS} == products.KERNELS.keys()


@pytest.mark.parametrize(("bias", "fp8"), [(False, False), (True, False), (True, True)])
@pytest.mark.parametrize(("name", "dtype"), PATHS)
def test_a_kernel_gives_the_product(name, dtype, bias, fp8, monkeypatch):
    if not products.KERNELS[name].takes(torch.ones(1, 1, dtype=dtype)):
        pytest.skip("this processor cannot run it")
    monkeypatch.setattr(products, "KERNELS", {name: products.KERNELS[name]})
    monkeypatch.setattr(products, "WIDENED_VALUES", 96 * 20)
    monkeypatch.setattr(products, "SMALL_WEIGHT", 96 * 100 if bias else 0)
    torch.manual_seed(0)
    parts, weights = zip(stored(50, bias=bias, fp8=fp8), stored(17, bias=bias))
    shift = torch.cat([part.bias for part in parts]).double() if bias else 0
    product = linear(dtype, *parts)
    for shape in [(1, 96), (1, 3, 96), (1, 37, 96), (1, products.MKL_ROWS, 96), (200, 96)]:
        x = torch.randn(shape).to(dtype)
        found, step = product(x), 1e-5 if dtype == FP32 else 2**-7
        assert found.dtype == dtype
        torch.testing.assert_close(found.double(), x.double() @ torch.cat(weights).T + shift, rtol=step, atol=step)


@pytest.mark.parametrize("value", [1e5, 0.1234567])
def test_fbgemm_takes_no_weight_that_16_bits_would_change(value):
    assert not products.KERNELS["fbgemm"].takes(torch.full((2, 2), value))
