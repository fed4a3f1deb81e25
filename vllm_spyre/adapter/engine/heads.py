"""From each text's states to its answer: one head for each of vLLM's pooling tasks."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import torch
from vllm import PoolingParams
from vllm.config import VllmConfig, set_current_vllm_config
from vllm.model_executor.layers.pooler import activations
from vllm.model_executor.layers.pooler.seqwise import pooler_for_classify
from vllm.model_executor.layers.pooler.tokwise.heads import TokenClassifierPoolerHead, TokenEmbeddingPoolerHead
from vllm.v1.pool.metadata import PoolingMetadata, PoolingStates

from vllm_spyre.adapter.inputs.pooling_inputs import PROMPT_TOKENS
from vllm_spyre.adapter.models import pooling_setup
from vllm_spyre.adapter.startup.config import chain_of, deployment_of
from vllm_spyre.core.models import encoders
from vllm_spyre.device.models.embedding import Embedding
from vllm_spyre.device.models.encoder import Classifier

Tensors = Sequence[torch.Tensor]


class Head(Protocol):
    first_only: bool  # it reads no state but the first token's

    def __call__(self, texts: Tensors, params: Sequence[PoolingParams]) -> Tensors: ...


def by_task(config: VllmConfig, classifier: Classifier | None) -> dict[str, Head]:
    if classifier is None:
        token_vectors = TokenEmbeddingPoolerHead(activation=activations.PoolerNormalize())
        return {"embed": EmbedHead(config), "token_embed": TokenHead(token_vectors)}
    model = config.model_config
    if "classify" in encoders.tasks(model.architecture):
        return {"classify": ClassifyHead(config, classifier)}
    token_classes = TokenClassifierPoolerHead(
        classifier,
        logit_mean=model.pooler_config.logit_mean,
        logit_sigma=model.pooler_config.logit_sigma,
        activation=activations.get_act_fn(model.hf_config),
    )
    return {"token_classify": TokenHead(token_classes)}


class EmbedHead:
    def __init__(self, config: VllmConfig) -> None:
        chain = chain_of(config)
        self._embedding = Embedding(deployment_of(config), chain)
        self._truncate_dim = chain.truncate_dim
        self.first_only = chain.modes == ("cls",) and chain.include_prompt

    def __call__(self, texts: Tensors, params: Sequence[PoolingParams]) -> Tensors:
        skips = [(entry.extra_kwargs or {}).get(PROMPT_TOKENS, 0) for entry in params]
        return [self._finish(vector, entry) for vector, entry in zip(self._embedding(texts, skips), params)]

    def _finish(self, vector: torch.Tensor, params: PoolingParams) -> torch.Tensor:
        """vLLM cuts to `dimensions` before it normalizes, and sentence-transformers to truncate_dim after."""
        vector = vector[: params.dimensions]
        if params.use_activation:
            vector = torch.nn.functional.normalize(vector, dim=0)
        return vector if params.dimensions else vector[: self._truncate_dim]


class ClassifyHead:
    def __init__(self, config: VllmConfig, classifier: Classifier) -> None:
        model = config.model_config
        # Left to itself, vLLM puts problem_type before a named activation, and makes a softmax of a named sigmoid.
        name = pooling_setup.score_activation(model.hf_config.to_dict())
        activation = activations.LambdaPoolerActivation(getattr(torch.nn, name)()) if name else None
        with set_current_vllm_config(config):
            self._pooler = pooler_for_classify(model.pooler_config, classifier=classifier, act_fn=activation)
        self.first_only = model.pooler_config.get_seq_pooling_type() == "CLS"

    def __call__(self, texts: Tensors, params: Sequence[PoolingParams]) -> Tensors:
        states, lengths = torch.cat(list(texts)), [len(text) for text in texts]
        metadata = PoolingMetadata(torch.tensor(lengths), None, None, params, [PoolingStates() for _ in params])
        metadata.build_pooling_cursor(np.array(lengths), metadata.prompt_lens, states.device)
        return list(self._pooler(states, metadata))


class TokenHead:
    first_only = False

    def __init__(self, vllms_head: Any) -> None:
        self._head = vllms_head

    def __call__(self, texts: Tensors, params: Sequence[PoolingParams]) -> Tensors:
        return [self._head.forward_chunk(states, entry) for states, entry in zip(texts, params)]
