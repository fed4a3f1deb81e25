"""One step of a pooling model: our encoder, then the head of each request's task."""

import torch
from vllm.config import VllmConfig
from vllm.v1.core.sched.output import NewRequestData, SchedulerOutput

from vllm_spyre.adapter.engine import heads
from vllm_spyre.adapter.engine.outputs import StepOutput, failure
from vllm_spyre.core.counters import Stopwatch
from vllm_spyre.device.backend import Encoder
from vllm_spyre.device.models.encoder import Text


class Pooling:
    def __init__(self, config: VllmConfig, encoder: Encoder, watch: Stopwatch) -> None:
        self.encoder = encoder
        self.watch = watch
        self.heads = heads.by_task(config, encoder.classify)
        self.tasks = tuple(self.heads)

    def warm_up(self) -> None:
        self.encoder.warm_up()

    def probe(self) -> None:
        self.encoder.run([Text([1])], first_only=True)

    def execute(self, step: SchedulerOutput) -> StepOutput:
        requests: list[NewRequestData] = step.scheduled_new_reqs
        output = StepOutput(req_ids=[request.req_id for request in requests])
        if not requests:
            self.watch.rest()
            return output
        params = [request.pooling_params for request in requests]
        pairs = [(entry.extra_kwargs or {}).get("compressed_token_type_ids") for entry in params]
        lengths = [request.prompt_len for request in requests]
        texts = [Text(request.prefill_token_ids, pair) for request, pair in zip(requests, pairs)]
        tasks = {entry.task for entry in params}
        first_only = all(self.heads[task].first_only for task in tasks)
        self.watch.start()
        states, slots = self.encoder.run(texts, first_only)
        self.watch.stop("pool", sum(lengths), slots - sum(lengths))

        each = states.float().split(1 if first_only else lengths)
        output.pooler_output = [None] * len(requests)
        for task in tasks:
            indices = [index for index, entry in enumerate(params) if entry.task == task]
            with torch.no_grad():
                answers = self.heads[task]([each[index] for index in indices], [params[index] for index in indices])
            for index, answer in zip(indices, answers):
                if answer.isfinite().all():
                    output.pooler_output[index] = answer
                else:
                    output.failures[output.req_ids[index]] = failure("The model's output for this input is not finite.")
        return output
