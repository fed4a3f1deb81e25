"""A user's logits processor, written to vLLM's interface."""

import torch
from vllm.v1.worker.gpu.sample.logits_processor import LogitsProcessor


class Scripted(LogitsProcessor):
    """`extra_args={"act": ...}` makes it repeat the prompt's first token, raise, or poison the logits."""

    def __init__(self, vllm_config, req_states):
        self.states, self.acts = req_states, {}

    def add_request(self, req_idx, sampling_params):
        self.acts[req_idx] = (sampling_params.extra_args or {}).get("act")
        if self.acts[req_idx] == "refuse":
            raise ValueError("not this one")
        return self.acts[req_idx] is not None

    def apply(self, logits, ctx):
        for row, slot in enumerate(ctx.expanded_idx_mapping.tolist()):
            if self.acts[slot] == "raise" and ctx.pos[row] > self.states.prompt_len.np[slot]:
                raise RuntimeError("a bug")
            if self.acts[slot] == "poison":
                logits[row, 7] = torch.nan
            if self.acts[slot] == "repeat":
                logits[row, self.states.all_token_ids.gpu[slot, 0]] = 1e4
        return logits
