"""Bridges between the vLLM releases of the window. No other code asks for vLLM's version."""

from vllm_spyre.adapter.shims import shim


@shim(until="0.36")
def name_the_clip_hook() -> None:
    """0.36 renamed the hook through which our schedulers size each request's step."""
    from vllm.v1.core.sched.scheduler import Scheduler

    Scheduler._reserve_prefill_lookahead = lambda self, *args: self._clip_prefill_chunk_end(*args)
