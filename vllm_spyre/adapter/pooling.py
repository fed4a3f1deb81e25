"""One step of a pooling model: our encoder, then vLLM's own pooler."""

import numpy as np
import torch
from vllm.config import VllmConfig, set_current_vllm_config
from vllm.model_executor.layers.pooler.seqwise import pooler_for_classify, pooler_for_embed
from vllm.v1.core.sched.output import NewRequestData, SchedulerOutput
from vllm.v1.pool.metadata import PoolingMetadata, PoolingStates

from vllm_spyre.adapter.outputs import StepOutput, failure
from vllm_spyre.core.board import Stopwatch
from vllm_spyre.device.encoder import Encoder, Text


class Pooling:
    def __init__(self, config: VllmConfig, encoder: Encoder, watch: Stopwatch) -> None:
        self.encoder = encoder
        self.watch = watch
        settings = config.model_config.pooler_config
        with set_current_vllm_config(config):
            classify = encoder.classify
            self.pooler = pooler_for_classify(settings, classifier=classify) if classify else pooler_for_embed(settings)
        self.tasks = self.pooler.get_supported_tasks()

    def warm_up(self) -> None:
        self.encoder.warm_up()

    def execute(self, step: SchedulerOutput) -> StepOutput:
        requests: list[NewRequestData] = step.scheduled_new_reqs
        output = StepOutput(req_ids=[request.req_id for request in requests])
        if not requests:
            self.watch.rest()
            return output
        params = [request.pooling_params for request in requests]
        pairs = [(entry.extra_kwargs or {}).get("compressed_token_type_ids") for entry in params]
        lengths = np.array([request.prompt_len for request in requests])
        self.watch.start()
        states, slots = self.encoder.run([Text(request.prefill_token_ids, p) for request, p in zip(requests, pairs)])
        self.watch.stop("pool", len(states), slots - len(states))

        metadata = PoolingMetadata(torch.from_numpy(lengths), None, None, params, [PoolingStates() for _ in params])
        metadata.build_pooling_cursor(lengths, metadata.prompt_lens, states.device)
        with torch.no_grad():
            output.pooler_output = list(self.pooler(states.float(), metadata))
        for index, request_id in enumerate(output.req_ids):
            if not output.pooler_output[index].isfinite().all():
                output.pooler_output[index] = None
                output.failures[request_id] = failure("The model's output for this input is not finite.")
        return output
