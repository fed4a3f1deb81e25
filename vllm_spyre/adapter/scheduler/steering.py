"""Carry out our plans through vLLM's scheduler, whose blocks and stop rules stay its own.

Three levers do it: `_clip_prefill_chunk_end` gives each request its tokens or none, our waiting queue hands out the
requests that the plan admits, and `max_num_active_reqs` ends the admissions there.
"""

from typing import Any

from vllm.v1.core.sched.interface import PauseState
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.core.sched.request_queue import TalliedRequestQueue
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.request import Request

from vllm_spyre.adapter.engine.outputs import StepOutput
from vllm_spyre.adapter.scheduler.waiting import Waiting
from vllm_spyre.adapter.startup.config import deployment_of
from vllm_spyre.core.counters import Counters
from vllm_spyre.core.scheduling import audit


class SteeredScheduler(Scheduler):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.deployment = deployment_of(self.vllm_config)
        self.counters = Counters(self.deployment.counters)
        self.queue = Waiting(by_priority=self.scheduler_config.policy == "priority")
        tally = self.queued_workload_tally
        self.waiting = self.queue if tally is None else TalliedRequestQueue(self.queue, tally)
        self._tokens: dict[str, int] = {}

    def _carry_out(self, tokens: dict[str, int], admitted: list[str], exact: bool) -> SchedulerOutput:
        """A step that is shared with a prompt is not `exact`: the others may lengthen that prompt's prefix hit."""
        self._tokens = tokens
        self.queue.chosen = [self.requests[request_id] for request_id in reversed(admitted)]
        self.max_num_active_reqs = len(self.running) + self.num_waiting_for_streaming_input + len(admitted)
        output = super().schedule()
        self.queue.chosen = []
        # vLLM has the last word on admission, and ends a step early when it preempts or is paused.
        cut_short = output.preempted_req_ids or self.pause_state != PauseState.UNPAUSED
        may_wait = tokens if cut_short else admitted
        audit.check_step(tokens, output.num_scheduled_tokens, may_wait, exact)
        return output

    def _free_request(self, request: Request, *args: Any, **kwargs: Any) -> Any:
        del self.queue.tickets[request.request_id]
        return super()._free_request(request, *args, **kwargs)

    def _get_local_prefix_cache_hit(self, request: Request, *args: Any) -> Any:
        if request.request_id not in self._tokens:  # it is passed over, and a look-up would send KV events
            return self.kv_cache_manager.empty_kv_cache_blocks, 0, 0, False
        return super()._get_local_prefix_cache_hit(request, *args)

    def _clip_prefill_chunk_end(self, request: Request, num_computed_tokens: int, num_new_tokens: int) -> int:
        return min(self._tokens.get(request.request_id, 0), num_new_tokens)

    def update_from_output(self, scheduler_output: SchedulerOutput, model_runner_output: StepOutput) -> Any:
        # vLLM ends the requests in this table with an error, and no others.
        self.grammar_compile_error_reqs.update(model_runner_output.failures)
        outputs = super().update_from_output(scheduler_output, model_runner_output)
        if scheduler_output.total_num_scheduled_tokens or not self.has_unfinished_requests() or self._preparing():
            self.counters.advance()
        return outputs

    def _preparing(self) -> bool:
        """Whether the engine has nothing to run because it waits for work beside its loop."""
        return False
