"""Attention over many queries as two of oneDNN's products, a tile of queries at a time.

torch's flash attention multiplies in MKL unless the processor has AMX. On AMD's, that is the slower by half in bf16.
"""

from functools import cache

import torch

QUERIES, CAUSAL_QUERIES = 256, 128  # in a tile; a causal one skips the keys after it, so it pays to be smaller
FEW_KEYS = 96  # up to here, the calls cost more than they save


def suits(dtype: torch.dtype, positions: int) -> bool:
    return dtype == torch.bfloat16 and positions > FEW_KEYS and _has_bf16_and_no_amx()


def attend(queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, causal: bool) -> torch.Tensor:
    """The queries are scaled already, and are those of the last positions. The result has their shape.

    queries: [heads, tokens, size]; keys: [kv heads, size, positions]; values: [kv heads, positions, size]
    """
    heads, tokens, size = queries.shape
    output = queries.new_empty(tokens, heads, size).transpose(0, 1)  # in the order that the next product reads
    most = CAUSAL_QUERIES if causal else QUERIES
    for start in range(0, tokens, most):
        tile = queries[:, start : start + most]
        count = tile.shape[1]
        end = values.shape[1] - (tokens - start - count if causal else 0)
        scores = torch.bmm(tile.reshape(len(keys), -1, size), keys[:, :, :end])  # heads that share keys go as one
        if causal:
            scores.view(heads, count, end)[:, :, -count:].add_(_ahead(count, scores.dtype))
        weighted = torch.bmm(torch._softmax(scores, 2, False, out=scores), values[:, :end])
        output[:, start : start + count] = weighted.view(heads, count, size)
    return output


@cache
def _ahead(count: int, dtype: torch.dtype) -> torch.Tensor:
    return torch.full((count, count), -torch.inf, dtype=dtype).triu_(1)


@cache
def _has_bf16_and_no_amx() -> bool:
    abilities = torch.cpu.get_capabilities()
    return bool(abilities.get("avx512_bf16") and not abilities.get("amx_bf16"))
