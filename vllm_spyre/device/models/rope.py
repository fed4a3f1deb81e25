"""Rotary position tables, from transformers' own formulas. ibm-fms drops a config's RoPE scaling without a word."""

from typing import Any

import torch
from transformers import PreTrainedConfig
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS


def rotations(config: PreTrainedConfig, head_size: int, length: int) -> torch.Tensor:
    """[length, head_size / 2] complex factors."""
    rope = config.rope_parameters
    if rope.get("rope_type", "default") == "default":
        rates, gain = 1.0 / rope["rope_theta"] ** (torch.arange(0, head_size, 2).float() / head_size), 1.0
    else:
        rates, gain = ROPE_INIT_FUNCTIONS[rope["rope_type"]](config)
    angles = torch.outer(torch.arange(length).float(), rates)
    return torch.complex(angles.cos() * gain, angles.sin() * gain)


def overwrite(rotary: Any, config: PreTrainedConfig, head_size: int) -> None:
    """Refill an ibm-fms table in place, which leaves the traced graph as it is. Widened heads hold zeros after."""
    table = rotary.cached_freqs[None]
    table = table[1] if isinstance(table, dict) else table
    turn = rotations(config, head_size, len(table))
    table[:, : head_size // 2] = torch.stack([turn.real, -turn.imag, turn.imag, turn.real], -1).unflatten(-1, (2, 2))
