"""Rotary positions on the CPU."""

from typing import Any

import torch
from transformers import PreTrainedConfig

from vllm_spyre.device.models.rope import rotations


class Rotary:
    """Stands in for ibm-fms's position encoder on the CPU: one complex product, on a table read once a step."""

    def __init__(self, config: PreTrainedConfig, head_size: int, length: int) -> None:
        self._keys = self._queries = rotations(config, head_size, length)
        beta = config.rope_parameters.get("llama_4_scaling_beta")
        if beta and config.model_type == "ministral3":  # no other family reads it
            spans = torch.arange(length) // config.rope_parameters["original_max_position_embeddings"]
            self._queries = self._keys * (1 + beta * spans.log1p()).unsqueeze(1)
        self._turns = (self._queries, self._keys)

    def seek(self, positions: torch.Tensor) -> None:
        self._turns = (self._queries[positions].unsqueeze(2), self._keys[positions].unsqueeze(2))

    def adjusted_qk(self, queries: torch.Tensor, keys: torch.Tensor, *_: Any) -> tuple[torch.Tensor, torch.Tensor]:
        return _turned(queries, self._turns[0]), _turned(keys, self._turns[1])


def _turned(heads: torch.Tensor, turn: torch.Tensor) -> torch.Tensor:
    if heads.dtype == torch.float32:
        return (heads.view(torch.complex64) * turn).view(torch.float32)
    return _turned(heads.float(), turn).to(heads.dtype)
