"""One step of a pooling model: our encoder, then the embedder's chain of modules or vLLM's pooler for classifiers."""

from collections.abc import Sequence

import numpy as np
import torch
from vllm import PoolingParams
from vllm.config import VllmConfig, set_current_vllm_config
from vllm.model_executor.layers.pooler.activations import LambdaPoolerActivation
from vllm.model_executor.layers.pooler.seqwise import pooler_for_classify
from vllm.v1.core.sched.output import NewRequestData, SchedulerOutput
from vllm.v1.pool.metadata import PoolingMetadata, PoolingStates

from vllm_spyre.adapter.engine.outputs import StepOutput, failure
from vllm_spyre.adapter.inputs.pooling_inputs import PROMPT_TOKENS
from vllm_spyre.adapter.models import pooling_setup
from vllm_spyre.adapter.startup.config import chain_of, deployment_of
from vllm_spyre.core.counters import Stopwatch
from vllm_spyre.device.backend import Encoder
from vllm_spyre.device.models.embedding import Embedding
from vllm_spyre.device.models.encoder import Classifier, Text


class EmbedHead:
    task = "embed"

    def __init__(self, config: VllmConfig) -> None:
        chain = chain_of(config)
        self._embedding = Embedding(deployment_of(config), chain)
        self._truncate_dim = chain.truncate_dim
        self.first_only = chain.modes == ("cls",) and chain.include_prompt

    def __call__(self, states: torch.Tensor, lengths: list[int], params: Sequence[PoolingParams]) -> list[torch.Tensor]:
        skips = [(entry.extra_kwargs or {}).get(PROMPT_TOKENS, 0) for entry in params]
        vectors = self._embedding(states.split(lengths), skips)
        return [self._finish(vector, entry) for vector, entry in zip(vectors, params)]

    def _finish(self, vector: torch.Tensor, params: PoolingParams) -> torch.Tensor:
        """vLLM cuts to `dimensions` before it normalizes, and sentence-transformers to truncate_dim after."""
        vector = vector[: params.dimensions]
        if params.use_activation:
            vector = torch.nn.functional.normalize(vector, dim=0)
        return vector if params.dimensions else vector[: self._truncate_dim]


class ClassifyHead:
    task = "classify"

    def __init__(self, config: VllmConfig, classifier: Classifier) -> None:
        model = config.model_config
        # Left to itself, vLLM puts problem_type before a named activation, and makes a softmax of a named sigmoid.
        name = pooling_setup.score_activation(model.hf_config.to_dict())
        activation = LambdaPoolerActivation(getattr(torch.nn, name)()) if name else None
        with set_current_vllm_config(config):
            self._pooler = pooler_for_classify(model.pooler_config, classifier=classifier, act_fn=activation)
        self.first_only = model.pooler_config.get_seq_pooling_type() == "CLS"

    def __call__(self, states: torch.Tensor, lengths: list[int], params: Sequence[PoolingParams]) -> list[torch.Tensor]:
        metadata = PoolingMetadata(torch.tensor(lengths), None, None, params, [PoolingStates() for _ in params])
        metadata.build_pooling_cursor(np.array(lengths), metadata.prompt_lens, states.device)
        return list(self._pooler(states, metadata))


class Pooling:
    def __init__(self, config: VllmConfig, encoder: Encoder, watch: Stopwatch) -> None:
        self.encoder = encoder
        self.watch = watch
        self.head = ClassifyHead(config, encoder.classify) if encoder.classify else EmbedHead(config)
        self.tasks = (self.head.task,)

    def warm_up(self) -> None:
        self.encoder.warm_up()

    def probe(self) -> None:
        self.encoder.run([Text([1])])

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
        self.watch.start()
        states, slots = self.encoder.run(texts, self.head.first_only)
        self.watch.stop("pool", sum(lengths), slots - sum(lengths))

        kept = [1] * len(texts) if self.head.first_only else lengths
        with torch.no_grad():
            output.pooler_output = self.head(states.float(), kept, params)
        for index, request_id in enumerate(output.req_ids):
            if not output.pooler_output[index].isfinite().all():
                output.pooler_output[index] = None
                output.failures[request_id] = failure("The model's output for this input is not finite.")
        return output
