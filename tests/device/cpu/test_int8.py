"""int8 on the CPU: each kernel, forced, and a real model. The matrix has the other families, and the card's refusal."""

import pytest
import torch
from transformers import AutoTokenizer

from tests.support import checkpoints
from tests.support.engines import SMALL, cpu_engine, generate, reference_model
from vllm_spyre.device.cpu.layers import int8
from vllm_spyre.device.cpu.layers.linear import int8_linear


@pytest.fixture(params=int8.KERNELS)
def kernel(request, monkeypatch):
    if not int8.KERNELS[request.param].is_present():
        pytest.skip("this processor cannot run it")
    monkeypatch.setattr(int8, "KERNELS", {request.param: int8.KERNELS[request.param]})
    torch.manual_seed(0)


def layer(inputs, outputs=50):
    return torch.nn.Linear(inputs, outputs).requires_grad_(False)


def error(found, expected):
    return float(((found - expected).norm(dim=-1) / expected.norm(dim=-1)).max())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("inputs", [512, 200, 49])
def test_a_kernel_gives_the_product(kernel, inputs, dtype):
    parts, x = [layer(inputs), layer(inputs, 300)], torch.randn(1, 37, inputs).to(dtype)
    found = int8_linear(dtype, *parts)(x)
    assert found.dtype == dtype
    assert error(found, torch.cat([part(x.float()) for part in parts], -1)) < 0.025


def test_one_huge_channel_does_not_wipe_out_the_others(kernel):
    part, x = layer(512), torch.randn(8, 512)
    x[:, 7], part.weight[:, 7] = 100, 0
    assert error(int8_linear(torch.float32, part)(x), part(x)) < 0.15  # unturned, 0.23 with 8 bits and 0.46 with 7


def test_the_largest_values_do_not_saturate(kernel):
    part, x = layer(256), torch.zeros(3, 256)
    part.weight.zero_()
    x[:, :: int8.GROUP] = part.weight[:, :: int8.GROUP] = 1  # turned, every value is the largest
    assert error(int8_linear(torch.float32, part)(x), part(x)) < 1e-5


def test_a_row_does_not_depend_on_its_neighbours_and_zeros_stay_finite(kernel):
    part, x = layer(256), torch.randn(4, 256) * torch.tensor([[1], [1e6], [0], [torch.nan]])
    part.weight[0] = 0
    product = int8_linear(torch.float32, part)
    torch.testing.assert_close(product(x)[:1], product(x[:1]), rtol=1e-5, atol=1e-6)
    assert torch.equal(product(x)[2], part.bias)


def test_a_real_model_stays_close_to_transformers():
    prompt = AutoTokenizer.from_pretrained(checkpoints.SMOL).encode(checkpoints.STORY)
    with cpu_engine(checkpoints.SMOL, quantization="INT8 ", **SMALL) as llm:
        (result,) = generate(llm, [prompt], prompt_logprobs=0)
    found = torch.tensor([row[token].logprob for row, token in zip(result.prompt_logprobs[1:], prompt[1:])])
    rows = reference_model(checkpoints.SMOL)(torch.tensor([prompt])).logits[0, :-1].log_softmax(-1)
    assert 1e-3 < (found - rows[range(len(found)), prompt[1:]]).abs().mean() < 0.2
