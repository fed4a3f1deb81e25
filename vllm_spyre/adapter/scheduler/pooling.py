"""Schedule an encoder's steps."""

from itertools import islice

from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.request import Request

from vllm_spyre.adapter.scheduler.steering import SteeredScheduler
from vllm_spyre.core.scheduling import packing
from vllm_spyre.core.scheduling.limits import PoolLimits

WINDOW = 256  # waiting inputs that a step is chosen from


class PoolingScheduler(SteeredScheduler):
    def schedule(self, throttle_prefills: bool = False) -> SchedulerOutput:
        limits = self.deployment.limits
        assert isinstance(limits, PoolLimits)
        waiting: list[Request] = list(islice(self.queue, WINDOW))
        chosen = packing.pack(limits, [request.num_tokens for request in waiting]) if waiting else []
        tokens = {waiting[index].request_id: waiting[index].num_tokens for index in chosen}
        return self._carry_out(tokens, admitted=list(tokens), exact=True)
