"""Attention over a prompt, forced into tiles and into torch's flash kernel, whatever this processor would choose."""

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

from vllm_spyre.core.scheduling.geometry import Span
from vllm_spyre.device.cpu.layers import attention, bert, tiles

HEADS = attention.Heads(queries=6, kv=2, size=16)
TOKENS = 330
DTYPES = pytest.mark.parametrize(("dtype", "step"), [(torch.float32, 1e-5), (torch.bfloat16, 2e-2)])


@pytest.fixture(autouse=True, params=["tiles", "flash"])
def kernel(request, monkeypatch):
    monkeypatch.setattr(tiles, "suits", lambda *_: request.param == "tiles")
    torch.manual_seed(0)


def by_head(projections):
    """Queries, keys and values, each [1, heads, tokens, size]."""
    heads = projections.view(1, TOKENS, HEADS.all, HEADS.size).transpose(1, 2)
    return heads.split([HEADS.queries, HEADS.kv, HEADS.kv], 1)


@DTYPES
@pytest.mark.parametrize("ends", [[TOKENS], [1, 64, 193, 194, TOKENS], [128, TOKENS]])
def test_chunks_of_a_prompt_attend_as_the_whole_does(dtype, step, ends):
    projections = (torch.randn(TOKENS, HEADS.all * HEADS.size) / 2).to(dtype)
    layer = attention.Layer(9, HEADS, dtype, window=0, sinks=None)
    for cache in (layer.keys, layer.values):
        cache.fill_(torch.nan)  # as an earlier request may leave it
    found = []
    for start, end in zip([0, *ends], ends):
        span = Span([0] * end, [7, 2, 8, 1, 5, 3], start, end, 1, decoding=False)
        chunk = attention.Step([span], HEADS, torch.ones(end - start, projections.shape[1]), dtype)
        chunk.store(projections[start:end], layer)
        found.append(chunk.attend(layer))
    whole = scaled_dot_product_attention(*by_head(projections.double()), is_causal=True, scale=1, enable_gqa=True)
    torch.testing.assert_close(torch.cat(found).double(), whole[0].transpose(0, 1).flatten(1), rtol=step, atol=step)


@DTYPES
@pytest.mark.parametrize("options", [{"is_causal": False}, {"is_causal": True, "scale": 0.4}])
def test_an_encoders_text_attends_to_itself(dtype, step, options):
    projections = torch.randn(TOKENS, HEADS.all * HEADS.size).to(dtype)
    found = bert.attend([by_head(projections)], enable_gqa=True, **options)
    whole = scaled_dot_product_attention(*by_head(projections.double()), enable_gqa=True, **options)
    torch.testing.assert_close(found.double(), whole.transpose(1, 2), rtol=step, atol=step)
