"""A logits processor that makes a reply follow the tokens in the request's `reply` argument."""

from typing import Any

import torch
from vllm import SamplingParams
from vllm.v1.worker.gpu.sample.logits_processor import LogitsProcessor


class Replay(LogitsProcessor):
    def __init__(self, vllm_config: Any, req_states: Any) -> None:
        self.states = req_states
        self.replies: dict[int, list[int]] = {}

    def add_request(self, req_idx: int, sampling_params: SamplingParams) -> bool:
        self.replies[req_idx] = (sampling_params.extra_args or {}).get("reply", [])
        return bool(self.replies[req_idx])

    def apply(self, logits: torch.Tensor, ctx: Any) -> torch.Tensor:
        for row, slot in enumerate(ctx.expanded_idx_mapping.tolist()):
            if reply := self.replies[slot]:
                logits[row, reply[ctx.pos[row] + 1 - self.states.prompt_len.np[slot]]] = 1e4
        return logits
