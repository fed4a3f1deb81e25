"""Faults that a test can cause inside a real server. `--logits-processors` is the way in."""

from pathlib import Path

from vllm.v1.worker.gpu.sample.logits_processor import LogitsProcessor

from vllm_spyre.core.scheduling.planner import Plan, Planner


class Stall(LogitsProcessor):
    """After a request with `extra_args={"stall_while": path}`, every step is empty for as long as that file exists."""

    def __init__(self, vllm_config, req_states):
        pass

    def add_request(self, req_idx, sampling_params):
        if path := (sampling_params.extra_args or {}).get("stall_while"):
            plan = Planner.plan
            Planner.plan = lambda *args: Plan() if Path(path).exists() else plan(*args)
        return False

    def apply(self, logits, ctx):
        return logits
