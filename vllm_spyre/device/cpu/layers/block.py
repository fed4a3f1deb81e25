"""One layer of a decoder, as plain calls. ibm-fms's block gives the weights, and is not run."""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from vllm_spyre.device.cpu.layers import attention, norms
from vllm_spyre.device.cpu.layers.linear import Pack


class Block:
    def __init__(self, stored: Any, pack: Pack, dtype: torch.dtype, blocks: int, ranks: int) -> None:
        attn, mlp = stored.attn, stored.ff_sub_layer
        heads = self.heads = attention.Heads(attn.nheads, attn.kvheads, attn.emb_kq_per_head)
        self.scale = heads.size**-0.5 if attn.scale_factor is None else attn.scale_factor
        self.rotary = attn.position_encoder is not None
        window, sinks = (stored.window_length or 0, attn.sinks) if attn.has_sinks else (0, None)
        self._layer = attention.Layer(blocks, heads, dtype, window, sinks)
        self._residual_multiplier = getattr(stored.config, "residual_multiplier", 1)
        self._is_sharded = ranks > 1

        self._attention_norm = norms.of_module(dtype, stored.ln)
        self._qkv = pack(attn.in_proj.query, attn.in_proj.key, attn.in_proj.value)
        self._head_norm = _head_norm(dtype, attn.in_proj, heads) if attn.in_proj.apply_norm_per_head else None
        self._dense = pack(attn.dense)

        self._mlp_norm = norms.of_module(dtype, stored.ff_ln)
        self._is_gated = hasattr(mlp, "wg")
        self._up = pack(mlp.wg, mlp.w1) if self._is_gated else pack(mlp.w1)
        self._activation = mlp.a.forward
        self._down = pack(mlp.w2)

    def store(self, hidden: torch.Tensor, step: attention.Step) -> None:
        """`hidden` is [tokens, hidden size], here and below."""
        projections = self._qkv(self._attention_norm(hidden))
        if self._head_norm:
            self._head_norm(projections)
        step.store(projections, self._layer)

    def attend(self, step: attention.Step) -> torch.Tensor:
        return step.attend(self._layer)

    def update(self, hidden: torch.Tensor, attended: torch.Tensor) -> None:
        """Add the attention's and the MLP's outputs, in place."""
        self._add(hidden, self._dense(attended))
        inner = self._up(self._mlp_norm(hidden))
        if self._is_gated:
            gate, value = inner.chunk(2, 1)
            self._add(hidden, self._down(self._activation(gate).mul_(value)))
        else:
            self._add(hidden, self._down(self._activation(inner)))

    def _add(self, hidden: torch.Tensor, output: torch.Tensor) -> None:
        if self._is_sharded:
            dist.all_reduce(output)
        hidden.add_(output, alpha=self._residual_multiplier)


def _head_norm(dtype: torch.dtype, projections: Any, heads: attention.Heads) -> Callable[[torch.Tensor], None]:
    """Normalizes each query and key in place, as Qwen3 does."""
    weight = torch.stack([projections.q_norm.weight] * heads.queries + [projections.k_norm.weight] * heads.kv)
    norm = norms.rms(dtype, weight, projections.q_norm.eps)

    def apply(projected: torch.Tensor) -> None:
        queries_and_keys = projected.view(-1, heads.all, heads.size)[:, : len(weight)]
        queries_and_keys.copy_(norm(queries_and_keys))

    return apply
