"""Rotary positions and the scale of the scores, as one product with each token's queries, keys and values."""

import torch
from transformers import PreTrainedConfig

from vllm_spyre.device.cpu.layers.attention import Heads
from vllm_spyre.device.models.rope import rotations


class Factors:
    def __init__(self, config: PreTrainedConfig, heads: Heads, scale: float, length: int, rotary: bool) -> None:
        self._heads = heads
        self._keys = rotations(config, heads.size, length) if rotary else torch.ones(length, 1).expand(-1, heads.size)
        self._query_scales = torch.full((length, 1), scale)
        if config.model_type == "ministral3":  # no other family reads it
            rope = config.rope_parameters
            spans = torch.arange(length) // rope["original_max_position_embeddings"]
            self._query_scales *= 1 + (rope.get("llama_4_scaling_beta") or 0) * spans.log1p().unsqueeze(1)

    def at(self, positions: torch.Tensor) -> torch.Tensor:
        """[tokens, all heads x size], or half as wide and complex with rotary positions."""
        keys = self._keys[positions]
        queries = keys * self._query_scales[positions]
        heads = self._heads
        return torch.cat([queries] * heads.queries + [keys] * heads.kv + [torch.ones_like(keys)] * heads.kv, 1)
